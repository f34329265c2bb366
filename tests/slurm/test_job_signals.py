"""No signal to a job on a real Slurm loses its run. A shell script takes the place of dtrain."""

import shutil
from pathlib import Path

import pytest

from programs import ROOT

BEGIN = """mkdir -p run; touch run/config.ini; echo running >run/status
           note "dir $PWD/run" "step $launch" """
WAIT = 'touch "waiting-$launch"; while true; do sleep 0.1; done'


def test_each_signal_to_the_batch_shell_is_a_request_to_save(cluster):
    cluster.instead_of_dtrain(
        f"""trap 'note "step $((launch + 1))" "cause signal"; exit' USR1\n{BEGIN}\n{WAIT}"""
    )
    cluster.submit("--nodes", 1, "--no-requeue", arguments=[])
    names = ["HUP", "INT", "QUIT", "USR2", "ALRM", "TERM", "XCPU"]
    for job, name in enumerate(names, 1):
        cluster.until(Path(f"waiting-{job}").exists)
        cluster.run("scancel", "--batch", "--signal", name, job)
    cluster.until(lambda: len(cluster.decisions()) == len(names))
    assert [line.split(";")[0] for line in cluster.decisions()] == [
        f"dtrain was asked to stop, and step {job + 1} is saved" for job in range(1, len(names) + 1)
    ]


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_a_signal_while_the_modules_load_kills_no_command_and_starts_no_ranks(cluster, name):
    shutil.copytree(ROOT / "slurm", "checkout/slurm")
    Path("checkout/slurm/site.sh").write_text(
        "sh -c 'touch loading; until [ -e sent ]; do sleep 0.1; done'\n"
    )
    cluster.instead_of_dtrain('echo $launch >>launches; note "cause finished"')
    cluster.run("sbatch", "--nodes", 1, "--no-requeue", "--output", "job.log", "checkout/slurm/train.sh")
    cluster.until(Path("loading").exists)
    cluster.run("scancel", "--full", "--signal", name, 1)
    Path("sent").touch()
    cluster.drain()
    assert [line.split(";")[0] for line in cluster.decisions()] == [
        "dtrain was asked to stop during its start-up",
        "the run is finished",
    ]
    assert Path("launches").read_text() == "2\n"


def test_a_signal_ends_a_start_up_that_would_never_end(cluster):
    cluster.instead_of_dtrain(WAIT)
    cluster.submit("--nodes", 1, arguments=[])
    cluster.until(Path("waiting-1").exists)
    cluster.run("scancel", "--batch", "--signal", "USR1", 1)
    cluster.until(cluster.decisions)
    assert cluster.decisions() == ["dtrain was asked to stop during its start-up; requeued"]


def test_a_cancelled_job_tidies_up_before_the_kill_that_its_rank_waits_for(cluster):
    cluster.start("--conf", "KillWait=8")
    cluster.instead_of_dtrain(f'trap "" TERM\n{BEGIN}\n{WAIT}')
    cluster.submit("--nodes", 1, arguments=[])
    cluster.until(Path("waiting-1").exists)
    cluster.run("scancel", 1)
    cluster.drain()
    remedy = f"To go on, submit slurm/train.sh --run.dir {Path('run').absolute()}"
    assert cluster.decisions() == [f"the job was cancelled; not requeued. {remedy}"]
    assert (Path("run/status").read_text(), list(Path().glob(".dtrain-job-*"))) == ("failed\n", [])
