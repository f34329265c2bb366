"""Runs slurm/sweep.sh on a real Slurm with two nodes."""

import shutil
from pathlib import Path

import pytest

from programs import ROOT, Run, execute, flags

SWEEP = ROOT / "slurm/sweep.sh"
ONE_NODE = ["--nodes", 1, "--output", "%A_%a.log"]


def statuses(parent):
    return {folder.name: Run(folder).status() for folder in Path(parent).iterdir()}


def test_each_member_has_its_value_and_its_folder_and_is_requeued_alone(cluster, recipes):
    keys = recipes["mlp"] | {"schedule.length": "2steps", "run.time_margin": "2min", "optim.lr": 9}
    cluster.run(SWEEP, "optim.lr", "0.01", "3e-2", *ONE_NODE, "--time", 1, "--", *flags(keys))
    cluster.drain()
    assert statuses("runs/dtrain-1") == {"optim.lr=0.01": "finished", "optim.lr=3e-2": "finished"}
    for value in ["0.01", "3e-2"]:
        run = Run(f"runs/dtrain-1/optim.lr={value}")
        assert run.column("start", "step") == [0, 1]
        assert run.column("start", "peak_lr") == pytest.approx([float(value)] * 2)
    assert cluster.outcomes() == [("COMPLETED", 1)] * 2


@pytest.mark.parametrize("where", ["flag", "config"])
def test_values_stay_text_and_members_do_not_share_a_given_run_dir(cluster, recipes, vectors, where):
    folders = {"a, b/ü": "data.train=a,%20b%2F%C3%BC", "-1 $x *": "data.train=-1%20%24x%20%2A"}
    for value in folders:
        shutil.copytree(vectors, value)
    Path("my.ini").write_text('[ Run ]\ndir = "from #config" ; why\n')
    keys = recipes["mlp"] | {"config": "my.ini", "schedule.length": "1step"}
    given = ["--run.dir=from #flag"] if where == "flag" else []
    cluster.run(
        SWEEP, "data.train", *folders, *ONE_NODE, "--export", "PATH,SLURM_CONF", "--", *given, *flags(keys)
    )
    cluster.drain()
    assert statuses(f"from #{where}") == dict.fromkeys(folders.values(), "finished")
    for value, folder in folders.items():
        assert value in Path(f"from #{where}", folder, "config.ini").read_text()


def test_members_get_one_node_each_and_none_starts_with_a_config_that_has_changed(cluster):
    Path("my.ini").write_text("optim.lr = 1\n")
    cluster.instead_of_dtrain('echo "$SLURM_JOB_NUM_NODES $*" >>launches; echo "optim.lr = 2" >my.ini')
    cluster.run(SWEEP, "run.seed", 5, 6, "--array", "0-1%1", "--output", "%a.log", "--", "--config", "my.ini")
    cluster.drain()
    assert Path("launches").read_text() == "1 --config my.ini --run.seed=5\n"
    assert cluster.decisions()[-1].startswith("my.ini has changed since the sweep was submitted")


def test_under_sbatch_the_script_says_to_run_it_directly(cluster):
    assert "directly-without-sbatch" in cluster.run("sbatch", SWEEP, "optim.lr", 1, status=255).stderr
    assert cluster.is_idle()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ([], "Give a key without dashes"),
        (["--optim.lr", 1], "'--optim.lr' is not a key"),
        (["optim.lr", "--nodes", 1], "give the values of optim.lr"),
        (["optim.lr", 1, 2, 1], "'1' is given twice"),
        (["run.dir", "a", "b"], "run.dir cannot be swept"),
        (["optim.lr", 1, "--nodes", "1-2"], "give --nodes one number"),
        (["optim.lr", 1, "--config", "my.ini"], "--config is a flag of dtrain's"),
    ],
)
def test_a_wrong_command_line_is_refused_with_the_remedy(arguments, expected_text):
    assert expected_text in execute(SWEEP, *arguments, status=2).stderr


def test_help_shows_the_command_line():
    assert "KEY VALUE... [SBATCH_FLAG...] [-- DTRAIN_FLAG...]" in execute(SWEEP, "--help").stdout
