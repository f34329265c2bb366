"""Tests the offline bundle that tools/gpu-check.sh --pack makes."""

import json
import tarfile
from pathlib import Path

import pytest

from bare_machine import BareMachine
from bundle import host
from cuda_build import assert_nvrtc_compiled, build_nvrtc_probe
from gpu_check_results import LONG_BUDGET, ONE_OF_EACH_KIND, assert_passed_on_cpus_alone, read_results
from programs import ROOT, execute

PACK = [ROOT / "tools/gpu-check.sh", "--pack", "bundle.tar.gz"]
CHECK = f"dtrain-gpu-check/gpu-check.sh {' '.join(LONG_BUDGET)}"


@pytest.mark.parametrize("every_model", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_bundle_needs_only_python_and_the_wheel_or_else_is_refused(every_model):
    if (ROOT / "build/current").readlink().name != "site-cuda":
        assert "tools/setup.sh --site --cuda" in execute(*PACK, status=2).stderr
        assert not Path("bundle.tar.gz").exists()
        return

    execute(*PACK)
    assert Path("bundle.tar.gz").stat().st_size < 50e6
    machine = BareMachine("machine")
    with tarfile.open("bundle.tar.gz") as archive:
        archive.extractall(machine.home, filter="data")
    bundle = machine.home / "dtrain-gpu-check"
    carried = " ".join(path.name for path in bundle.rglob("*"))
    assert not [name for name in ("standin", "libtorch", "libnccl", "libgomp", "libc.so") if name in carried]
    for part in ("openmpi", "hdf5", "pmix", "gtest", "cmudict"):
        assert any(path.stat().st_size > 500 for path in bundle.glob(f"licences/*{part}*")), part

    absent = "import importlib.util as u; print([name for name in ('numpy', 'h5py') if u.find_spec(name)])"
    found = execute(
        *machine.command(f'python3 -c "{absent}"; command -v mpirun g++; ! test -e {ROOT}/dtrain')
    )
    assert found.stdout == "[]\n"
    assert not list(machine.root.glob("[ul]*/**/lib[mh][pd][if]*"))

    build_nvrtc_probe(machine.home / "probe.so")
    probed = "LD_PRELOAD=/home/probe.so dtrain-gpu-check/dtrain --version"
    assert_nvrtc_compiled(execute(*machine.command(probed)).stdout)

    only = "" if every_model else f"--only {' '.join(ONE_OF_EACH_KIND)} lm-exported/fp32"
    table = execute(*machine.command(f"{CHECK} --quick {only} --out quick.json")).stdout
    assert "Nothing ran on a GPU" in table
    assert_passed_on_cpus_alone(
        machine.home / "quick.json", nodes=1, left_out_by="--quick" if every_model else "--only"
    )

    execute(*machine.command(f"{CHECK} --only compiled --out compiled.json"))
    compiled = read_results(machine.home / "compiled.json")[1]["throughput/compiled"]
    assert (compiled["status"], "compiler" in compiled["reason"]) == ("not run", True)

    assert "DTRAIN_PYTHON" in execute(*machine.command(f"PYTHONPATH= {CHECK}"), status=2).stderr
    needs = json.loads((bundle / "needs.json").read_text())
    (bundle / "needs.json").write_text(json.dumps(needs | {"glibc": "2.100"}))
    assert "needs glibc 2.100 or later" in execute(*machine.command(CHECK), status=2).stderr


@pytest.mark.parametrize(
    ("version", "cuda"),
    [("2.10.0+cu130", "13.0"), ("2.11.0+cu128", "12.8"), ("2.11.0+cu132", "13.2"), ("2.11.0", None)],
)
def test_another_wheel_than_the_one_linked_is_refused(version, cuda, capsys, monkeypatch):
    Path("torch").mkdir()
    Path("torch/version.py").write_text(f"__version__, cuda = {version!r}, {cuda!r}")
    spec = host.importlib.util.spec_from_file_location("torch", Path("torch/__init__.py").absolute())
    monkeypatch.setattr(host.importlib.util, "find_spec", lambda _: spec)
    with pytest.raises(SystemExit):
        host.find_wheel("2.11.0", "13.0")
    assert f"is PyTorch {version}" in capsys.readouterr().err
