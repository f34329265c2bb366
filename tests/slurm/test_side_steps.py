"""The scripts that slurm/train.sh runs on other nodes, each alone and without Slurm."""

import contextlib
import os
import signal
import sys
import time
import uuid
from pathlib import Path

import pytest

from programs import ROOT, finish, start

SCONTROL = """case "$1 $2" in
    "show job") echo "JobId=1 $STATE Restarts=$(grep -c second calls)"
        echo " BatchFlag=1 NodeList=n1,n2 BatchHost=n0" ;;
    "show hostnames") tr , '\\n' <<<"$3" ;;
    *) [[ -s calls ]] || { echo first >calls; echo 'Socket timed out' >&2; exit 1; }; echo second >>calls ;;
    esac"""
WITHOUT_MAIN_THREAD = """import ctypes, threading, time
threading.Thread(target=time.sleep, args=(600,)).start()
ctypes.CDLL(None).pthread_exit(None)"""


def until(condition, process):
    while not condition():
        assert process.poll() is None, finish(process).stderr
        time.sleep(0.02)


@contextlib.contextmanager
def running(*command, **options):
    with start(*command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("state", "calls", "expected_text"),
    [
        ("JobState=RUNNING Requeue=1", ["first", "second"], "failed; requeued"),
        ("JobState=COMPLETING Reason=JobLaunchFailure Requeue=1", ["first", "second"], "failed; requeued"),
        ("JobState=RUNNING Requeue=0", ["first", "scancel"], "requeue was refused"),
    ],
)
def test_a_standby_whose_requeue_fails_cancels_only_where_it_is_forbidden(state, calls, expected_text):
    Path("calls").touch()
    for name, lines in {
        "scontrol": SCONTROL,
        "scancel": "echo scancel >>calls",
        "sinfo": "echo down",
    }.items():
        Path(name).write_text(f"#!/usr/bin/env bash\n{lines}\n")
        Path(name).chmod(0o755)
    environment = dict.fromkeys(name for name in os.environ if name.startswith("SLURM_"))
    environment |= {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "SLURM_JOB_ID": "1", "STATE": state}
    with running(ROOT / "slurm/job/standby.sh", "log", env=environment) as standby:
        # The standby is ready for a signal by the time that it has opened its pipe.
        until(Path(f"/proc/{standby.pid}/fd/10").exists, standby)
        standby.terminate()
        assert finish(standby).returncode == 0
    assert Path("calls").read_text().split() == calls
    assert expected_text in Path("log").read_text().splitlines()[-1]


def test_a_rank_whose_main_thread_has_exited_is_killed_and_waited_for():
    mark, node = str(uuid.uuid4()), {"SLURMD_NODENAME": "n1"}
    with running(sys.executable, "-c", WITHOUT_MAIN_THREAD, env=node | {"DTRAIN_ALLOCATION": mark}) as rank:
        until(lambda: ") Z " in Path(f"/proc/{rank.pid}/stat").read_text(), rank)
        with running(ROOT / "slurm/job/end_ranks.sh", mark, env=node) as ender:
            until(lambda: len(list(Path(f"/proc/{rank.pid}/task").iterdir())) == 1, ender)
            # The rank keeps its id until it is reaped here.
            assert ender.poll() is None
            assert rank.wait() == -signal.SIGKILL
            assert finish(ender).stdout == "n1\n"
