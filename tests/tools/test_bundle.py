"""Tests the offline bundle that tools/gpu-check.sh --pack makes."""

import importlib.metadata
import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from bundle import host
from cuda_build import assert_nvrtc_compiled, build_nvrtc_probe
from gpu_check_results import LONG_BUDGET, ONE_OF_EACH_KIND, assert_passed_on_cpus_alone, read_results
from jobs import in_namespace
from programs import ROOT, execute

PACK = [ROOT / "tools/gpu-check.sh", "--pack", "bundle.tar.gz"]
CHECK = f"dtrain-gpu-check/gpu-check.sh {' '.join(LONG_BUDGET)}"
SHELL_TOOLS = ["sh", "cat", "dirname", "readlink"]
# The packages that `pip install torch` installs.
WHEELS = (
    "torch torchgen functorch nvidia triton cuda filelock fsspec jinja2 markupsafe mpmath networkx sympy "
    "typing_extensions.py"
)


def loaded_by(*files):
    listing = subprocess.run(["ldd", *files], capture_output=True, text=True, check=False).stdout
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


class BareMachine:
    """A chroot that holds only glibc, a shell, Python and PyTorch's wheel, with no network but loopback."""

    def __init__(self, folder):
        self.root = Path(folder).absolute()
        self.mounts = {Path(name): Path(name) for name in ("/dev", "/proc", "/sys")}
        self.home = self.inside(Path("/home"))
        self.home.mkdir(parents=True)
        self.inside(Path("/tmp")).mkdir(exist_ok=True)

        python = Path(sys.executable).resolve()
        library = Path(sysconfig.get_path("stdlib"))
        wheels = Path(sysconfig.get_path("platlib"))
        tools = {name: Path(shutil.which(name)) for name in SHELL_TOOLS} | {"python3": python}
        modules = [*library.glob("lib-dynload/*.so"), wheels / "torch/lib/libtorch_python.so"]
        for path in {python, *loaded_by(*tools.values(), *modules)}:
            if not path.is_relative_to(wheels):
                self.copy(path, path)
        for name in SHELL_TOOLS:
            self.copy(tools[name], Path("/bin", name))
        self.inside(Path("/bin/python3")).symlink_to(python)
        for part in library.iterdir():
            if not part.name.endswith("-packages"):
                self.share(part, part)
        # Put the wheels at another path than the build used, so that the bundle cannot rely on that path.
        for name in [*WHEELS.split(), f"torch-{importlib.metadata.version('torch')}.dist-info"]:
            self.share(wheels / name, Path("/opt/wheels", name))

    def inside(self, path):
        return self.root / path.relative_to("/")

    def copy(self, source, path):
        self.inside(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self.inside(path))

    def share(self, source, path):
        if source.is_dir():
            self.mounts[path] = source
        else:
            self.copy(source, path)

    def command(self, line):
        """Returns a command that runs a line of shell in the chroot's /home, with a clean environment."""
        script = ["ip link set lo up"]
        for path, source in self.mounts.items():
            self.inside(path).mkdir(parents=True, exist_ok=True)
            script.append(shlex.join(["mount", "--rbind", str(source), str(self.inside(path))]))
        chroot = shutil.which("chroot") or "/usr/sbin/chroot"
        enter = [
            "env",
            "-i",
            "PATH=/bin",
            "HOME=/home",
            "USER=root",
            "PYTHONPATH=/opt/wheels",
            chroot,
            self.root,
        ]
        return [
            *in_namespace(["--mount", "--net"], "\n".join(script)),
            *enter,
            "/bin/sh",
            "-c",
            f"cd; {line}",
        ]


@pytest.mark.long
@pytest.mark.parametrize("every_model", [False, True])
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
