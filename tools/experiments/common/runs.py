"""Starts dtrain on this machine's CPUs, and prints what an experiment found."""

import sys
from collections.abc import Sequence

from harness.launchers import Mpirun
from harness.process import Failure, execute
from harness.programs import DTRAIN, Keys, flags


def command(
    keys: Keys, ranks: int = 1, wrapper: Sequence[str] = (), launcher: Mpirun | None = None
) -> list[str]:
    """Returns the command that trains on CPUs with one thread per rank.

    `wrapper` is a prefix for each rank.
    """
    settings = {"run.device": "cpu", "run.threads": 1} | dict(keys)
    return [*(launcher or Mpirun()).prefix(ranks), *wrapper, str(DTRAIN), *flags(settings)]


def train(keys: Keys, ranks: int = 1, may_diverge: bool = False, launcher: Mpirun | None = None) -> None:
    try:
        execute("dtrain", command(keys, ranks, launcher=launcher))
    except Failure as failure:
        if not (may_diverge and "in a row were not finite" in failure.output):
            sys.exit(f"{failure}\n{failure.output}")


def print_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, row)), "|")
