"""A run is requeued until it is finished and no longer, whatever a real Slurm does to its job."""

import os
import shutil
import signal
from pathlib import Path

import h5py
import pytest

from programs import Run, assert_same_weights, train, train_flags

# The time margin is longer than the time limit, so each allocation takes one step.
SHORT_LIMIT = ["--time", 1]
ONE_STEP_EACH = {"run.time_margin": "2min"}
# This KillWait lets a checkpoint be written between TERM and KILL, however slow the machine is.
TIME_TO_SAVE = ["--conf", "KillWait=60"]
# This KillWait is for ranks that last until KILL. It gives the job script time to requeue, even on a busy
# machine.
TIME_TO_REQUEUE = ["--conf", "KillWait=15"]
REMEMBER_PID = 'echo $$ >"pid-$SLURM_PROCID"'


def steps(count):
    return {"schedule.length": f"{count}steps", "scale.reference_batch": 8}


@pytest.fixture
def mlp(recipes):
    return recipes["mlp"]


@pytest.fixture
def endless(mlp):
    """The keys of a run that lasts until the test stops it, however fast the machine is."""
    return mlp | steps(10**8) | {"log.every": "1000steps", "schedule.warmup": "10steps"}


def notes():
    return list(Path().glob(".dtrain-job-*"))


def wait_for_both_ranks(cluster, mark):
    """Waits for both ranks to create MARK-$SLURM_PROCID, since one may be ready for a signal before the
    other.
    """
    cluster.until(lambda: all(Path(f"{mark}-{rank}").exists() for rank in (0, 1)))


def cancel(cluster):
    cluster.run("scancel", "--name", "dtrain")
    cluster.drain()


def saved_step():
    with h5py.File(Run("run").latest) as file:
        return int(file.attrs["step"])


def assert_as_unbroken(keys, ranks=2):
    unbroken = train(keys | {"run.stop_after": f"{saved_step()}steps"}, "unbroken", ranks=ranks)
    assert_same_weights(Run("run").weights(), unbroken.weights())


def assert_resumed_once():
    first, second = Run("run").column("start", "step")
    assert first == 0 < second


def test_a_time_limit_brings_one_requeue_each_time_and_the_config_file_no_longer_matters(cluster, mlp):
    keys = mlp | steps(3) | {"optim.lr": 0.02}
    config = Path("my config.ini")
    config.write_text("".join(f"{key} = {value}\n" for key, value in (keys | ONE_STEP_EACH).items()))
    cluster.before_dtrain(
        f'case $launch in 2) echo "optim.lr = 5" >"{config}" ;; 3) rm -f "{config}" ;; esac'
    )
    cluster.submit(*SHORT_LIMIT, arguments=["--config", config, "--run.dir", "run", "--run.threads", 1])
    cluster.drain()
    assert cluster.decisions() == [
        "the time limit is near, and step 1 is saved; requeued",
        "the time limit is near, and step 2 is saved; requeued",
        "the run is finished",
    ]
    assert cluster.outcomes() == [("COMPLETED", 2)]
    assert (Run("run").status(), notes(), config.exists()) == ("finished", [], False)
    assert_same_weights(Run("run").weights(), train(keys, "unbroken", ranks=2).weights())


def test_usr1_to_the_batch_shell_requeues_and_scancel_saves_and_stays_cancelled(cluster, endless):
    cluster.start(*TIME_TO_SAVE)
    cluster.submit(arguments=train_flags(endless))
    cluster.wait_for_training()
    cluster.run("scancel", "--batch", "--signal", "USR1", 1)
    cluster.wait_for_training(launch=2)
    cancel(cluster)
    assert cluster.outcomes() == [("CANCELLED", 1)]
    stopped, cancelled = cluster.decisions()
    assert stopped.startswith("dtrain was asked to stop")
    assert cancelled.startswith("the job was cancelled; not requeued")
    assert (Run("run").status(), notes()) == ("stopped", [])
    assert saved_step() == Run("run").column("end", "step")[-1] > Run("run").column("start", "step")[-1] > 0
    assert_as_unbroken(endless)


def test_term_or_hup_to_all_of_the_jobs_processes_saves(cluster, endless):
    cluster.submit("--no-requeue", arguments=train_flags(endless))
    for job, name in enumerate(["TERM", "HUP"], 1):
        cluster.wait_for_training(launch=job)
        cluster.run("scancel", "--full", "--signal", name, job)
        cluster.until(lambda job=job: len(cluster.decisions()) == job)
        assert cluster.decisions()[-1].startswith("dtrain was asked to stop, and step")
    assert Run("run").column("end", "cause")[:2] == ["signal"] * 2


