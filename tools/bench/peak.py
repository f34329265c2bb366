"""Measures the peak FLOP/s of matrix multiplies with all ranks busy. Start it with mpirun or srun."""

import argparse
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F

from bench.ddp import HALF_DTYPES, add_launch_flags, report_and_exit, set_up_rank, synchronize

TRIALS = 8


def peak_flops(work: Callable[[], object], operations: int, device: torch.device) -> float:
    repeats = 4 if device.type == "cpu" else 200
    seconds = []
    for _ in range(TRIALS):
        start = synchronize(device)
        for _ in range(repeats):
            work()
        seconds.append(synchronize(device) - start)
    return dist.get_world_size() * repeats * operations / min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_launch_flags(parser)
    args = parser.parse_args()
    device = set_up_rank(args)
    side = 1024 if device.type == "cpu" else 8192
    square = torch.rand(side, side, device=device)
    # Try a convolution too, because on some CPUs oneDNN's reaches more FLOP/s than the BLAS's matrix
    # multiply.
    maps, filters = (
        torch.rand(shape, device=device).contiguous(memory_format=torch.channels_last)
        for shape in ((4, 128, 50, 50), (128, 128, 3, 3))
    )
    with torch.autocast(device.type, HALF_DTYPES.get(args.precision), enabled=args.precision in HALF_DTYPES):
        peak = max(
            peak_flops(lambda: square @ square, 2 * side**3, device),
            peak_flops(lambda: F.conv2d(maps, filters), 2 * 4 * 48 * 48 * filters.numel(), device),
        )
    report_and_exit({"peak": peak})


if __name__ == "__main__":
    main()
