"""Counts, with strace, the calls that a job makes on the files in one folder."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.launchers import Mpirun
from harness.process import execute
from harness.programs import DTRAIN

KINDS = ("opens", "stats", "listings", "bytes")
READS = ("read", "pread64", "readv", "preadv", "preadv2")
CALLS = ("%file", "%fstat", "getdents64", *READS)
CALL = re.compile(r"(\w+)\(.*\) += (-?\d+)")


def count_calls(lines: Iterable[str], folder: Path) -> Counter[str]:
    """Counts the calls that name something in `folder`. Any call that only looks at a file is a stat."""
    counts: Counter[str] = Counter()
    for line in lines:
        if str(folder) not in line or not (call := CALL.match(line)) or call[1] == "execve":
            continue
        if call[1] in READS:
            counts["bytes"] += max(int(call[2]), 0)
        elif call[1] == "getdents64":
            counts["listings"] += call[2] == "0"
        else:
            counts["opens" if call[1].startswith("open") else "stats"] += 1
    return counts


def trace(
    arguments: Sequence[object], ranks: int, folder: Path, wrapper: Sequence[str] = (), program: Path = DTRAIN
) -> Counter[str]:
    """Runs dtrain, and returns the calls in `folder` of all ranks' main threads.

    A main thread does all of the start-up, and leaves the batches of steps to the loader's threads.
    `wrapper` is a prefix for each rank.
    """
    with tempfile.TemporaryDirectory() as logs:
        strace = [
            "strace",
            "-ff",
            "--seccomp-bpf",
            "-y",
            "-s0",
            "-e",
            ",".join(CALLS),
            "-o",
            f"{logs}/thread",
        ]
        execute("dtrain", [*Mpirun().prefix(ranks), *wrapper, *strace, program, *arguments])
        threads = (path.read_text(errors="replace") for path in Path(logs).iterdir())
        mains = [text for text in threads if text.startswith(f'execve("{program}"')]
    if len(mains) != ranks:
        raise RuntimeError(f"strace saw {len(mains)} of {ranks} ranks")
    return count_calls((line for text in mains for line in text.splitlines()), folder)