def test_a_run_whose_folder_is_moved_while_it_trains_ends_and_says_so(cluster, endless):
    cluster.submit(arguments=train_flags(endless | {"checkpoint.every": "200steps"}))
    cluster.until(Run("run").latest.exists)
    Path("run").rename("moved")
    cluster.drain()
    [decision] = cluster.decisions()
    assert decision.startswith(f"the run's folder {Path('run').absolute()} is gone; not requeued")
    assert "another job" not in cluster.log()
    assert (cluster.outcomes(), cluster.jobs()[0]["ExitCode"]) == ([("FAILED", 0)], "2:0")
    assert (Path("run").exists(), Run("moved").latest.exists(), notes()) == (False, True, [])


def test_data_that_is_away_for_one_allocation_and_a_lost_config_do_not_end_the_run(cluster, mlp, vectors):
    shutil.copytree(vectors, "data")
    cluster.before_dtrain("case $launch in 2) mv data away ;; 3) mv away data; rm run/config.ini ;; esac")
    keys = mlp | steps(2) | {"data.train": "data"}
    cluster.submit(*SHORT_LIMIT, "--nodes", 1, arguments=train_flags(keys | ONE_STEP_EACH))
    cluster.drain()
    assert cluster.decisions()[1] == "a rank, a disk or the network failed (retry 1 of 3); requeued"
    assert cluster.decisions()[-1] == "the run is finished"
    assert_same_weights(Run("run").weights(), train(keys, "unbroken").weights())


def test_where_requeue_is_forbidden_the_same_job_is_submitted_again(cluster, mlp):
    cluster.start("--cpus", 2, "--gpus", 2)
    name = "50%"
    cluster.submit(
        *["--no-requeue", "--job-name", name, "--array", 7, "--output", "%A %%.log", *SHORT_LIMIT],
        *["--nodes", 1, "--gpus-per-node", 2, "--cpus-per-gpu", 1, "--exclude", "n1", "--exclusive"],
        *["--account", "lab", "--comment", "two", "--nice=5", "--mem", 1],
        arguments=train_flags(mlp | steps(3) | ONE_STEP_EACH | {"run.device": "cpu"}, folder=""),
    )
    cluster.drain()
    assert [line.split("; ")[-1] for line in cluster.decisions()] == [
        "requeue was refused, so submitted again as job 2",
        "requeue was refused, so submitted again as job 3",
        "the run is finished",
    ]
    assert [path.name for path in Path().glob("*.log")] == ["1 %.log"]
    run = Run("runs/50_-1_7")
    assert (run.status(), run.column("start", "ranks"), notes()) == ("finished", [2, 2, 2], [])
    asked = (
        "JobState ArrayTaskId TimeLimit NumNodes NumCPUs TresPerNode CpusPerTres ExcNodeList OverSubscribe "
        "Account Comment Nice MinMemoryNode Requeue WorkDir"
    )
    first, *later = ({key: job[key] for key in asked.split()} for job in cluster.jobs(name))
    assert later == [first, first]


@pytest.mark.parametrize(("signal_name", "keys"), [("SIGKILL", {}), ("SIGSTOP", {"run.timeout": "10s"})])
def test_a_rank_that_dies_or_freezes_once_is_resumed_from_the_checkpoint(cluster, endless, signal_name, keys):
    cluster.start(*TIME_TO_REQUEUE)
    cluster.before_dtrain(REMEMBER_PID)
    cluster.submit(arguments=train_flags(endless | keys | {"checkpoint.every": "500steps"}))
    cluster.until(Run("run").latest.exists)
    os.kill(int(Path("pid-1").read_text()), signal.Signals[signal_name])
    cluster.wait_for_training(launch=2)
    cancel(cluster)
    assert cluster.decisions()[0].endswith("(retry 1 of 3); restarting with 2 rank(s) on 2 node(s)")
    assert cluster.outcomes() == [("CANCELLED", 0)]
    assert Run("run").column("start", "step")[-1] >= 500
    assert_as_unbroken(endless)


def test_a_rank_that_dies_every_time_is_given_up_on(cluster, mlp):
    cluster.before_dtrain("((SLURM_PROCID == 0)) || kill -KILL $$")
    cluster.submit("--no-requeue", arguments=train_flags(mlp))
    cluster.drain()
    assert cluster.outcomes() == [("FAILED", 0)] * 4
    assert cluster.jobs()[-1]["ExitCode"] == "1:0"
    assert cluster.decisions()[-1].startswith("gave up after 3 retries in a row with no new checkpoint")
    assert not notes()


