"""The `cluster` fixture: a real Slurm with two nodes on this machine."""

import json
import re
import sys
import time
from pathlib import Path

import pytest

from programs import DTRAIN, ROOT, execute, finish, start

CLUSTER = ROOT / "slurm/local-cluster.sh"
HOLD_OPEN = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


class Cluster:
    """A local Slurm cluster that stays up while a test submits, signals and cancels jobs."""

    def __init__(self):
        self.process = None
        self.environment = {}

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
def cluster(_slurm):
    cluster = Cluster()
    yield cluster
    if cluster.process is not None:
        finish(cluster.process)
