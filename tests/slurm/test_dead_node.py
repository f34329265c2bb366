"""A job on a real Slurm carries on without a dead node, and is requeued only where it cannot."""

import contextlib
import shutil
from collections import Counter
from pathlib import Path

import pytest

from programs import ROOT, Run, assert_same_weights, train, train_flags

# These lines stand for dtrain. Each task reports its node and its step's GPUs there, and lasts until the
# launch that $last names.
STAND_IN = """mkdir -p run; touch run/config.ini
              echo "$SLURMD_NODENAME:${SLURM_GPUS_ON_NODE:-0}" >>"ranks-$launch"
              ((SLURM_PROCID == 0)) || { ((launch == last)) || exec sleep 600; exit; }
              until (($(wc -l <"ranks-$launch") == SLURM_NTASKS)); do sleep 0.1; done
              note "dir $PWD/run" "step $launch" "step $((launch + 1))"
              ((launch == last)) || exec sleep 600
              note "cause finished" """


def start_stand_in(cluster, *options, last):
    cluster.instead_of_dtrain(f"last={last}\n{STAND_IN}")
    cluster.submit(*options, arguments=[])
    cluster.wait_for_training()


def reports(launch):
    return Counter(Path(f"ranks-{launch}").read_text().split())


def nodes_of(launch):
    return sorted(report.split(":")[0] for report in reports(launch))


def lose(cluster, node):
    cluster.kill_node(node)
    cluster.set_down(node)


def wait_for_standbys(cluster, nodes):
    """Waits until the standby on each node is ready for a signal, by which time it has opened its pipe."""

    def is_ready(node):
        tasks = (Path(f"/proc/{pid}") for pid in cluster.processes_on(node))
        with contextlib.suppress(OSError):
            return any(
                b"standby.sh" in (at / "cmdline").read_bytes() and (at / "fd/10").exists() for at in tasks
            )

    cluster.until(lambda: all(is_ready(node) for node in nodes))


def kill_ranks(cluster):
    """Ends the ranks that can be reached, as dtrain's watchdog would."""
    steps = cluster.run("squeue", "--steps", "--noheader", "--format", "%j %i").stdout.splitlines()
    [step] = [line.split()[1] for line in steps if line.startswith("wrapper.sh")]
    cluster.run("scancel", "--signal", "KILL", step)


@pytest.fixture
def keys(recipes):
    return recipes["mlp"] | {
        "schedule.length": "600steps",
        "checkpoint.every": "10steps",
        "run.reproducible": "true",
        "run.timeout": "15s",
    }


def assert_as_unbroken(keys, lanes, reference_batch):
    """Compares the run with one on a single rank. `reference_batch` is one node's batch."""
    unbroken = train(keys | {"batch.lanes": lanes, "scale.reference_batch": reference_batch}, "unbroken")
    assert_same_weights(Run("run").weights(), unbroken.weights())


