"""Runs a command to its end or to a deadline."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence

from harness.programs import ROOT

Environment = Mapping[str, str] | None
"""Environment variables to set, in addition to those of this process."""
GRACE_SECONDS = 4
_terminating = threading.Event()


class Failure(Exception):
    """A command or a check failed. `output` holds the command line and what it printed."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class DeadlineExceeded(Failure):
    """A command was terminated at its deadline, which is a value of time.monotonic()."""

    def __init__(self, reason: str, output: str, deadline: float) -> None:
        super().__init__(reason, output)
        self.deadline = deadline


def terminate_all() -> None:
    """Makes execute() terminate its command in every thread, now and in later calls.

    Call it before exiting.
    """
    _terminating.set()


def _wait(process: subprocess.Popen[bytes], deadline: float) -> int | None:
    while not _terminating.is_set() and (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(min(left, 0.2))
    return None


def _terminate(process: subprocess.Popen[bytes]) -> None:
    # Send TERM first and wait, so that mpirun or srun can end its ranks.
    for number in (signal.SIGTERM, signal.SIGKILL):
        process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
            return


def _first_error(output: str) -> str:
    return next((f": {line.strip()[:300]}" for line in output.splitlines() if "error: " in line.lower()), "")


def execute(
    name: str,
    command: Sequence[object],
    environment: Environment = None,
    deadline: float | None = None,
) -> str:
    """Runs a command, and returns its stdout and stderr interleaved.

    `deadline` is a value of time.monotonic().
    """
    argv = [str(word) for word in command]
    began, deadline = time.monotonic(), math.inf if deadline is None else deadline
    # Write the output to a file, because a rank that outlives its launcher would hold a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                argv,
                cwd=ROOT,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        except OSError as error:
            raise Failure(f"cannot start {argv[0]}: {error.strerror}") from None
        try:
            status = _wait(process, deadline)
        finally:
            if process.poll() is None:
                _terminate(process)
        log.seek(0)
        output = log.read()
    transcript = f"$ {shlex.join(argv)}\n{output}"
    if status is None:
        seconds = max(deadline - began, 0)
        raise DeadlineExceeded(
            f"{name} was still running at its deadline, after {seconds:.0f} s", transcript, deadline
        )
    if status != 0:
        raise Failure(f"{name} exited with status {status}{_first_error(output)}", transcript)
    return output
