"""Runs slurm/train.sh on mocks of Slurm's commands, for other versions and sites, and for accidents.

The records and variables of newer versions follow Slurm's source: scontrol/info_job.c and common/env.c.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mocked_slurm import NEW, OLD, SAVE, TRAIN
from programs import ROOT


@pytest.mark.parametrize(
    ("record", "variables", "expected"),
    [
        ("TresPerTask=gres:gpu:1", {"SLURM_GPUS_PER_TASK": 1}, "--gpus-per-task=1"),
        (
            "TresPerTask=cpu=4,gres/gpu:h100=2",
            {"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu:h100=2", "SLURM_CPUS_PER_TASK": 4},
            "--gpus-per-task=h100:2 --cpus-per-task=4",
        ),
        ("TresPerTask=cpu=4,gres/gpu=1,license/x=1", {}, "--tres-per-task=cpu=4,gres/gpu=1,license/x=1"),
        ("TresPerJob=gres/gpu:h100:3", {}, "--gpus=h100:3"),
        ("TresPerNode=gres/gpu:2,gres/nvme:1", {"SLURM_GPUS_PER_NODE": 2}, "--gpus-per-node=2 --gres=nvme:1"),
        ("TresPerNode=gres/gpu,gres/gpumem:10G", {}, "--gres=gpu:1,gpumem:10G"),
        ("TresPerSocket=gres/gpu:2 Socks/Node=1", {}, "--gpus-per-socket=2 --sockets-per-node=1"),
    ],
)
def test_a_resubmitted_job_asks_for_the_same_gpus(slurm, record, variables, expected):
    slurm.job(record=f"{NEW}\nNumTasks=2\n{record}", gpus=[4], **variables)
    assert slurm.flags("sbatch", "gpu", "gres", "cpus-per", "socket") == set(expected.split())


def test_a_resubmitted_job_does_not_contradict_the_sbatch_lines_of_its_script(slurm):
    script = Path("mine.sh").absolute()
    script.write_text((ROOT / "slurm/train.sh").read_text() + "#SBATCH --tres-per-task=gres/gpu=1\n")
    slurm.job(record=f"{NEW}\nNumTasks=2\nTresPerTask=gres/gpu=1", gpus=[2], script=script)
    assert slurm.flags("sbatch", "gpu") == {"--tres-per-task=gres/gpu=1"}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (OLD, ""),
        ("OverSubscribe=NO", "--exclusive"),
        ("OverSubscribe=MCS", "--exclusive=mcs"),
        (NEW, ""),
        ("OverSubscribe=NO Exclusive=NODE", "--exclusive"),
        ("OverSubscribe=NO Exclusive=USER", "--exclusive=user"),
        ("OverSubscribe=YES Exclusive=NO", "--oversubscribe"),
    ],
)
def test_a_resubmitted_job_shares_its_nodes_as_the_first_did(slurm, record, expected):
    slurm.job(record=record)
    assert slurm.flags("sbatch", "--exclusive", "--oversubscribe") == set(expected.split())


@pytest.mark.parametrize(
    ("record", "gpus", "expected"),
    [
        ("TresPerNode=gres/gpu:2", [4, 4], "--ntasks=4 --cpus-per-task=8"),
        ("NumTasks=2\nTresPerTask=gres/gpu=2", [2, 2], "--ntasks=4 --cpus-per-task=8 --gpus-per-node=2"),
        ("TresPerJob=gres/gpu:h100:2", [4], "--ntasks=2 --cpus-per-task=8 --gpus-per-node=h100:2"),
        (
            "TresPerJob=gres/gpu:6\nTresPerNode=gres/nvme:1",
            [2, 3, 1],
            "--ntasks=6 --cpus-per-task=5 --gpus-per-task=1 --gres=nvme:1 --nodelist=n0,n0,n1,n1,n1,n2",
        ),
    ],
)
def test_each_gpu_gets_a_rank_that_is_not_bound_to_it(slurm, record, gpus, expected):
    inherited = {
        "SLURM_TRES_PER_TASK": "gres/gpu=2",
        "SLURM_TRES_BIND": "gres/gpu:per_task:2",
        "SLURM_GPUS": 6,
    }
    slurm.job(record=f"{NEW}\n{record}", gpus=gpus, **inherited)
    flags = slurm.flags("srun", "--gpu", "--gres", "--ntasks=", "--cpus", "--nodelist")
    assert flags == {"--gpu-bind=none", *expected.split()}
    assert not inherited.keys() & {line.split("=")[0] for line in slurm.seen("srun.environment")}


@pytest.mark.parametrize(
    ("libraries", "variables", "expected"),
    [
        ("libmpi.so.40 libopen-pal.so.80", {"DEFAULT_MPI": "cray_shasta"}, "pmix"),
        ("libmpi.so.40", {"DEFAULT_MPI": "pmix_v3"}, None),
        ("libmpi.so.40", {"DEFAULT_MPI": "pmi2", "PLUGINS": "none pmi2"}, None),
        ("libmpich.so.12", {}, "pmi2"),
        ("libmpich.so.12 libpmix.so.2", {"DEFAULT_MPI": "none"}, "pmix"),
        ("libmpi.so.12", {"DEFAULT_MPI": "(null)"}, "pmi2"),
        ("libmpi_gnu_123.so.12 libpmi.so.0 libpals.so.0", {}, "cray_shasta"),
        ("libmpich.so.12", {"SLURM_MPI_TYPE": "mine"}, "mine"),
        ("libc.so.6", {"DEFAULT_MPI": "cray_shasta"}, None),
    ],
)
def test_srun_gets_the_plug_in_that_the_mpi_library_needs(slurm, libraries, variables, expected):
    slurm.job(LIBRARIES=libraries, **variables)
    environment = dict(line.partition("=")[::2] for line in slurm.seen("srun.environment"))
    assert environment.get("SLURM_MPI_TYPE") == expected


@pytest.mark.parametrize(
    ("accident", "expected_text"),
    [
        ("mv run moved", "run is gone; not requeued"),
        ("rm -r run/*", "run is gone; not requeued"),
        (
            "mv run moved; mkdir run; touch run/config.ini; echo running >run/status",
            "another run has its name",
        ),
        ("mv ../work ../moved", "working folder"),
    ],
)
def test_a_later_allocation_launches_nothing_once_its_run_is_gone(slurm, accident, expected_text):
    slurm.job()
    subprocess.run(accident, shell=True, cwd=slurm.work, check=True)
    done = slurm.later_job(cwd=slurm.work if slurm.work.exists() else ".")
    assert (done.returncode, slurm.seen("srun.arguments"), slurm.seen("sbatch.arguments")) == (2, None, None)
    assert expected_text in done.stdout


@pytest.mark.parametrize("folder", ["run", "../work"])
def test_a_launch_that_loses_its_folder_is_not_retried(slurm, folder):
    done = slurm.job(ranks=f'{TRAIN}; mv {folder} {folder}.moved; note "cause cluster"; exit 1')
    assert (done.returncode, slurm.seen("sbatch.arguments")) == (2, None)
    assert "is gone; not requeued" in done.stdout


def test_a_folder_that_cannot_be_read_for_a_while_is_not_taken_for_gone(slurm):
    # A link to itself fails with another error than "no such file", as a file system does that is down.
    slurm.job(ranks=f'{TRAIN}; mv run real; ln -s run run; note "cause cluster"; exit 1')
    done = slurm.later_job()
    assert slurm.seen("srun.arguments") is None
    assert "retry 2 of 3" in done.stdout
    (slurm.work / "run").unlink()
    (slurm.work / "real").rename(slurm.work / "run")
    slurm.later_job()
    assert slurm.dtrain_arguments() == ["--run.dir", str(slurm.work / "run")]


def test_a_job_for_an_old_run_misses_it_even_if_dtrain_never_started(slurm):
    (slurm.work / "old").mkdir()
    (slurm.work / "old/config.ini").touch()
    slurm.job("--run.dir", "old", ranks="exit 1")
    (slurm.work / "old").rename("moved")
    assert "old is gone" in slurm.later_job("--run.dir", "old").stdout
    assert slurm.seen("srun.arguments") is None


def test_a_copy_of_the_script_that_sources_other_parts_first_still_runs_the_job(slurm):
    parts = "".join(
        f'. "$root/slurm/job/{part}.sh"\n'
        for part in ["environment", "record", "notes", "member", "layout", "launch"]
    )
    text = (ROOT / "slurm/train.sh").read_text().replace('. "$root/slurm/job/launch.sh"\n', parts)
    Path("mine.sh").write_text(f"{text}exit 9\n")
    assert slurm.job(script=Path("mine.sh").absolute()).returncode == 0
    assert slurm.seen("sbatch.arguments")


def test_the_variables_of_the_job_that_submitted_this_one_do_not_count(slurm):
    inherited = {
        "SLURM_NTASKS": 1,
        "SLURM_NTASKS_PER_NODE": 1,
        "SLURM_CPUS_PER_TASK": 2,
        "SLURM_MEM_PER_CPU": 9,
    }
    record = f"{OLD}\nNumTasks=2 CPUs/Task=1 NtasksPerN:B:S:C=0:0:*:* MinMemoryNode=2G"
    slurm.job(record=record, gpus=[0, 0], SLURM_MEM_PER_NODE=2048, **inherited)
    assert slurm.flags("srun", "--ntasks=", "--cpus") == {"--ntasks=2", "--cpus-per-task=16"}
    assert slurm.flags("sbatch", "task", "--mem") == {"--mem=2048"}


def test_a_run_that_has_only_its_checkpoints_is_resumed(slurm):
    slurm.job(ranks=f"{SAVE}; mkdir run/checkpoints; touch run/checkpoints/latest.h5; rm run/config.ini")
    slurm.later_job()
    assert slurm.dtrain_arguments() == ["--run.dir", str(slurm.work / "run")]


def test_changes_are_accepted_only_until_the_job_has_saved_them(slurm):
    arguments = ["--config", "my.ini", "--accept-changes", "--run.device=cpu"]
    resume = ["--run.dir", str(slurm.work / "run")]
    slurm.job(*arguments, ranks=f"{TRAIN}; exit 1")
    slurm.later_job(*arguments)
    assert slurm.dtrain_arguments() == [*resume, "--accept-changes", "--run.device", "cpu"]
    slurm.later_job(*arguments)
    assert slurm.dtrain_arguments() == resume


def test_notes_in_the_home_folder_are_found_once_the_working_folder_can_be_written_again(slurm):
    slurm.job()
    shutil.move(slurm.work / ".dtrain-job-1", ".")
    slurm.later_job()
    assert slurm.dtrain_arguments() == ["--run.dir", str(slurm.work / "run")]


@pytest.mark.parametrize(
    ("arguments", "config", "ranks"),
    [
        ("--run.dir old", "", 3),
        ("--run.dir old --batch.lanes 6", "", 6),
        ("--run.dir old --config my.ini", "[batch]\nlanes = 6  # twice as many\n", 6),
        ("--config my.ini", "[run]\r\ndir = old\r\n", 3),
        ("--run.from old/checkpoints/latest.h5 --run.dir new", "", 3),
        ("--run.dir new", "", 6),
    ],
)
def test_a_new_job_for_an_old_run_starts_no_more_ranks_than_it_has_lanes(slurm, arguments, config, ranks):
    (slurm.work / "my.ini").write_text(config)
    (slurm.work / "old/checkpoints").mkdir(parents=True)
    (slurm.work / "old/checkpoints/latest.h5").touch()
    (slurm.work / "old/config.ini").write_text("[batch]\nsize = 8\nlanes = 3\n\n[run]\n")
    slurm.job(*arguments.split(), gpus=[4, 2])
    assert slurm.flags("srun", "--ntasks=") == {f"--ntasks={ranks}"}


def test_a_job_that_could_not_start_its_run_is_resubmitted_after_a_pause(slurm):
    slurm.job()
    assert not slurm.flags("sbatch", "--begin")
    slurm.later_job(ranks='note "cause cluster"; exit 1')
    assert slurm.flags("sbatch", "--begin") == {"--begin=now+20"}


def test_giving_up_leaves_the_status_of_a_run_that_somebody_else_has_resumed(slurm):
    slurm.job()
    done = slurm.later_job(ranks="exit 1", DTRAIN_RETRIES=0)
    assert "gave up" in done.stdout
    assert (slurm.work / "run/status").read_text() == "running\n"


def test_a_job_whose_log_is_closed_still_launches_and_goes_on(slurm):
    reader, writer = os.pipe()
    os.close(reader)
    done = slurm.job(gpus=[32], stdout=writer)
    os.close(writer)
    assert (done.returncode, slurm.seen("sbatch.arguments") is not None) == (0, True)
