"""Runs slurm/acceptance.sh on a real Slurm with two nodes."""

import re
from pathlib import Path

import pytest

from gpu_check_results import (
    LONG_BUDGET,
    ONE_OF_EACH_KIND,
    assert_passed_on_cpus_alone,
    fake_nvidia_smi,
    read_results,
    script,
)
from programs import DTRAIN, ROOT

SUBMIT = ["sbatch", "--output", "job.log"]
SCRIPT = ROOT / "slurm/acceptance.sh"


@pytest.mark.long
def test_without_gpus_the_checks_run_on_both_nodes_and_the_gpu_ones_are_marked_not_run(cluster):
    cluster.environment |= fake_nvidia_smi()
    cluster.run(*SUBMIT, SCRIPT, "--quick", *LONG_BUDGET, "--only", *ONE_OF_EACH_KIND)
    cluster.drain()
    assert cluster.jobs("dtrain-acceptance")[0]["JobState"] == "COMPLETED", cluster.log()
    assert_passed_on_cpus_alone("acceptance-1.json", nodes=2, left_out_by="--only")
    assert sorted(path.name for path in Path().iterdir()) == ["acceptance-1.json", "job.log", "scripts"]


def test_a_job_with_gpus_that_cannot_be_used_fails(cluster):
    cluster.environment |= fake_nvidia_smi()
    cluster.start("--gpus", 1)
    # Hide any real GPUs, so that dtrain cannot use one in place of the cluster's fake ones.
    cluster.environment["DTRAIN"] = script("dtrain", f'CUDA_VISIBLE_DEVICES= exec "{DTRAIN}" "$@"')
    cluster.run(*SUBMIT, "--wait", "--gpus-per-node", 1, SCRIPT, "--only", "device", status=1)
    assert "was given GPUs" in read_results("acceptance-1.json")[1]["device"]["reason"]


@pytest.mark.parametrize(("options", "limit"), [([], 3600), (["--time", 30], 1800)])
def test_the_budget_follows_the_jobs_time_limit(cluster, options, limit):
    cluster.environment["DTRAIN_PYTHON"] = script("python", 'echo "$@"')
    cluster.run(*SUBMIT, *options, SCRIPT)
    cluster.drain()
    assert limit / 2 < int(re.search(r"--budget=(\d+)", cluster.log())[1]) <= limit - 40


def test_a_job_of_one_rank_is_refused(cluster):
    cluster.run(*SUBMIT, "--wait", "--nodes", 1, SCRIPT, status=2)
    assert "Ask for more nodes" in cluster.log()
