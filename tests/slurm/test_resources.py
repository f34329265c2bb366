"""Each way of asking a real Slurm for GPUs gives one rank for each, and survives a resubmission."""

from collections import Counter
from pathlib import Path

# Each task reports its node, and the GPUs that its step has there.
REPORT = 'echo "$SLURMD_NODENAME ${SLURM_GPUS_ON_NODE:-0}" >>"ranks-$SLURM_JOB_ID"'


def placement(job):
    """Returns the ranks on each node, largest first, and asserts that each node has as many GPUs."""
    reports = Counter(Path(f"ranks-{job}").read_text().splitlines())
    assert all(int(report.split()[1]) == ranks for report, ranks in reports.items()), reports
    return sorted(reports.values(), reverse=True)


def assert_ranks(cluster, cases):
    cluster.instead_of_dtrain(REPORT)
    for options in cases:
        cluster.submit(*options.split(), arguments=[])
    cluster.drain()
    assert cluster.outcomes() == [("COMPLETED", 0)] * len(cases), cluster.log()
    found = {options: placement(job) for job, options in enumerate(cases, 1)}
    # Where a case gives only the total, Slurm chooses how many GPUs each node has.
    assert {
        key: sum(ranks) if isinstance(cases[key], int) else ranks for key, ranks in found.items()
    } == cases


def test_on_shared_nodes_each_gpu_gets_one_rank(cluster):
    cluster.start("--cpus", 4, "--gpus", "a100:4")
    cases = {
        "-N2 --gpus-per-node 2": [2, 2],
        "-N1 --gres gpu:a100:2 --cpus-per-gpu 1": [2],
        "-N2 --gpus 5": 5,
        "-n1 --gpus-per-task 2": [2],
        "-n3 --gpus-per-task a100:2": 6,
        "-N2 --sockets-per-node 1 --gpus-per-socket 2": [2, 2],
        "-n4 --ntasks-per-gpu 2": 2,
        "--ntasks-per-node 3 --gpus-per-task 1 -N2": [3, 3],
        "-N2 --gpus-per-node 4 --gpus-per-task 2 --ntasks-per-node 2": [4, 4],
    }
    assert_ranks(cluster, cases)


def test_on_whole_nodes_only_the_gpus_that_were_asked_for_get_ranks(cluster):
    whole = "PartitionName=whole Nodes=n1,n2 OverSubscribe=EXCLUSIVE"
    cluster.start("--cpus", 4, "--gpus", "4,3", "--conf", whole)
    # A job that is submitted from within another inherits its variables.
    cluster.environment |= {"SLURM_GPUS": "7", "SLURM_GPUS_PER_TASK": "1"}
    cases = {
        "-N2 --gpus-per-node 2 --exclusive": [2, 2],
        "-N2 --gres gpu -p whole": [1, 1],
        "-N1 --gpus 2 --exclusive": [2],
        "-N2 --gpus 3 -p whole": [2, 1],
        "-N2 -n2 --gpus-per-task 2 --exclusive": [2, 2],
        "-N2 --exclusive": [4, 3],
    }
    assert_ranks(cluster, cases)


def test_a_resubmitted_job_has_the_same_record_and_takes_over_the_jobs_that_wait(cluster):
    cluster.start("--cpus", 4, "--gpus", "a100:4")
    cluster.instead_of_dtrain(
        f"""{REPORT}
        ((SLURM_PROCID > 0)) || {{ ((launch == 1)) && note "cause signal" || note "cause finished"; }}"""
    )
    cases = [
        "-N1 --sockets-per-node 1 --gpus-per-socket 2 --gres-flags disable-binding",
        "-n2 --gpus-per-task a100:2 -c2 --exclusive=user --contiguous",
        "-N2 --gpus 4 --ntasks-per-gpu 1 --mincpus 2 --switches 1@5",
    ]
    for number, options in enumerate(cases):
        cluster.submit("--no-requeue", "--hold", "-J", f"case{number}", *options.split(), arguments=[])
    cluster.run("sbatch", "--dependency", "afterok:1", "--wrap", "ls ranks-* >seen")
    cluster.run("scontrol", "release", "1,2,3")
    cluster.drain()
    asked = (
        "NumNodes NumCPUs NumTasks CPUs/Task Socks/Node MinCPUsNode OverSubscribe Contiguous Switches "
        "GresEnforceBind TresPerJob TresPerNode TresPerSocket TresPerTask NtasksPerTRES JobState"
    )
    for number in range(len(cases)):
        first, second = cluster.jobs(f"case{number}")
        assert {key: second.get(key) for key in asked.split()} == {
            key: first.get(key) for key in asked.split()
        }
        assert sum(placement(second["JobId"])) == sum(placement(first["JobId"]))
    assert f"ranks-{cluster.jobs('case0')[1]['JobId']}" in Path("seen").read_text().split()