@pytest.mark.parametrize("silently", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_run_that_loses_a_node_ends_in_the_same_allocation_with_the_same_bits(cluster, keys, silently):
    cluster.start("--nodes", 3)
    # The node's rank halts at the first checkpoint, so that the run cannot finish before the node dies.
    cluster.before_dtrain(
        """[[ $SLURMD_NODENAME != n2 ]] ||
           (until [[ -e run/checkpoints/latest.h5 ]]; do sleep 0.01; done; kill -STOP $$; touch halted) &"""
    )
    cluster.submit("--nodes", 3, arguments=["--nodes", 3, *train_flags(keys)])
    cluster.until(Path("halted").exists)
    cluster.kill_node("n2", silently)
    cluster.wait_for_training(launch=2)
    cluster.set_down("n2")
    cluster.drain()
    lost, restart, end = cluster.decisions()
    assert (lost, end) == ("lost node(s): n2", "the run is finished")
    assert restart.endswith("(retry 1 of 3); restarting with 2 rank(s) on 2 node(s)")
    assert cluster.outcomes() == [("COMPLETED", 0)]
    assert (Run("run").column("start", "nodes"), Run("run").column("start", "lanes")) == ([3, 2], [3, 3])
    assert Run("run").column("start", "step")[1] >= 10
    assert_as_unbroken(keys, lanes=3, reference_batch=4)


@pytest.mark.parametrize("moment", ["start-up", pytest.param("training", marks=pytest.mark.long)])
def test_a_death_before_the_first_checkpoint_leaves_the_lanes_as_they_were(cluster, keys, moment):
    keys |= {"batch.accumulate": 2, "checkpoint.every": "1000steps", "run.timeout": "10min"}
    keys |= {"schedule.length": "30steps" if moment == "start-up" else "1500steps"}
    cluster.start("--nodes", 3)
    wait = "true" if moment == "start-up" else "[[ -s run/metrics.jsonl ]]"
    cluster.before_dtrain(
        f"""[[ $SLURMD_NODENAME != n3 ]] ||
            (until {wait}; do sleep 0.01; done; kill -STOP $$; touch halted) &"""
    )
    cluster.submit("--nodes", 3, arguments=["--nodes=3", *train_flags(keys)])
    cluster.until(Path("halted").exists)
    lose(cluster, "n3")
    cluster.drain()
    assert cluster.outcomes() == [("COMPLETED", 0)]
    assert Run("run").events("start")[-1].items() >= {"step": 0, "ranks": 2, "lanes": 6}.items()
    assert_as_unbroken(keys, lanes=6, reference_batch=8)


def test_deaths_use_up_the_spare_then_shrink_the_job_and_then_requeue_it_at_full_size(cluster):
    cluster.environment["DTRAIN_SPARES"] = "1"
    cluster.start("--nodes", 7, "--cpus", 2, "--gpus", 2)
    start_stand_in(cluster, "--nodes", 4, "--gpus-per-node", 2, last=4)
    for launch, node in enumerate(["n2", "n3", "n4"], 1):
        cluster.wait_for_training(launch)
        lose(cluster, node)
    cluster.drain()
    assert [nodes_of(launch) for launch in (1, 2, 3)] == [
        ["n1", "n2", "n3"],
        ["n1", "n3", "n4"],
        ["n1", "n4"],
    ]
    assert (reports(3), list(reports(4).values())) == ({"n1:2": 2, "n4:2": 2}, [2, 2, 2])
    assert any(line.endswith("too few (DTRAIN_MIN_NODES); requeued") for line in cluster.decisions())
    assert (cluster.outcomes(), cluster.jobs()[0]["NumNodes"]) == ([("COMPLETED", 1)], "4")


@pytest.mark.long
@pytest.mark.parametrize("is_set_down", [False, True])
@pytest.mark.parametrize(
    "options", ["--gres gpu:2", "--gpus 7", "--ntasks-per-node 2 --gpus-per-task 1", "--ntasks 8"]
)
def test_the_ranks_get_the_gpus_and_cores_that_the_broken_launch_had(cluster, options, is_set_down):
    cluster.start("--nodes", 3, "--cpus", 3, "--gpus", "3,2")
    start_stand_in(cluster, "--nodes", 3, *options.split(), last=2)
    survivors = {report: count for report, count in reports(1).items() if not report.startswith("n2")}
    cluster.kill_node("n2")
    if is_set_down:
        cluster.set_down("n2")
    else:
        kill_ranks(cluster)
    cluster.until(lambda: "the run is finished" in cluster.decisions())
    # Without the script's own check, srun would wait until Slurm set the node down.
    assert is_set_down or "Node failure" not in cluster.log()
    cluster.set_down("n2")
    assert (reports(2), nodes_of(2)) == (survivors, ["n1", "n3"])


def test_a_job_whose_batch_host_is_set_down_is_requeued(cluster):
    cluster.start("--nodes", 3)
    start_stand_in(cluster, "--nodes", 2, last=2)
    wait_for_standbys(cluster, ["n2"])
    cluster.set_down("n1")
    cluster.drain()
    assert (cluster.outcomes(), nodes_of(2)) == ([("COMPLETED", 1)], ["n2", "n3"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "outcome", "expected_text"),
    [([], ("COMPLETED", 1), "failed; requeued"), (["--no-requeue"], ("CANCELLED", 0), "requeue was refused")],
)
def test_a_job_whose_batch_host_dies_does_not_hold_its_other_nodes(cluster, options, outcome, expected_text):
    cluster.start("--nodes", 4)
    start_stand_in(cluster, "--nodes", 3, *options, last=2)
    wait_for_standbys(cluster, ["n2", "n3"])
    lose(cluster, "n1")
    cluster.drain()
    assert cluster.outcomes() == [outcome]
    assert expected_text in cluster.decisions()[0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("scancel 1", "the job was cancelled; not requeued"),
        ("scancel --batch --signal USR1 1", "(retry 1 of 3); requeued"),
        ("scontrol update JobId=1 EndTime=now+1", "the job reached its time limit; requeued"),
    ],
)
def test_a_job_that_is_stopped_while_it_checks_its_nodes_starts_no_ranks(cluster, command, expected_text):
    shutil.copytree(ROOT / "slurm", "checkout/slurm")
    # This step of the restart lasts until the job script gives it up.
    Path("checkout/slurm/job/end_ranks.sh").write_text("#!/bin/sh\ntouch checking\nsleep 600\n")
    cluster.instead_of_dtrain(f"last=2\n{STAND_IN}")
    cluster.start("--nodes", 3)
    cluster.run("sbatch", "--nodes", 3, "--time", 10, "--output", "job.log", "checkout/slurm/train.sh")
    cluster.wait_for_training()
    kill_ranks(cluster)
    cluster.until(Path("checking").exists)
    cluster.run(*command.split())
    cluster.until(cluster.decisions)
    assert expected_text in cluster.decisions()[0]
    assert not Path("ranks-2").exists()


