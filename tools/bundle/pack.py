"""Gathers a bundle's files, and writes the archive."""

import json
import os
import platform
import re
import runpy
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from bundle import libraries, openmpi
from bundle.licences import write_licences
from gpucheck.machine import commit
from harness.process import Failure
from harness.programs import ROOT

NAME = "dtrain-gpu-check"
MAX_BYTES = 50_000_000
BUILD = ROOT / "build/current"
PROGRAMS = ["dtrain", "dtrain-shard", "contract-tests", "ops-tests"]
START = "tools/bundle/start.sh"
SOURCES = [
    *(f"tools/{package}/*.py" for package in ("bench", "gpucheck", "gpucheck/models", "harness", "twins")),
    "tools/python/dtrain/__init__.py",
    *(f"tools/python/dtrain/{package}/*.py" for package in ("exporting", "models")),
    "tools/bundle/host.py",
    START,
    "configs/g2p.ini",
    "data/cmudict/train/*",
    "data/cmudict/valid/*",
    "docs/gpu-check.md",
    "docs/reference/gpu-checks.md",
]


def linked_wheel() -> Path:
    wheel = Path(re.findall(r"(?m)^LIBTORCH_ROOT:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[0])
    if not (wheel / "version.py").exists():
        raise Failure(f"{wheel} is not from a wheel, which a bundle needs. Run: tools/setup.sh --site --cuda")
    return wheel


def is_binary(name: str) -> bool:
    return name.startswith(("lib/", "libexec/"))


def system_files(wheel: Path) -> dict[str, Path]:
    """Returns the files that come from the system (Open MPI and shared libraries), by their names in the
    bundle.
    """
    files = openmpi.bundled_files()
    binaries = [*(BUILD / name for name in PROGRAMS), *(files[name] for name in files if is_binary(name))]
    loaded = libraries.needed_by(binaries, wheel.parent)
    files |= openmpi.pmix_files(loaded)
    loaded |= libraries.needed_by(
        (files[name] for name in files if name.startswith("lib/pmix/")), wheel.parent
    )
    return files | {
        f"lib/{'spare/' * (name in libraries.FALLBACKS)}{name}": path for name, path in loaded.items()
    }


def link(name: Path, target: Path) -> None:
    name.parent.mkdir(exist_ok=True)
    name.symlink_to(os.path.relpath(target, name.parent))


def gather(folder: Path) -> dict[str, str]:
    """Copies the bundle's files into `folder`, and returns what the bundle requires of a machine."""
    wheel = linked_wheel()
    from_system = system_files(wheel)
    files = from_system | {f"libexec/{name}": BUILD / name for name in PROGRAMS}
    files |= {str(path.relative_to(ROOT)): path for pattern in SOURCES for path in ROOT.glob(pattern)}
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
    for program in (folder / "libexec").iterdir():
        link(folder / "bin" / program.name, folder / START)
    for name in ("gpu-check.sh", "dtrain", "dtrain-shard"):
        link(folder / name, folder / START)
    write_licences(from_system.values(), wheel, folder / "licences")

    torch = runpy.run_path(str(wheel / "version.py"))
    needs = {
        "machine": platform.machine(),
        "glibc": libraries.min_glibc_version(files[name] for name in files if is_binary(name)),
        "torch": torch["__version__"].split("+")[0],
        "cuda": torch["cuda"],
    }
    (folder / "needs.json").write_text(json.dumps(needs) + "\n")
    (folder / "LOADER").write_text(libraries.loader_of(BUILD / "dtrain") + "\n")
    (folder / "COMMIT").write_text(f"{commit() or 'unknown'}\n")
    return needs


def clear_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def pack(out: Path) -> str:
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise Failure(f"cannot write {out}. Give --pack a file in a folder that you can write to.")
    with tempfile.TemporaryDirectory() as scratch:
        folder, archive = Path(scratch, NAME), Path(scratch, "archive")
        needs = gather(folder)
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(folder, NAME, filter=clear_owner)
        size = archive.stat().st_size
        if size > MAX_BYTES:
            raise Failure(f"the bundle would take {size / 1e6:.0f} MB, over 50. Build without debug symbols.")
        shutil.move(archive, out)
    return (
        f"{out}: {size / 1e6:.1f} MB. It needs {needs['machine']}, glibc {needs['glibc']} or later, "
        f"and a python3 with PyTorch {needs['torch']} for CUDA {needs['cuda']}. There, run:\n"
        f"  tar xf {out.name} && {NAME}/gpu-check.sh"
    )


def main() -> int:
    try:
        print(pack(Path(sys.argv[1]).absolute()))
    except Failure as failure:
        print(f"{failure.output}gpu-check.sh: error: {failure}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
