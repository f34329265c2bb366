"""Whether and where a failed launch is restarted within its allocation, on mocks of Slurm's commands."""

import shutil
import time
from pathlib import Path

import pytest

from mocked_slurm import OLD, TRAIN
from programs import ROOT

FINISH = 'note "cause finished"'
ADVANCE = f'{TRAIN}; note "step $launch"'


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


@pytest.mark.parametrize("numbers", [[1], [40], range(4, 70, 3)])
def test_nodes_that_a_dead_one_holds_up_are_asked_again(slurm, numbers):
    dead = [f"n{number}" for number in numbers]
    done = slurm.job(gpus=[0] * 70, ranks=losing(*dead, begin=f'{TRAIN}; note "lanes 70"'))
    assert f"lost node(s): {' '.join(dead)}\n" in done.stdout
    assert last_decision(done) == "the run is finished"


def test_dead_nodes_are_found_without_a_temporary_folder(slurm):
    slurm.job(gpus=[0] * 3, ranks=losing("n1"), TMPDIR=slurm.work / "gone")
    assert slurm.flags("srun", "--nodelist") == {"--nodelist=n0,n2"}


def test_a_launch_is_left_running_while_slurm_starts_no_step_on_any_node(slurm):
    ranks = f"""{TRAIN}; printf 'n%d\\n' 0 1 2 >"$MOCKS/nodes.dead"
                until grep -qsx n0 "$MOCKS/nodes.asked"; do sleep 0.1; done; sleep 1; {FINISH}"""
    assert slurm.job(gpus=[0] * 3, ranks=ranks).stdout == "slurm/train.sh: the run is finished\n"


def test_a_failed_launch_is_queued_if_slurm_starts_no_step_on_any_node(slurm):
    done = slurm.job(gpus=[0] * 3, ranks=losing("n0", "n1", "n2"))
    assert "lost node" not in done.stdout
    assert "the nodes could not be checked" in last_decision(done)
    assert was_queued(slurm)


@pytest.mark.parametrize(
    ("dead", "variables", "expected"),
    [
        (["n1", "n2", "n3"], {}, "1 of 4 nodes are too few"),
        (["n1"], {"DTRAIN_MIN_NODES": 4}, "3 of 4 nodes are too few"),
        (["n0"], {}, "the nodes could not be checked"),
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


def test_a_job_whose_batch_host_slurm_has_taken_is_queued(slurm):
    take = 'sed -i s/NodeList=n0,/NodeList=/ "$MOCKS/record"'
    done = slurm.job(gpus=[0] * 3, ranks=losing("n0", begin=f"{TRAIN}; {take}"))
    assert "the batch host is lost" in last_decision(done)
    assert was_queued(slurm)


@pytest.mark.parametrize("dead", ["n1", "none"])
@pytest.mark.parametrize(
    ("refusal", "status"),
    [('note "cause input"; exit 2', 2), ('note "cause error"; exit 1', 1), ("exit 2", 2)],
)
def test_a_restart_at_full_size_that_cannot_start_ends_only_in_the_next_allocation(
    slurm, dead, refusal, status
):
    options = {"gpus": [0] * 3, "ranks": losing(dead, then=refusal), "DTRAIN_SPARES": 1}
    assert "restarting with 2 rank(s)" in slurm.job(**options).stdout
    assert was_queued(slurm)
    assert (slurm.later_job(**options).returncode, was_queued(slurm)) == (status, False)


def test_a_run_that_diverges_on_fewer_ranks_ends_once_it_has_at_full_size(slurm):
    options = {"gpus": [0] * 3, "ranks": losing("n1", then='note "step 0" "cause error"; exit 1')}
    assert "the run may need all 3 ranks" in last_decision(slurm.job(**options))
    assert slurm.flags("sbatch", "--nodes") == {"--nodes=3"}
    assert (slurm.later_job(**options).returncode, was_queued(slurm)) == (1, False)


def test_a_run_that_diverges_on_a_spare_ends(slurm):
    ranks = losing("n1", then='note "step 0" "cause error"; exit 1')
    done = slurm.job(gpus=[0] * 3, ranks=ranks, DTRAIN_SPARES=1)
    assert (done.returncode, was_queued(slurm)) == (1, False)


def test_a_launch_that_fails_near_the_time_limit_is_not_restarted(slurm):
    done = slurm.job(record=f"EndTime={int(time.time()) + 60}", gpus=[0] * 3, ranks=losing("n1"))
    assert "the time limit is near; requeue was refused" in last_decision(done)


def retries_of(done):
    return [line.split("(retry ")[1] for line in done.stdout.splitlines() if "(retry " in line]


def test_the_last_retry_of_crashes_on_healthy_nodes_gets_a_new_allocation(slurm):
    assert retries_of(slurm.job(ranks=f"{TRAIN}; exit 139")) == [
        "1 of 3); restarting with 1 rank(s) on 1 node(s)",
        "2 of 3); requeue was refused, so submitted again as job 2",
    ]
    assert retries_of(slurm.later_job(ranks=f"{TRAIN}; exit 139")) == [
        "3 of 3); requeue was refused, so submitted again as job 2"
    ]
    assert last_decision(slurm.later_job(ranks=f"{TRAIN}; exit 139")).startswith("gave up after 3 retries")


def test_nodes_that_answer_are_left_after_two_crashes_even_if_each_launch_saves(slurm):
    done = slurm.job(gpus=[0] * 3, ranks=f"{ADVANCE}; ((launch != 2)) || lose n1; exit 139")
    assert retries_of(done) == [
        "1 of 3); restarting with 3 rank(s) on 3 node(s)",
        "1 of 3); restarting with 2 rank(s) on 2 node(s)",
        "1 of 3); requeue was refused, so submitted again as job 2",
    ]


def test_the_launch_before_the_cap_on_failures_gets_a_new_allocation(slurm):
    earlier = 'for n in {1..18}; do note "step 0" "step $n" "launch 1"; done'
    done = slurm.job(gpus=[0] * 3, ranks=losing("n1", begin=f"{earlier}; {ADVANCE}"))
    assert retries_of(done) == ["1 of 3); requeue was refused, so submitted again as job 2"]


@pytest.mark.parametrize(("stays_up", "warnings"), [(False, 1), (True, 0)])
def test_standbys_that_end_are_started_again_with_one_warning(slurm, stays_up, warnings):
    nodes = Path(shutil.copytree(ROOT / "slurm", "checkout/slurm"), "job/nodes.sh")
    nodes.write_text(nodes.read_text().replace("standby_seconds=60", "standby_seconds=1"))
    # The standby on n2 always ends at once, and the launch lasts until that one has been started four times.
    standby = f"""echo >>"$MOCKS/starts.${{2#*=}}"
                  [[ $2 == *n1 ]] && {str(stays_up).lower()} || exit 1
                  while kill -0 $PPID; do sleep 0.1; done"""
    ranks = f"""for _ in {{1..600}}; do
                    (($(cat "$MOCKS"/starts.n2 | wc -l) < 4)) || break; sleep 0.1
                done; {FINISH}"""
    done = slurm.job(gpus=[0] * 3, ranks=ranks, STANDBY=standby, DTRAIN_ROOT=Path("checkout").absolute())
    assert len(slurm.seen("starts.n2")) >= 4
    assert (len(slurm.seen("starts.n1")) == 1) == stays_up
    assert done.stdout.count("no step dtrain-standby stays up") == warnings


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
