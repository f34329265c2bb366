"""Whether and where a failed launch is restarted within its allocation, on mocks of Slurm's commands."""

import time

import pytest

from mocked_slurm import OLD, TRAIN

FINISH = 'note "cause finished"'


def losing(*nodes, then=FINISH, begin=TRAIN):
    return f"if ((launch == 1)); then {begin}; lose {' '.join(nodes)}; fi; {then}"


def last_decision(done):
    return done.stdout.splitlines()[-1].removeprefix("slurm/train.sh: ")


def was_queued(slurm):
    return slurm.seen("sbatch.arguments") is not None


@pytest.mark.parametrize(
    ("record", "gpus", "variables", "expected"),
    [
        (OLD, [0] * 3, {}, "--ntasks=2 --nodelist=n0,n2"),
        (OLD, [0] * 4, {"DTRAIN_SPARES": 2}, "--ntasks=2 --nodelist=n0,n2"),
        ("TresPerNode=gres/gpu:2", [4] * 3, {}, "--ntasks=4 --nodelist=n0,n2"),
        # The run has 8 lanes, so the allocation's third node was idle.
        ("TresPerNode=gres/gpu:4", [4] * 4, {}, "--ntasks=8 --nodelist=n0,n2"),
        ("TresPerJob=gres/gpu:6", [2, 1, 3], {}, "--ntasks=5 --nodelist=n0,n0,n2,n2,n2"),
        (
            "NumTasks=5",
            [0] * 3,
            {"SLURM_NTASKS": 5, "SLURM_TASKS_PER_NODE": "2(x2),1"},
            "--ntasks=3 --nodelist=n0,n0,n2",
        ),
    ],
)
def test_each_node_that_is_left_keeps_its_share_of_the_ranks(slurm, record, gpus, variables, expected):
    done = slurm.job(record=record, gpus=gpus, ranks=losing("n1"), **variables)
    assert slurm.flags("srun", "--ntasks=", "--nodelist") == set(expected.split())
    assert (last_decision(done), was_queued(slurm)) == ("the run is finished", False)


def test_nodes_that_a_dead_one_holds_up_are_asked_again(slurm):
    done = slurm.job(gpus=[0] * 70, ranks=losing("n40"))
    assert "lost node(s): n40\n" in done.stdout


@pytest.mark.parametrize(
    ("dead", "variables", "expected"),
    [
        (["n1", "n2", "n3"], {}, "1 of 4 nodes are too few"),
        (["n1"], {"DTRAIN_MIN_NODES": 4}, "3 of 4 nodes are too few"),
        (["n0"], {}, "the batch host is lost"),
    ],
)
def test_a_job_that_cannot_carry_on_is_submitted_again_at_its_full_size(slurm, dead, variables, expected):
    done = slurm.job(gpus=[0] * 4, ranks=losing(*dead), **variables)
    assert expected in last_decision(done)
    assert slurm.flags("sbatch", "--nodes") == {"--nodes=4"}


@pytest.mark.parametrize(
    ("arguments", "begin"),
    [
        ([], rf"{TRAIN}; printf '[model]\nsync_norm = true\n' >run/config.ini"),
        (["--model.sync_norm"], "true"),
    ],
)
def test_synchronised_batch_norm_carries_on_only_with_a_spare(slurm, arguments, begin):
    done = slurm.job(*arguments, gpus=[0] * 3, ranks=losing("n1", begin=begin))
    assert "model.sync_norm needs all 3 ranks" in last_decision(done)
    assert was_queued(slurm)
    done = slurm.job(*arguments, gpus=[0] * 3, ranks=losing("n1", begin=begin), DTRAIN_SPARES=1)
    assert (last_decision(done), was_queued(slurm)) == ("the run is finished", False)


@pytest.mark.parametrize("cause", ["input", "error"])
def test_a_run_that_does_not_fit_on_fewer_ranks_is_queued_and_not_ended(slurm, cause):
    done = slurm.job(gpus=[0] * 3, ranks=losing("n1", then=f'note "cause {cause}"; exit 1'))
    assert "retry 2 of 3" in last_decision(done)
    assert was_queued(slurm)


def test_a_run_that_diverges_on_fewer_ranks_ends(slurm):
    done = slurm.job(gpus=[0] * 3, ranks=losing("n1", then='note "step 0" "cause error"; exit 1'))
    assert (done.returncode, was_queued(slurm)) == (1, False)


def test_a_launch_that_fails_near_the_time_limit_is_not_restarted(slurm):
    done = slurm.job(record=f"EndTime={int(time.time()) + 60}", gpus=[0] * 3, ranks=losing("n1"))
    assert "the time limit is near; requeue was refused" in last_decision(done)


def test_crashes_on_healthy_nodes_are_restarted_in_place_until_the_last_retry(slurm):
    done = slurm.job(ranks=f"{TRAIN}; exit 139")
    assert [line.split("(retry ")[1] for line in done.stdout.splitlines()] == [
        "1 of 3); restarting with 1 rank(s) on 1 node(s)",
        "2 of 3); restarting with 1 rank(s) on 1 node(s)",
        "3 of 3); requeue was refused, so submitted again as job 2",
    ]
    assert last_decision(slurm.later_job(ranks=f"{TRAIN}; exit 139")).startswith("gave up after 3 retries")


def test_a_sweeps_member_restarts_in_its_own_folder(slurm):
    sweep = ["--sweep", slurm.work, "none", "optim.lr", 1, "--"]
    slurm.job(*sweep, gpus=[0] * 2, ranks=losing("n1"), SLURM_ARRAY_TASK_ID=0)
    assert slurm.dtrain_arguments() == ["--run.dir", str(slurm.work / "run")]
    assert "DTRAIN_RUN_MEMBER" not in {line.split("=")[0] for line in slurm.seen("srun.environment")}


@pytest.mark.parametrize("variable", ["DTRAIN_SPARES", "DTRAIN_MIN_NODES"])
def test_a_setting_that_is_no_number_is_refused(slurm, variable):
    done = slurm.job(**{variable: "one"})
    assert (done.returncode, slurm.seen("srun.arguments")) == (2, None)
    assert f"{variable} is 'one'" in done.stderr


def test_a_job_with_no_node_to_spare_trains_and_warns(slurm):
    done = slurm.job(DTRAIN_SPARES=1)
    assert "Add the spares to sbatch's --nodes" in done.stdout
    assert slurm.flags("srun", "--ntasks=") == {"--ntasks=1"}
