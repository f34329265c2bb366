"""Starts dtrain on this machine, and reads what it wrote."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Keys = Mapping[str, object]
Event = dict[str, Any]


def command(keys: Keys, ranks: int = 1, wrapper: Sequence[str] = ()) -> list[str]:
    """One thread on each rank, on the CPU. `wrapper` starts each rank."""
    launcher = f"mpirun -n {ranks} --oversubscribe --bind-to none --mca pml ob1 --mca btl ^tcp,openib,ofi"
    settings = {"run.device": "cpu", "run.threads": 1} | dict(keys)
    flags = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
    return [*launcher.split(), *wrapper, os.environ.get("DTRAIN", str(ROOT / "dtrain")), *flags]


def train(keys: Keys, ranks: int = 1, may_diverge: bool = False) -> None:
    done = subprocess.run(
        command(keys, ranks), cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode != 0 and not (may_diverge and "in a row were not finite" in done.stderr):
        sys.exit(f"dtrain failed:\n{done.stdout}{done.stderr}")


def events(run: Path, *kinds: str) -> list[Event]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] in kinds]


def print_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, row)), "|")
