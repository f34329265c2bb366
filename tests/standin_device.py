"""Runs dtrain on the test device and a fake NCCL, which need no GPU.

tests/standin/script.hpp describes both.
"""

from itertools import pairwise
from pathlib import Path

from programs import ROOT, Run, execute, launcher, train_flags

STANDIN = ROOT / "build/current/dtrain-standin"


def environment(trace="trace", gpus="0,1,2", **settings):
    Path(trace).mkdir(exist_ok=True)
    return {
        "CUDA_VISIBLE_DEVICES": gpus,
        "STANDIN_TRACE": str(Path(trace).absolute()),
        "NCCL_DEBUG": None,
        "NCCL_DEBUG_FILE": None,
    } | settings


def standin(*arguments, ranks=1, status=0, trace="trace", **settings):
    env = environment(trace, **{"gpus": ",".join(map(str, range(ranks)))} | settings)
    return execute(*launcher(ranks), STANDIN, *arguments, status=status, env=env)


def train_on_device(keys, folder="run", **options):
    return Run(folder, standin(*train_flags(keys, folder), **options))


def trace(rank=0, folder="trace"):
    """Returns the lines that the test device logged for a rank: one for each kernel, copy, event or
    collective.
    """
    return (Path(folder) / str(rank)).read_text().splitlines()


def lines_of(kind, lines):
    return [line.removeprefix(f"{kind} ") for line in lines if line.startswith(f"{kind} ")]


def traced_steps(rank=0):
    """Splits a rank's trace into steps, at the learning rate upload that begins each optimizer update."""
    lines = trace(rank)
    loop = lines.index("event record with timing")
    updates = [at for at, line in enumerate(lines) if at > loop and line.startswith("upload Float [] ")]
    return [lines[begin:end] for begin, end in pairwise(updates)]


def host_calls(step):
    """Returns the kernels, copies, graphs, events and all-reduces that the host queued, but not its polls."""
    return [line for line in step if line.startswith(("kernel ", "graph ", "event ", "nccl "))]


def matmul_sources(step):
    """Returns who launched a step's matrix multiplies: "kernel" for the host, and "node" for a graph."""
    return {line.split()[0] for line in step if line.endswith("mm")}


def is_replayed(step):
    return matmul_sources(step) == {"node"}


def ordinary_steps(rank=0):
    """Returns the traced steps, less those that verify a graph by also running its lane eagerly."""
    steps = [step for step in traced_steps(rank) if matmul_sources(step) != {"kernel", "node"}]
    assert steps
    return steps
