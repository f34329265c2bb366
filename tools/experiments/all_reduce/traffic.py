"""Counts the bytes that each rank sends in a training step, with Open MPI's own monitoring."""

import re
from collections.abc import Sequence
from pathlib import Path

from experiments.common.runs import command
from harness.events import events
from harness.launchers import mpirun_is_hydra
from harness.process import Failure, execute
from harness.programs import Keys

SHORT_RUN, LONG_RUN = 2, 12


def bytes_sent(keys: Keys, ranks: int, steps: int, run: Path, arguments: Sequence[str]) -> list[int]:
    """Returns all that each rank sends in a run of `steps` steps, within MPI's own collectives too."""
    monitoring = {
        "OMPI_MCA_pml": "ob1,monitoring",
        "OMPI_MCA_pml_monitoring_enable": 1,
        "OMPI_MCA_pml_monitoring_enable_output": 3,
        "OMPI_MCA_pml_monitoring_filename": run,
    }
    wrapper = ["env", *(f"{name}={value}" for name, value in monitoring.items())]
    length = {"run.dir": run, "schedule.length": "1000steps", "run.stop_after": f"{steps}steps"}
    execute("dtrain", [*command(dict(keys) | length, ranks, wrapper), *arguments])
    profiles = [Path(f"{run}.{rank}.prof").read_text() for rank in range(ranks)]
    # There is a line for each peer: E for the program's messages, and I for MPI's, if it tells them apart.
    return [
        sum(map(int, re.findall(r"^[EI]\t\d+\t\d+\t(\d+) bytes", text, re.MULTILINE))) for text in profiles
    ]


def gradients_sent(keys: Keys, ranks: int, scratch: Path, arguments: Sequence[str] = ()) -> list[float]:
    """Returns how many times the gradient's size each rank sends in a step.

    The difference between two runs leaves out what their start and their end send.
    """
    if mpirun_is_hydra():
        raise Failure("only Open MPI can count the bytes that it sends")
    short = bytes_sent(keys, ranks, SHORT_RUN, scratch / "short", arguments)
    long = bytes_sent(keys, ranks, LONG_RUN, scratch / "long", arguments)
    gradient = events(scratch / "long", "start")[0]["reduce_bytes"]
    return [
        (more - fewer) / (LONG_RUN - SHORT_RUN) / gradient for fewer, more in zip(short, long, strict=True)
    ]
