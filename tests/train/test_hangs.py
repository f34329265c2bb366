"""A rank that is dead, frozen, stuck or cut off ends the job, and one that is only slow does not."""

import re
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest

from jobs import ENDLESS, Job, as_prefix, file_system, in_namespace
from programs import dtrain, error_of, random_images, write_shards

SHORT_TIMEOUT = ENDLESS | {"run.timeout": "5s", "checkpoint.every": "20steps"}


def assert_failed_and_resumes(job):
    assert job.run.status() == "failed"
    assert [(end["reason"], end["cause"]) for end in job.run.events("end")] == [("failed", "cluster")]
    assert_resumes(job)


def assert_resumes(job):
    job.wait_for(job.run.latest.exists)
    dtrain("--run.dir", "run", "--run.stop_after", "1step")
    assert job.run.column("start", "step")[-1] >= 20
    assert "damaged_checkpoint" not in job.run.column("warning", "kind")


@pytest.mark.parametrize("victim", [0, pytest.param(2, marks=pytest.mark.quick)])
def test_a_frozen_rank_is_named_with_its_host_and_phase(recipes, victim):
    with Job(recipes["mlp"] | SHORT_TIMEOUT, ranks=3) as job:
        job.wait_for_step(50)
        job.signal(victim, signal.SIGSTOP)
        message = error_of(job.end(status=None))
    host = re.escape(socket.gethostname())
    assert re.search(
        rf"from rank {victim} on {host} \(in phase '[a-z' ]+'( of step [\d,]+)?\): frozen", message
    )
    assert_failed_and_resumes(job)


@pytest.mark.parametrize("victim", [0, 1])
def test_the_term_that_follows_a_ranks_death_is_not_taken_for_a_clean_stop(recipes, victim):
    with Job(recipes["mlp"] | SHORT_TIMEOUT, ranks=3) as job:
        job.wait_for_step(50)
        job.signal(victim, signal.SIGKILL)
        assert "stopped" not in job.end(status=None).stdout
    assert job.run.status() in ("running", "failed")
    assert "stopped" not in job.run.column("end", "reason")
    assert_resumes(job)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_rank_that_is_stuck_in_a_read_is_named(recipes, ranks):
    stuck = as_prefix(file_system(path="part-", gate=Path("gate").absolute()))
    with Job(recipes["mlp"] | SHORT_TIMEOUT, ranks=ranks, prefixes={ranks - 1: stuck}) as job:
        job.wait_for_step(50)
        Path("gate").touch()
        message = error_of(job.end(status=None))
    assert re.search(
        rf"no progress for \S+ from rank {ranks - 1} on \S+ \(in phase 'data' of step \d", message
    )
    assert_failed_and_resumes(job)


def test_a_rank_whose_link_is_cut_is_named(recipes):
    if not shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin"):
        pytest.skip("iproute2 is not installed")
    # Make two private network namespaces, joined by a veth pair. mpirun and two ranks are in the first.
    # MPICH's UCX takes only the devices that /sys lists, and that are up already.
    networks = in_namespace(
        ["--net", "--mount"],
        """mount -t tmpfs none /run
        mount -t sysfs none /sys
        ip netns add far
        ip link add near0 type veth peer name far0 netns far
        ip address add 10.77.0.1/24 dev near0
        ip -n far address add 10.77.0.2/24 dev far0
        for link in lo near0; do ip link set $link up; done
        for link in lo far0; do ip -n far link set $link up; done
        until ip link show near0 | grep -q 'state UP'; do sleep 0.1; done
        until ip -n far link show far0 | grep -q 'state UP'; do sleep 0.1; done
        mkfifo cut
        (timeout 200 cat cut && ip link set near0 down) >/dev/null 2>&1 &""",
    )
    on_far_node = 'hostname far-node; UCX_NET_DEVICES=far0 exec "$@"'
    far = ["ip", "netns", "exec", "far", "unshare", "--uts", "sh", "-c", on_far_node, "sh"]
    over_the_cable = {
        "MPIR_CVAR_NOLOCAL": "1",
        "UCX_TLS": "self,tcp",
        "UCX_NET_DEVICES": "near0",
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "10.77.0.0/24",
        "PMIX_MCA_ptl_base_if_include": "near0",
        "PMIX_MCA_ptl_tcp_if_include": "near0",
        "PMIX_MCA_ptl_base_remote_connections": "1",
        "PMIX_MCA_ptl_tcp_remote_connections": "1",
    }
    with Job(
        recipes["mlp"] | SHORT_TIMEOUT, ranks=3, prefixes={2: far}, around=networks, env=over_the_cable
    ) as job:
        job.wait_for_step(50)
        Path("cut").write_text("")
        assert "from rank 2 on far-node (in phase '" in error_of(job.end(status=None))
    assert_failed_and_resumes(job)


def test_a_validation_that_outlasts_the_timeout_is_not_taken_for_a_hang(recipes):
    # One rank makes 400 reads of 35 ms each, while the other has nothing left to do.
    keys = {
        "data.valid": write_shards("slow", *random_images(400)),
        "run.timeout": "5s",
        "schedule.length": "3steps",
    }
    slow = as_prefix(file_system(path="/slow/", delay_ms=35))
    with Job(recipes["cnn"] | keys, ranks=2, prefixes={1: slow}) as job:
        job.end()
    assert job.run.column("valid", "seconds")[0] > 5


def test_a_save_that_outlasts_the_timeout_is_not_taken_for_a_hang(recipes):
    slow = as_prefix(file_system(path=".h5.tmp", delay_ms=140))
    with Job(recipes["cnn"] | {"run.timeout": "5s"}, ranks=2, prefixes={0: slow}) as job:
        job.end()
    assert job.run.column("checkpoint", "write_s")[0] > 5


def test_a_job_that_is_suspended_as_a_whole_goes_on(recipes):
    with Job(recipes["mlp"] | ENDLESS | {"run.timeout": "5s"}, ranks=2) as job:
        job.wait_for_step(5)
        for number, pause in ((signal.SIGSTOP, 10), (signal.SIGCONT, 1), (signal.SIGUSR1, 0)):
            job.signal(0, number)
            job.signal(1, number)
            time.sleep(pause)
        job.end()
    assert job.run.status() == "stopped"
