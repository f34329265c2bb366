"""The benchmark, the demo, the shard job script and the set-up scripts."""

import os
import re
import shutil
from pathlib import Path

import pytest

from programs import ROOT, execute


@pytest.mark.long
def test_the_benchmark_times_the_same_work_on_both_sides(fashion):
    done = execute(
        "python",
        "-m",
        "bench.compare",
        "fashion",
        "--turns",
        1,
        "--steps",
        50,
        "--peer",
        "eager",
        env={"PYTHONPATH": str(ROOT / "tools")},
    )
    rows = re.findall(r"^(fashion) .*x  [\d.]+ to [\d.]+ +([\d.]+) and ([\d.]+) ", done.stdout, re.MULTILINE)
    assert [row[0] for row in rows] == ["fashion"]
    for _, ours, theirs in rows:
        assert abs(float(ours) / float(theirs) - 1) < 0.03


@pytest.mark.long
def test_the_bucket_benchmark_measures_all_four_samplers():
    arguments = ("bench.compare", "buckets", "--turns", 1, "--steps", 2)
    done = execute("python", "-m", *arguments, env={"PYTHONPATH": str(ROOT / "tools")})
    rows = re.findall(r"^(dtrain|DDP), .* ([\d.]+)% +([\d,]+)  ", done.stdout, re.MULTILINE)
    assert [name for name, _, _ in rows] == ["dtrain", "DDP"] * 2
    assert all(0 <= float(waiting) < 100 and speed != "0" for _, waiting, speed in rows)


def test_the_demo_ends_by_pronouncing_new_words():
    output = execute(
        ROOT / "tools/demo.sh", "--run.stop_after", "150steps", "--schedule.warmup", "20steps"
    ).stdout
    shutil.rmtree(ROOT / re.search(r"runs/demo-[\d-]+", output)[0])
    assert re.search(r"^  blorft\s+B( [A-Z]+)+$", output, re.MULTILINE)


@pytest.mark.parametrize("script", ["prefix/share/dtrain/slurm/shard.sh", "spool/job/slurm_script"])
def test_the_shard_job_finds_an_installed_dtrain_from_its_slurm_folder(script):
    folder = shutil.copytree(ROOT / "slurm", Path("prefix/share/dtrain/slurm").absolute())
    (folder / "site.sh").unlink(missing_ok=True)
    Path("spool/job").mkdir(parents=True)
    shutil.copy(folder / "shard.sh", "spool/job/slurm_script")
    programs = Path("prefix/bin").absolute()
    programs.mkdir()
    for name in ("dtrain", "dtrain-shard", "scontrol"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (programs / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "1", "SLURM_SUBMIT_DIR": str(folder), "DTRAIN": "", "DTRAIN_ROOT": ""}
    done = execute("bash", script, "text", env=job | {"PATH": f"{programs}:{os.environ['PATH']}"})
    assert done.stdout == "dtrain-shard text --part 1/1\n"


def test_the_site_install_method_names_all_that_is_missing_in_one_message():
    script = f". {ROOT}/tools/setup/common.sh; . {ROOT}/tools/setup/site.sh; PATH=; system_libraries"
    message = execute("bash", "-c", script, status=2).stderr
    assert re.search(r"sudo apt-get install g\+\+ cmake ninja-build openmpi-bin .*python3-venv", message)


def test_an_mpi_wrapper_without_its_headers_counts_as_missing():
    script = f". {ROOT}/tools/setup/site.sh; mpicxx() {{ return $status; }}; missing_packages"
    assert "libopenmpi-dev" in execute("bash", "-c", script, env={"status": "1"}).stdout
    assert "libopenmpi-dev" not in execute("bash", "-c", script, env={"status": "0"}).stdout


@pytest.mark.parametrize(
    ("cuda", "packages"),
    [
        ("'12.8'", ["nvidia-cuda-nvcc-cu12==12.8.*", "nvidia-cuda-cccl-cu12==12.8.*"]),
        ("'13.0'", ["nvidia-cuda-crt==13.0.*", "nvidia-cuda-cccl==13.0.*"]),
        ("None", []),
    ],
)
def test_a_users_wheel_gets_the_headers_of_its_own_cuda(cuda, packages):
    Path("version.py").write_text(f"__version__ = '2.10.0'\ncuda: Optional[str] = {cuda}\n")
    assert (
        execute("bash", "-c", f". {ROOT}/tools/setup/site.sh; cuda_headers_for .").stdout.split() == packages
    )