@pytest.mark.long
def test_a_node_that_is_dead_before_the_first_launch_is_left_out(cluster):
    cluster.start("--nodes", 3, "--conf", "MessageTimeout=10")
    cluster.kill_node("n3", silently=True)
    cluster.instead_of_dtrain(f"last=2\n{STAND_IN}")
    cluster.submit("--nodes", 3, arguments=[])
    cluster.until(lambda: "the run is finished" in cluster.decisions())
    cluster.set_down("n3")
    cluster.drain()
    assert (cluster.outcomes(), nodes_of(2)) == ([("COMPLETED", 0)], ["n1", "n2"])


@pytest.mark.long
def test_a_copy_of_the_script_without_no_kill_is_requeued_by_slurm(cluster):
    Path("mine.sh").write_text((ROOT / "slurm/train.sh").read_text().replace("#SBATCH --no-kill\n", ""))
    cluster.environment["DTRAIN_ROOT"] = str(ROOT)
    cluster.instead_of_dtrain(f"last=2\n{STAND_IN}")
    cluster.start("--nodes", 3)
    cluster.run("sbatch", "--nodes", 2, "--output", "job.log", "mine.sh")
    cluster.wait_for_training()
    lose(cluster, "n2")
    cluster.drain()
    assert (cluster.outcomes(), nodes_of(2)) == ([("COMPLETED", 1)], ["n1", "n3"])


@pytest.mark.long
def test_a_resubmitted_job_is_whole_again_and_also_carries_on(cluster):
    cluster.environment["DTRAIN_MIN_NODES"] = "2"
    cluster.start("--nodes", 5)
    start_stand_in(cluster, "--nodes", 3, "--no-requeue", last=4)
    for launch in (1, 2, 3):
        cluster.wait_for_training(launch)
        lose(cluster, nodes_of(launch)[-1])
    cluster.drain()
    assert [len(nodes_of(launch)) for launch in (1, 2, 3, 4)] == [3, 2, 3, 2]
    assert cluster.outcomes() == [("FAILED", 0), ("COMPLETED", 0)]