def test_a_run_that_is_given_up_on_is_not_left_running(cluster, endless):
    cluster.environment["DTRAIN_RETRIES"] = "0"
    cluster.before_dtrain("(until [[ -s run/metrics.jsonl ]]; do sleep 0.1; done; kill -KILL $$) &")
    cluster.submit("--nodes", 1, arguments=train_flags(endless))
    cluster.drain()
    assert cluster.decisions()[-1].startswith("gave up")
    assert Run("run").status() == "failed"


def test_failures_are_capped_even_if_each_brings_a_new_checkpoint(cluster, mlp):
    cluster.before_dtrain(
        """((launch > 1)) || for n in {1..18}; do printf 'step %d\\n' $n $((n + 1)); echo launch 1; done \\
               >>"$DTRAIN_JOB_NOTES"
           kill -KILL $$"""
    )
    cluster.submit("--no-requeue", "--nodes", 1, arguments=train_flags(mlp))
    cluster.drain()
    assert cluster.outcomes() == [("FAILED", 0)] * 2
    assert cluster.decisions()[-1].startswith("gave up after 20 failures in all")


def test_slurms_own_requeue_after_a_node_failure_counts_as_a_retry(cluster, mlp):
    cluster.environment["DTRAIN_RETRIES"] = "0"
    cluster.before_dtrain('trap "" TERM; echo $launch >>launches; sleep 600')
    cluster.submit("--nodes", 1, "--nodelist", "n1", arguments=train_flags(mlp))
    cluster.until(Path("launches").exists)
    cluster.run("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test")
    cluster.run("scontrol", "update", "JobId=1", "ReqNodeList=n2")
    cluster.drain()
    assert cluster.outcomes() == [("FAILED", 1)]
    assert Path("launches").read_text() == "1\n"
    assert "gave up after 0 retries" in cluster.decisions()[-1]


def test_a_job_that_loses_a_node_without_no_kill_and_may_not_be_requeued_is_submitted_again(cluster, mlp):
    cluster.start(*TIME_TO_SAVE)
    cluster.before_dtrain('((launch > 1)) || { touch "stuck-$SLURM_PROCID"; exec sleep 600; }')
    cluster.submit("--no-requeue", "--no-kill=off", arguments=train_flags(mlp | steps(2)))
    wait_for_both_ranks(cluster, "stuck")
    cluster.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    cluster.until(cluster.decisions)
    cluster.run("scontrol", "update", "NodeName=n2", "State=RESUME")
    cluster.drain()
    assert (cluster.outcomes(), Run("run").status()) == ([("NODE_FAIL", 0), ("COMPLETED", 0)], "finished")


@pytest.mark.parametrize(
    ("keys", "code", "expected"),
    [
        ({"optim.lrr": 1}, "2:0", "dtrain refused its arguments, config or data"),
        (
            {"optim.name": "sgd", "optim.lr": 1e30} | steps(1000),
            "1:0",
            "dtrain failed in a way that would come back",
        ),
    ],
)
def test_a_permanent_failure_is_not_requeued(cluster, mlp, keys, code, expected):
    cluster.submit(arguments=train_flags(mlp | keys))
    cluster.drain()
    assert cluster.decisions() == [f"{expected}; not requeued"]
    assert (cluster.outcomes(), cluster.jobs()[0]["ExitCode"], notes()) == ([("FAILED", 0)], code, [])


def test_a_command_that_does_not_train_runs_once(cluster):
    cluster.submit(arguments=["--version"])
    cluster.drain()
    assert cluster.decisions() == ["dtrain ended without training; not requeued"]
    assert (cluster.outcomes(), notes()) == ([("COMPLETED", 0)], [])


def test_a_larger_allocation_starts_no_more_ranks_than_the_run_has_lanes(cluster, mlp):
    cluster.start("--cpus", 2, "--gpus", 2)
    cluster.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    cluster.before_dtrain("((launch + SLURM_PROCID > 1)) || scontrol update NodeName=n2 State=RESUME")
    keys = mlp | ONE_STEP_EACH | {"schedule.length": "2steps", "scale.reference_batch": 12, "batch.lanes": 3}
    cluster.submit(
        *SHORT_LIMIT, "--gpus-per-node", 2, "--exclusive", arguments=train_flags(keys | {"run.device": "cpu"})
    )
    cluster.drain()
    assert "the run has 3 lane(s), so it starts 3 of the 4 ranks" in cluster.log()
    assert (Run("run").column("start", "ranks"), Run("run").status()) == ([2, 3], "finished")


