"""Finds the shared libraries that programs load, and the glibc version that they need."""

import re
from collections.abc import Iterable
from pathlib import Path

from harness.process import Failure, execute

GLIBC = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|pthread|rt|util|resolv|anl))\.so")
# Every host has these libraries, since PyTorch needs them too. The bundled copies are used if the host's are
# too old.
FALLBACKS = ("libstdc++.so.6", "libgcc_s.so.1")


def needed_by(programs: Iterable[Path], wheels: Path) -> dict[str, Path]:
    """Maps the soname of each library that the programs load to its path, less glibc and the wheels."""
    found = {}
    for program in programs:
        listing = execute("ldd", ["ldd", program])
        if "not found" in listing:
            raise Failure(
                f"a library of {program} is missing. Load the modules that it was built with.", listing
            )
        for name, path in re.findall(r"(?m)^\s*([^\s/]+) => (/.*) \(0x", listing):
            # Leave out a library that the wheel also ships, such as the OpenMP that dtrain-shard loads
            # through soxr.
            in_wheel = (
                Path(path).resolve().is_relative_to(wheels.resolve())
                or (wheels / "torch/lib" / name).exists()
            )
            if not GLIBC.match(name) and not in_wheel:
                found[name] = Path(path)
    return found


def loader_of(program: Path) -> str:
    headers = execute("readelf", ["readelf", "--program-headers", program], {"LC_ALL": "C"})
    return str(re.findall(r"program interpreter: (.*)\]", headers)[0])


def min_glibc_version(files: Iterable[Path]) -> str:
    needs = execute("readelf", ["readelf", "--version-info", *files], {"LC_ALL": "C"})
    versions: list[str] = re.findall(r"Name: GLIBC_([\d.]+)\s+Flags", needs)
    return max(versions, key=lambda version: [int(part) for part in version.split(".")])
