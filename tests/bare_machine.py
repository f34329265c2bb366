"""A chroot that holds only glibc, a shell, Python and PyTorch's wheel, with no network but loopback."""

import importlib.metadata
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from jobs import in_namespace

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
