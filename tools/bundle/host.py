"""Checks the machine where a bundle is unpacked, and prints the folders to load libraries from.

This file uses only syntax that an old Python can parse, so that it can report that the Python is too old.
"""

import importlib.util
import json
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
OLDEST_PYTHON = (3, 10)


def fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def check_system(machine: str, glibc: str) -> None:
    if sys.version_info[:2] < OLDEST_PYTHON:
        fail(
            f"this is Python {platform.python_version()}. Name 3.10 or later, with PyTorch, in DTRAIN_PYTHON."
        )
    if platform.machine() != machine:
        fail(f"this bundle is for {machine}, and this machine is {platform.machine()}. Pack one for it.")
    library, version = platform.libc_ver()
    if library != "glibc" or list(map(int, version.split("."))) < list(map(int, glibc.split("."))):
        found = f"{library} {version}".strip() or "another C library"
        fail(
            f"this bundle needs glibc {glibc} or later, and this machine has {found}. Run it in a newer "
            "container, or build dtrain here with tools/gpu-check.sh."
        )


def find_wheel(release: str, cuda: str) -> Path:
    """Returns the folder of the required PyTorch wheel, without importing torch, which takes seconds."""
    wanted = f"PyTorch {release} for CUDA {cuda}"
    remedy = f"Name a Python that has {wanted} in DTRAIN_PYTHON."
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        fail(f"{sys.executable} has no PyTorch. {remedy}")
    wheel = Path(spec.origin).parent
    found = runpy.run_path(str(wheel / "version.py"))
    if found["__version__"].split("+")[0] != release or found["cuda"] != cuda:
        fail(f"{wheel} is PyTorch {found['__version__']}, which dtrain was not linked with. {remedy}")
    return wheel


def loader_errors(folders: str) -> str:
    """Returns the dynamic loader's errors about dtrain's libraries, without starting dtrain."""
    loader = (ROOT / "LOADER").read_text().strip()
    command = [loader, "--library-path", folders, "--list", str(ROOT / "libexec/dtrain")]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    lines = [line.strip() for line in done.stdout.splitlines() if "not found" in line]
    return "\n".join(lines) or (done.stdout if done.returncode else "")


def main() -> None:
    needs = json.loads((ROOT / "needs.json").read_text())
    check_system(needs["machine"], needs["glibc"])
    wheel = find_wheel(needs["torch"], needs["cuda"])
    if any(mark in str(ROOT) + str(wheel) for mark in ":;"):
        fail(f"libraries cannot be loaded from a path with ':' or ';' in it. Move {ROOT} or {wheel}.")
    # Search the wheel first, for its libgomp and NCCL. Keep LD_LIBRARY_PATH, which often leads to the GPU
    # driver.
    folders = [wheel / "lib", *sorted(wheel.parent.glob("nvidia/*/lib")), ROOT / "lib"]
    inherited = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    # Try the host's libstdc++ before the bundled one, because the host's NCCL plug-ins may need a newer
    # version.
    for fallback in ([], [ROOT / "lib/spare"]):
        path = ":".join(map(str, [*folders, *fallback, *inherited]))
        errors = loader_errors(path)
        if not errors:
            print(path)
            return
    fail(f"dtrain cannot be loaded. Install the nvidia packages that PyTorch's wheel asks for.\n{errors}")


if __name__ == "__main__":
    main()
