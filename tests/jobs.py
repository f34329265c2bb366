"""Runs dtrain in the background, and injects the faults of a cluster into it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from programs import DTRAIN, MPIRUN, ROOT, Run, finish, start, train_flags

ENDLESS = {"schedule.length": "100000000steps"}


def require_strace():
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")


def file_system(**faults):
    """Returns the environment that injects file system faults, which tests/faults/file_system.cpp lists."""
    library = ROOT / "build/current/libfaulty-file-system.so"
    assert library.exists(), "tools/test.sh builds it"
    return {"LD_PRELOAD": str(library)} | {
        f"FAULT_{name.upper()}": str(value) for name, value in faults.items()
    }


def as_prefix(environment):
    """Turns environment variables into a command prefix that sets them."""
    return ["env", *(f"{name}={value}" for name, value in environment.items())]


def in_namespace(kinds, script):
    """Returns a command prefix that runs a shell script and then the command, in new Linux namespaces."""
    unshare = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), *kinds]
    if finish(start(*unshare, "true")).returncode != 0:
        pytest.skip(f"`{' '.join(unshare)}` is not allowed here")
    allow_root = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
    return [*unshare, "sh", "-ec", f'PATH=$PATH:/usr/sbin:/sbin; {allow_root}\n{script}\nexec "$@"', "sh"]


class Launch:
    """A background launch with no launcher, in the folder `run`. It has every signal's default handling."""

    def __init__(self, arguments, prefix=(), **options):
        self.log = Path("run/metrics.jsonl")
        self.earlier = self.text().count('"event":"start"')
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        self.process = start("env", "--default-signal", *prefix, DTRAIN, *arguments, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def text(self):
        return self.log.read_text() if self.log.exists() else ""

    def catches_signals(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        caught = int(status.split("SigCgt:")[1].split()[0], 16)
        return bool(caught >> (signal.SIGCONT - 1) & 1)

    def wait_for_steps(self, count):
        """Waits until this launch has logged so many steps, or has ended. With 0, it is still starting."""
        deadline = time.monotonic() + 200
        while self.process.poll() is None:
            own = "".join(self.text().split('"event":"start"')[self.earlier + 1 :])
            if own.count('"event":"step"') >= count and self.catches_signals():
                return
            assert time.monotonic() < deadline
            time.sleep(0.002)


class Job:
    """A background launch under mpirun.

    `prefixes` maps a rank to a command prefix for that rank alone, and `around` is a prefix for mpirun.
    """

    def __init__(self, keys, folder="run", ranks=1, prefixes=None, around=(), env=None, program=DTRAIN):
        self.run = Run(folder)
        self.ids = Path(tempfile.mkdtemp(dir=".", prefix="ids-")).absolute()
        command = [*around, *MPIRUN]
        for rank in range(ranks):
            note_id = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', self.ids / str(rank)]
            prefix = (prefixes or {}).get(rank, [])
            command += [":"] * (rank > 0) + ["-n", 1, *note_id, *prefix, program, *train_flags(keys, folder)]
        # Write the output to files, because nothing would read a pipe while the job runs.
        with open(self.ids / "out", "w") as out, open(self.ids / "err", "w") as err:
            self.process = start(*command, env=env, stdout=out, stderr=err)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for rank in self.ids.glob("[0-9]*"):
                with contextlib.suppress(ProcessLookupError):
                    self.signal(rank.name, signal.SIGKILL)
            self.process.terminate()
            self.process.wait()

    def wait_for(self, condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert self.process.poll() is None, (self.ids / "err").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_for_step(self, step):
        path = self.run.folder / "metrics.jsonl"
        self.wait_for(lambda: path.exists() and f'"event":"step","step":{step},' in path.read_text())

    def process_id(self, rank):
        return int((self.ids / str(rank)).read_text())

    def signal(self, rank, number):
        os.kill(self.process_id(rank), number)

    def end(self, status=0):
        """Waits for the job, and asserts its exit status. A `status` of None accepts any failure."""
        done = finish(self.process)
        done.stdout, done.stderr = (self.ids / "out").read_text(), (self.ids / "err").read_text()
        assert done.returncode != 0 if status is None else done.returncode == status, done.stderr
        return done
