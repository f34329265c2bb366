"""How a job starts, on a real Slurm with two nodes."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from programs import DTRAIN, ROOT, Run, dtrain, error_of, execute, shard, train_flags
from shard_files import same_files

CLUSTER = ROOT / "slurm/local-cluster.sh"
SCRIPT = ROOT / "slurm/train.sh"
SHORT_RUN = ["--run.stop_after", "5steps"]

pytestmark = pytest.mark.usefixtures("_slurm")


def in_cluster(*command, status=0):
    return execute(CLUSTER, *command, status=status)


@pytest.fixture(scope="session")
def plugin():
    """The plug-in of srun's that this build's MPI needs."""
    return "pmi2" if "MPICH" in dtrain("--version").stdout else "pmix"


def submit(*options, arguments, cluster=()):
    in_cluster(*cluster, "sbatch", "--output", "job.log", *options, SCRIPT, *arguments)
    log = Path("job.log").read_text()
    assert "retry" not in log, log
    return log


def test_the_barrier_in_mpi_init_waits_for_the_other_node():
    script = """
import ctypes, os, pathlib, time
pmix = ctypes.CDLL("libpmix.so.2")
assert pmix.PMIx_Init(None, None, ctypes.c_size_t(0)) == 0
if os.environ["SLURM_PROCID"] == "0":
    time.sleep(1)
    pathlib.Path("arrived").touch()
assert pmix.PMIx_Fence(None, ctypes.c_size_t(0), None, ctypes.c_size_t(0)) == 0
print(os.path.exists("arrived"), flush=True)
pmix.PMIx_Finalize(None, ctypes.c_size_t(0))
"""
    assert in_cluster("srun", "-N2", "--mpi=pmix", sys.executable, "-c", script).stdout.split() == [
        "True",
        "True",
    ]


@pytest.mark.parametrize("how", ["sbatch", "srun"])
def test_two_nodes_have_twice_the_scale_factor_and_half_the_steps_of_one_rank(how):
    dtrain(*SHORT_RUN, "--run.dir", "one")
    one = Run("one").events("start")[0]
    if how == "sbatch":
        log = submit(arguments=SHORT_RUN)
        run = Run("runs/dtrain-1")
    else:
        log = in_cluster("srun", "-N2", DTRAIN, "--nodes", 2, *SHORT_RUN, "--run.dir", "two").stdout
        run = Run("two")
    assert "2 nodes, 2 ranks" in log
    two = run.events("start")[0]
    assert (two["nodes"], two["scale"]) == (2, 2 * one["scale"])
    assert abs(two["steps_per_epoch"] - one["steps_per_epoch"] / 2) <= len(two["bucket_edges"])
    assert (run.column("step", "step"), run.status()) == ([5], "stopped")
    assert ("stopped at run.stop_after; not requeued" in log) == (how == "sbatch")


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        (["srun", "-N2", DTRAIN, "--nodes", 3], "`srun --nodes 3`"),
        (["srun", "-N2", "--mpi=none", "--kill-on-bad-exit=0", DTRAIN], "`srun --mpi={plugin}`"),
    ],
)
def test_a_wrong_launch_is_refused_with_the_remedy(command, expected_text, plugin):
    assert expected_text.format(plugin=plugin) in error_of(in_cluster(*command, status=2))
    assert not list(Path().iterdir())


@pytest.mark.quick
def test_without_a_reference_batch_the_scale_factor_is_the_node_count_and_a_warning_says_so(recipes):
    submit("--ntasks-per-node", 2, arguments=train_flags(recipes["mlp"]), cluster=["--cpus", 2])
    run = Run("run")
    assert run.events("start")[0].items() >= {"nodes": 2, "ranks": 4, "scale": 2}.items()
    assert "assumed_reference" in run.column("warning", "kind")


@pytest.mark.parametrize(
    ("options", "ranks"),
    [(["--gpus-per-node", 1, "--nodes", 2, "--exclusive"], 2), (["--gpus", 3, "--nodes", 2], 3)],
)
def test_the_script_trains_with_one_rank_for_each_gpu(recipes, options, ranks):
    log = submit(
        *options,
        arguments=train_flags(recipes["mlp"] | {"run.device": "cpu"}),
        cluster=["--gpus", 2, "--cpus", 2],
    )
    assert f"2 nodes, {ranks} ranks" in log
    assert Run("run").status() == "finished"


def test_the_script_reads_site_settings_and_gives_array_tasks_their_own_folders():
    shutil.copytree(SCRIPT.parent, "checkout/slurm")
    Path("checkout/slurm/site.sh").write_text(f"DTRAIN='{DTRAIN}'$NOT_SET\n")
    in_cluster(
        "sbatch",
        "--array",
        "4-5",
        "--nodes",
        1,
        "--job-name",
        "my job",
        "checkout/slurm/train.sh",
        *SHORT_RUN,
    )
    assert {folder.name: Run(folder).status() for folder in Path("runs").iterdir()} == {
        "my_job-1_4": "stopped",
        "my_job-1_5": "stopped",
    }


def test_doctor_sees_both_nodes_and_plan_predicts_their_run(recipes):
    keys = train_flags(recipes["transformer"])
    planned = json.loads(dtrain("plan", *keys, "--nodes", 2, "--rates", "--json").stdout)
    found = json.loads(in_cluster("srun", "-N2", DTRAIN, "doctor", *keys, "--nodes", 2, "--json").stdout)
    assert (found["nodes"], found["folder"]["writable"]) == (2, True)
    assert len({rank["host"] for rank in found["by_rank"]}) == 2
    in_cluster("srun", "-N2", DTRAIN, *keys)
    assert planned["rates"] == Run("run").column("step", "lr")


def test_doctor_finds_a_folder_that_the_nodes_do_not_share():
    own_folder = 'mkdir "$SLURM_NODEID" && cd "$SLURM_NODEID" && exec "$0" doctor --run.dir run'
    done = in_cluster("srun", "-N2", "--kill-on-bad-exit=0", "sh", "-c", own_folder, DTRAIN, status=2)
    assert "a file system that all nodes share" in error_of(done)


def test_a_job_array_writes_the_same_shards_as_one_process():
    Path("a b.txt").write_text("".join(f"{i} x\n" for i in range(40_000)))
    arguments = ["text", "a b.txt", "a b.txt", "--tokens", "char"]
    in_cluster(
        "sbatch",
        "--array",
        "0-2",
        "--output",
        "%a.log",
        ROOT / "slurm/shard.sh",
        *arguments,
        "--out",
        "parts",
    )
    logs = [Path(f"{member}.log").read_text() for member in range(3)]
    assert sorted("Wrote 40,000 samples" in log for log in logs) == [False, False, True], logs
    shard(*arguments, "--out", "whole")
    assert same_files("whole", "parts")
