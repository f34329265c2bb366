"""Times the default recipe against PyTorch DDP, and against dtrain with other settings.

Speeds are only reported. A check fails if the losses show that the two sides did different work.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from bench.peers import EAGER, REDUCE_OVERHEAD, Verdict, judge_target, losses_agree
from bench.timing import Benchmark, Result, missing_peer_requirement
from bench.workloads import WORKLOADS
from gpucheck.context import TORCH_IMPORT_TIMEOUT_S, CheckContext, NotRun, Session
from gpucheck.fast_path import ATEN, NO_GRAPHS, require_fast_path
from harness.events import events
from harness.process import Environment, Failure
from harness.programs import Keys

G2P = WORKLOADS["cuda"]["g2p"]
SHORT_G2P = replace(WORKLOADS["cpu"]["g2p"], steps=20, warmup=10)
TIMEOUT_S = 60
"""The longest that a timed run should take after start-up."""
MAX_TRIALS = 3
SECONDS_FOR_TRIALS = 20
"""A check begins no further trial after this many seconds."""


def make_benchmark(session: Session) -> Benchmark:
    scratch = session.scratch / "benchmark"
    scratch.mkdir(exist_ok=True)
    workload = SHORT_G2P if session.uses_short_runs else G2P
    # Use dynamic shapes, because compiling for each shape separately would take most of the budget.
    return Benchmark(workload, session.launcher, session.slots, 1, session.device, scratch, static_shapes=1)


def trials(session: Session) -> Iterator[int]:
    budget, began = session.budget, time.monotonic()
    for trial in range(1 if session.uses_short_runs else MAX_TRIALS):
        yield trial
        taken = time.monotonic() - began
        if taken > SECONDS_FOR_TRIALS * budget.timeout_scale or budget.left() < 2 * taken:
            return


def time_dtrain(context: CheckContext, keys: Keys | None = None, environment: Environment = None) -> Result:
    result = make_benchmark(context.session).time_dtrain(
        context.session.budget.deadline(TIMEOUT_S), keys, environment
    )
    assert result.run
    require_fast_path(result.run, keys or {}, environment)
    return result


def require_same_work(first: tuple[str, Result], second: tuple[str, Result]) -> None:
    if not losses_agree(first[1].loss, second[1].loss):
        losses = " and ".join(f"{result.loss:.3f} for {name}" for name, result in (first, second))
        raise Failure(f"the work differed: the mean loss is {losses}")


def check_throughput(peer: str, context: CheckContext) -> str:
    session, budget = context.session, context.session.budget
    if session.mode == "test device":
        raise NotRun("PyTorch cannot train on the test device")
    if peer == REDUCE_OVERHEAD and session.device != "cuda":
        raise NotRun("CUDA graphs need a GPU")
    if missing := missing_peer_requirement(session.device, compiled=peer != EAGER):
        raise NotRun(missing)
    benchmark = make_benchmark(session)
    benchmark.record(budget.deadline(TIMEOUT_S + budget.launch_s))

    dtrain_speeds: list[float] = []
    peer_speeds: list[float] = []
    context.figures |= {
        "ranks": benchmark.ranks,
        "steps": benchmark.workload.steps,
        "dtrain": dtrain_speeds,
        "ddp": peer_speeds,
        "unit": "samples/s",
    }
    for _ in trials(session):
        dtrain = time_dtrain(context)
        dtrain_speeds.append(dtrain.samples_per_s)
        # Compiling can take any time, so a compiled peer has no hang timeout, and only the budget limits it.
        result = benchmark.time_peer(
            peer, budget.deadline(TORCH_IMPORT_TIMEOUT_S + TIMEOUT_S) if peer == EAGER else budget.end
        )
        peer_speeds.append(result.samples_per_s)
        context.figures["mean_losses"] = {"dtrain": dtrain.loss, "ddp": result.loss}
        require_same_work(("dtrain", dtrain), ("DDP", result))

    ratio = median(a / b for a, b in zip(dtrain_speeds, peer_speeds, strict=True))
    context.figures["ratio"] = session.ratios[peer] = ratio
    return f"{ratio:.2f}x: {median(dtrain_speeds):,.0f} against {median(peer_speeds):,.0f} samples/s"


def speed_verdict(session: Session) -> Verdict | None:
    """Returns whether the speed target is met, or None unless full-length timings were made on a GPU."""
    if session.uses_short_runs or not session.ratios or G2P.target is None:
        return None
    return judge_target(session.ratios, G2P.target)


def compare_settings(context: CheckContext, settings: dict[str, tuple[Keys, Environment]]) -> str:
    """Times dtrain with each setting's config keys and environment, alternately. The first is the default."""
    speeds: dict[str, list[float]] = {name: [] for name in settings}
    phases: dict[str, object] = {}
    context.figures |= {"ranks": context.session.slots, "samples_per_s": speeds, "step_time": phases}
    for _ in trials(context.session):
        results = [(name, time_dtrain(context, *setting)) for name, setting in settings.items()]
        for name, result in results:
            speeds[name].append(result.samples_per_s)
            phases[name] = result.run and events(result.run, "step")[-1]["time"]
        for other in results[1:]:
            require_same_work(results[0], other)
    return "samples/s: " + ", ".join(f"{median(each):,.0f} {name}" for name, each in speeds.items())


def check_settings(context: CheckContext) -> str:
    """Measures what CUDA graphs, dtrain's kernels and mixed precision each gain on this GPU."""
    if context.session.device != "cuda":
        raise NotRun("graphs and CUDA kernels need a GPU")
    settings: dict[str, tuple[Keys, Environment]] = {"as it is": ({}, {}), "without graphs": (NO_GRAPHS, {})}
    if not context.session.lacks_cuda_kernels:
        settings |= {"without kernels": ({}, ATEN), "with neither": (NO_GRAPHS, ATEN)}
    return compare_settings(context, settings | {"in mixed precision": ({"run.precision": "mixed"}, {})})


def check_blocking_nccl(context: CheckContext) -> str:
    """Times NCCL's blocking mode against its non-blocking mode, which starts a thread for each all-reduce.

    NCCL_COMM_BLOCKING overrides the mode that dtrain asks for.
    """
    if context.session.device != "cuda" or context.session.slots < 2:
        raise NotRun("it needs two GPUs or more")
    modes = {"non-blocking": "0", "blocking": "1"}
    return compare_settings(
        context, {name: ({}, {"NCCL_COMM_BLOCKING": value}) for name, value in modes.items()}
    )
