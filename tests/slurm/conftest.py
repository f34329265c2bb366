"""The fixtures `cluster`, a real Slurm on this machine with two nodes by default, and `slurm`, a mock."""

import contextlib
import json
import os
import re
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import pytest

from mocked_slurm import Slurm
from programs import DTRAIN, ROOT, execute, finish, start

CLUSTER = ROOT / "slurm/local-cluster.sh"
HOLD_OPEN = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


def process_tree(pid):
    """Returns the id of a process, and those of all its descendants."""
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += task.read_text().split()
    return [pid, *(descendant for child in children for descendant in process_tree(int(child)))]


def listener_of(path):
    """Returns the id of the process that listens on a Unix socket."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return struct.unpack("3i", credentials)[0]


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Cluster:
    """A local Slurm cluster that stays up while a test submits, signals and cancels jobs."""

    def __init__(self):
        self.process = None
        self.environment = {}
        self.frozen = []

    def start(self, *flags):
        # The command exits with an error, so that local-cluster.sh cancels leftover jobs instead of waiting
        # for them.
        self.process = start(CLUSTER, *flags, sys.executable, "-c", f"{HOLD_OPEN}; sys.exit(3)")
        line = self.process.stdout.readline()
        assert line, finish(self.process).stderr
        self.environment = json.loads(line) | self.environment

    def run(self, *command, **options):
        if self.process is None:
            self.start()
        return execute(*command, env=self.environment, **options)

    def submit(self, *options, arguments):
        self.run("sbatch", "--output", "job.log", *options, ROOT / "slurm/train.sh", *arguments)

    def before_dtrain(self, lines):
        """Makes each task run these lines of shell before the real dtrain. In them, $launch counts from 1."""
        wrapper = Path("wrapper.sh").absolute()
        count = 'launch=$(grep -c "^launch " "$DTRAIN_JOB_NOTES")'
        wrapper.write_text(f'#!/usr/bin/env bash\n{count}\n{lines}\nexec "{DTRAIN}" "$@"\n')
        wrapper.chmod(0o755)
        self.environment["DTRAIN"] = str(wrapper)

    def instead_of_dtrain(self, lines):
        """Makes each task run these lines of shell alone. In them, `note LINE` writes a job note."""
        self.before_dtrain(f'note() {{ printf "%s\\n" "$@" >>"$DTRAIN_JOB_NOTES"; }}\n{lines}\nexit')

    def processes_on(self, name):
        """Returns the ids of a node's slurmd, its step daemons and their tasks."""
        state = Path(self.environment["SLURM_CONF"]).parent
        roots = [int((state / f"{name}.pid").read_text())]
        for path in (state / name / "spool").glob(f"{name}_*"):
            with contextlib.suppress(OSError):
                roots.append(listener_of(path))
        return [pid for root in roots for pid in process_tree(root)]

    def kill_node(self, name, silently=False):
        """Ends a node's slurmd, step daemons and tasks at once, and does not tell Slurm.

        A killed process has its connections closed, which its peers notice. A node that loses its power
        closes nothing, so `silently` only freezes the processes, until the test ends.
        """
        pids = self.processes_on(name)
        signal_all(pids, signal.SIGSTOP)
        if silently:
            self.frozen += pids
        else:
            signal_all(pids, signal.SIGKILL)

    def set_down(self, name):
        """Does what Slurm does by itself once a node has been silent for SlurmdTimeout."""
        self.run("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=test")

    def wait_for_training(self, launch=1):
        def trains():
            notes = "".join(path.read_text() for path in Path().glob(".dtrain-job-*") if path.is_file())
            launches = notes.split("\nlaunch ")
            return len(launches) > launch and "\nstep " in launches[launch]

        self.until(trains)

    def until(self, condition):
        deadline = time.monotonic() + 600
        while True:
            idle = self.is_idle()
            if condition():
                return
            assert not idle, f"no job is left:\n{self.log()}"
            assert time.monotonic() < deadline, f"{self.run('squeue').stdout}{self.log()}"
            time.sleep(0.3)

    def is_idle(self):
        return not self.run("squeue", "--noheader").stdout

    def drain(self):
        self.until(self.is_idle)

    def jobs(self, name="dtrain"):
        """Returns scontrol's records of all jobs with that name, oldest first."""
        lines = self.run("scontrol", "--oneliner", "show", "jobs").stdout.splitlines()
        records = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]
        return sorted((job for job in records if job["JobName"] == name), key=lambda job: int(job["JobId"]))

    def outcomes(self):
        """Returns the state of each job, and how often it was requeued."""
        return [(job["JobState"], int(job["Restarts"])) for job in self.jobs()]

    def log(self):
        return "".join(path.read_text() for path in sorted(Path().glob("*.log")))

    def decisions(self):
        """Returns the messages that slurm/train.sh wrote to the job logs."""
        return re.findall(r"slurm/train\.sh: (.*)", self.log())


@pytest.fixture(scope="session")
def _slurm():
    check = finish(start(CLUSTER, "--check"))
    if check.returncode == 77:
        pytest.skip(check.stderr)
    assert check.returncode == 0, check.stderr


@pytest.fixture
def slurm():
    return Slurm()


@pytest.fixture
def cluster(_slurm):
    cluster = Cluster()
    yield cluster
    signal_all(cluster.frozen, signal.SIGKILL)
    if cluster.process is not None:
        finish(cluster.process)
