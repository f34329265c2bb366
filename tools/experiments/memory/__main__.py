"""Measures the largest rank's memory as a model trains, saves and resumes, beside dtrain plan's figure."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

from experiments.common.runs import command, print_table
from harness.events import events
from harness.process import Failure, execute
from harness.programs import DTRAIN, Keys, flags

WIDTH = 1024
TOKENS = 64
VOCABULARY = 1000
# The kernel reports a child's peak to its parent, so this covers the whole life of a rank.
NOTE_PEAK = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:], close_fds=False).pid, 0)
print(usage.ru_maxrss * 1024, file=open(sys.argv[1], "a"))
sys.exit(os.waitstatus_to_exitcode(status))"""


def recipe(millions: float, scratch: Path) -> Keys:
    """Returns a Transformer language model of at least so many parameters, on random tokens."""
    with h5py.File(scratch / "data.h5", "w") as file:
        file["input/values"] = np.random.default_rng(0).integers(0, VOCABULARY, 256 * TOKENS)
        file["input/offsets"] = np.arange(257) * TOKENS
    return {
        "task": "lm",
        "data.train": scratch / "data.h5",
        "model.width": WIDTH,
        "model.heads": 16,
        "model.ffn": 4 * WIDTH,
        "model.layers": math.ceil(millions * 1e6 / (12 * WIDTH**2)),
        "batch.size": 1,
        "schedule.length": "4steps",
        "checkpoint.keep": 1,
        "run.device": "cpu",
    }


def peak_of_launch(keys: Keys, ranks: int, scratch: Path) -> int:
    notes = scratch / "peaks"
    notes.unlink(missing_ok=True)
    try:
        execute("dtrain", command(keys, ranks, [sys.executable, "-c", NOTE_PEAK, str(notes)]))
    except Failure as failure:
        sys.exit(f"{failure}\n{failure.output}")
    return max(map(int, notes.read_text().split()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Any other flags, as --KEY VALUE, are dtrain's."
    )
    parser.add_argument("--millions", type=float, default=300, help="the parameters (default: 300)")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--json", action="store_true")
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        keys = dict(recipe(args.millions, scratch))
        keys |= {
            flag.removeprefix("--"): value for flag, value in zip(others[::2], others[1::2], strict=True)
        }
        plan = execute(
            "dtrain plan", [DTRAIN, "plan", *flags(keys), "--ranks-per-node", args.ranks, "--json"]
        )
        planned = json.loads(plan)["memory"]["total"]
        keys |= {"run.dir": scratch / "run", "checkpoint.every": "1step", "run.stop_after": "2steps"}
        peaks = [peak_of_launch(keys, args.ranks, scratch) for _ in range(2)]
        parameters = events(scratch / "run", "start")[1]["parameters"]
    if args.json:
        return print(json.dumps({"parameters": parameters, "peaks": peaks, "planned": planned}))
    cells = [f"{size / 1e9:.2f} GB" for size in (*peaks, planned)]
    heading = ["Parameters", "New run", "Resumed", "Planned", "Bytes for each parameter"]
    return print_table(heading, [[f"{parameters:,}", *cells, f"{max(peaks) / parameters:.1f}"]])


if __name__ == "__main__":
    main()
