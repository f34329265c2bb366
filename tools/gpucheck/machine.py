"""Describes the machine's hardware and software, without using a GPU."""

import contextlib
import importlib.metadata
import os
import platform
import re
import time
from pathlib import Path

from harness.process import Failure, execute
from harness.programs import DTRAIN, ROOT

MAX_JOBS = 6
# Generous estimates of the memory of a rank with a tiny model, once CUDA, cuDNN and NCCL are loaded.
RANK_HOST_MIB, RANK_GPU_MIB = 4096, 2048


def _output_lines(*command: object) -> list[str]:
    try:
        return execute(str(command[0]), command, deadline=time.monotonic() + 30).splitlines()
    except Failure:
        return []


def listed_gpus() -> list[str]:
    lines = _output_lines("nvidia-smi", "--list-gpus")
    return [re.sub(r" \(UUID.*", "", line) for line in lines if line.startswith("GPU ")]


def usable_gpus(listed: int) -> int:
    """Counts the GPUs that CUDA can see. nvidia-smi lists all of them, whatever CUDA_VISIBLE_DEVICES says."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return listed
    named = len([name for name in visible.split(",") if name and not name.startswith("-")])
    return min(named, listed or named)


def _free_host_mib() -> float:
    """Returns the available memory, capped by the cgroup limit of a container or a job."""
    available = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    amounts = [int(kib) / 1024 for kib in available]
    listing = Path("/proc/self/cgroup")
    own = re.search(r"(?m)^0::/(.*)", listing.read_text()) if listing.exists() else None
    group = Path(own[1] if own else "")
    for folder in (group, *group.parents):
        with contextlib.suppress(OSError, ValueError):
            amounts.append(int(Path("/sys/fs/cgroup", folder, "memory.max").read_text()) / 2**20)
    return min(amounts, default=0)


def max_parallel_checks(gpus: int) -> int:
    """Returns how many small launches fit in parallel. Each has a rank per GPU, and at least two."""
    ranks = max(gpus, 2)
    limits = [MAX_JOBS, len(os.sched_getaffinity(0)) / ranks, _free_host_mib() / (RANK_HOST_MIB * ranks)]
    if gpus:
        lines = _output_lines(
            "nvidia-smi", "--query-gpu=compute_mode,memory.free", "--format=csv,noheader,nounits"
        )
        # A GPU whose compute mode is not Default accepts at most one process.
        shareable = [re.fullmatch(r"Default, *(\d+)", line.strip()) for line in lines]
        free = min((int(found[1]) if found else 0 for found in shareable), default=0)
        limits.append(free / (RANK_GPU_MIB * ranks / gpus))
    return max(int(min(limits)), 1)


def describe(gpus: list[str]) -> dict[str, object]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    driver = (
        _output_lines("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader") if gpus else []
    )
    return {
        "host": platform.node(),
        "system": platform.platform(),
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "gpus": gpus,
        "driver": driver[0] if driver else None,
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "environment": {
            name: os.environ[name] for name in sorted(os.environ) if re.match("NCCL_|CUDA_VISIBLE", name)
        },
    }


def commit() -> str | None:
    """Returns the git commit. A bundle has no git folder, and keeps the commit in a file."""
    if (ROOT / "COMMIT").exists():
        return (ROOT / "COMMIT").read_text().strip()
    return next(iter(_output_lines("git", "describe", "--always", "--dirty")), None)


def versions() -> dict[str, object]:
    try:
        torch = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        torch = None
    return {
        "dtrain": "; ".join(_output_lines(DTRAIN, "--version")) or None,
        "commit": commit(),
        "python": platform.python_version(),
        "torch": torch,
    }