def test_a_run_of_one_lane_leaves_a_second_node_idle(cluster, mlp):
    cluster.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    cluster.before_dtrain("((launch > 1)) || scontrol update NodeName=n2 State=RESUME")
    cluster.submit(*SHORT_LIMIT, arguments=train_flags(mlp | steps(1) | ONE_STEP_EACH))
    cluster.drain()
    assert cluster.jobs()[0]["NumNodes"] == "2"
    assert (Run("run").column("start", "nodes"), Run("run").status()) == ([1, 1], "finished")


def test_the_notes_of_an_old_job_with_the_same_id_are_ignored(cluster, mlp):
    Path(".dtrain-job-1").write_text("launch 1\ndir /nowhere\nlanes 1\nstep 9\ncause finished\n")
    cluster.submit(arguments=train_flags(mlp | steps(2)))
    cluster.drain()
    assert (Run("run").column("start", "ranks"), Run("run").status(), notes()) == ([2], "finished", [])


def test_from_a_folder_that_cannot_be_written_the_notes_go_to_the_home_folder(cluster, mlp):
    home = Path.cwd()
    cluster.environment["HOME"] = str(home)
    cluster.before_dtrain('cp "$DTRAIN_JOB_NOTES" "$DTRAIN_JOB_NOTES.seen"')
    options = ["--chdir", "/proc", "--output", home / "job.log", "--nodes", 1]
    cluster.submit(*options, arguments=train_flags(mlp | steps(2), home / "run"))
    cluster.drain()
    assert (cluster.decisions(), notes()) == (["the run is finished"], [Path(".dtrain-job-1.seen")])


def test_a_job_that_is_killed_at_its_time_limit_goes_on(cluster, mlp):
    cluster.start(*TIME_TO_REQUEUE)
    cluster.before_dtrain('((launch > 1)) || { trap "" TERM; touch "stuck-$SLURM_PROCID"; sleep 600; }')
    cluster.submit("--time", 10, arguments=train_flags(mlp | steps(2)))
    wait_for_both_ranks(cluster, "stuck")
    cluster.run("scontrol", "update", "JobId=1", "EndTime=now+2")
    cluster.drain()
    assert cluster.decisions()[0] == "the job reached its time limit; requeued"
    assert (cluster.outcomes(), Run("run").status()) == ([("COMPLETED", 1)], "finished")


def start_preemptible(cluster, keys, mode, grace, *options):
    lines = [
        "PreemptType=preempt/partition_prio",
        f"PreemptMode={mode}",
        f"PartitionName=low Nodes=n1,n2 GraceTime={grace}",
        "PartitionName=urgent Nodes=n1,n2 PriorityTier=2",
    ]
    cluster.start(*TIME_TO_SAVE, *(word for line in lines for word in ("--conf", line)))
    cluster.submit("--partition", "low", "--exclusive", *options, arguments=train_flags(keys))


def preempt(cluster):
    cluster.run("sbatch", "--partition", "urgent", "--nodes", 2, "--output", "/dev/null", "--wrap", "true")


@pytest.mark.parametrize(
    ("mode", "grace", "options", "outcomes"),
    [
        ("requeue", 0, [], [("CANCELLED", 1)]),
        ("requeue", 200, [], [("CANCELLED", 1)]),
        ("cancel", 0, [], [("CANCELLED", 1)]),
        ("cancel", 0, ["--no-requeue"], [("PREEMPTED", 0), ("CANCELLED", 0)]),
    ],
)
def test_a_preempted_run_saves_and_is_queued_once(cluster, endless, mode, grace, options, outcomes):
    start_preemptible(cluster, endless, mode, grace, *options)
    cluster.wait_for_training()
    preempt(cluster)
    cluster.wait_for_training(launch=2)
    cancel(cluster)
    assert (cluster.outcomes(), len(cluster.decisions())) == (outcomes, 2)
    assert [job["JobState"] for job in cluster.jobs("wrap")] == ["COMPLETED"]
    assert_resumed_once()


def test_scancel_during_the_grace_time_is_not_taken_for_the_preemption(cluster, mlp):
    # The task sleeps for two seconds after the preemption's TERM, because Slurm's times are in whole seconds.
    cluster.before_dtrain(
        """warned=false
           trap "trap '' TERM; sleep 2; warned=true" TERM
           touch "stuck-$SLURM_PROCID"
           until $warned; do sleep 0.1; done
           trap - TERM
           touch "warned-$SLURM_PROCID"
           exec sleep 600"""
    )
    start_preemptible(cluster, mlp, "cancel", 200)
    wait_for_both_ranks(cluster, "stuck")
    preempt(cluster)
    wait_for_both_ranks(cluster, "warned")
    cancel(cluster)
    assert cluster.outcomes() == [("CANCELLED", 0)]
    assert cluster.decisions()[0].startswith("the job was cancelled")
