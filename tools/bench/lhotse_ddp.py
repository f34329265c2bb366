"""The peer of the bucket benchmark: PyTorch DDP on CPUs with Lhotse's DynamicBucketingSampler.

Start it with mpirun. It trains for one epoch from a dtrain run's initial weights. Its batches are collated
before timing starts.
"""

import argparse
import time
from pathlib import Path

import torch
import torch.distributed as dist
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler
from torch import Tensor

from bench.buckets import FRAMES_PER_SECOND
from bench.ddp import SummedLoss, add_launch_flags, report_and_exit, set_up_rank, synchronize, wrap_in_ddp
from twins.run import ReferenceRun


def sample_batches(reference: ReferenceRun, sync_buckets: bool) -> list[list[int]]:
    """Returns the dataset positions of the samples in each of this rank's batches."""
    cuts = CutSet.from_cuts(
        MonoCut(str(position), start=0, duration=len(features) / FRAMES_PER_SECOND, channel=0)
        for position, features in enumerate(reference.inputs)
    )
    sampler = DynamicBucketingSampler(
        cuts,
        max_duration=float(reference.config["batch"]["seconds"]),
        num_buckets=int(reference.config["bucket"]["count"]),
        shuffle=True,
        sync_buckets=sync_buckets,
        world_size=dist.get_world_size(),
        rank=dist.get_rank(),
    )
    # When Lhotse repeats a cut to fill the last step, it appends a suffix to the cut's id.
    return [[int(cut.id.split("_")[0]) for cut in batch] for batch in sampler]


def train(
    reference: ReferenceRun, lanes: list[list[int]], warmup: int, device: torch.device
) -> dict[str, float]:
    batches = [reference.batch(positions) for positions in lanes]
    model = wrap_in_ddp(SummedLoss(reference))
    optimizer = reference.make_optimizer(fused=True)
    # The first layer's gradient is the last of a backward pass. After it, a rank only waits and all-reduces.
    backward_ends: list[float] = []

    def record_backward_end(_: Tensor) -> None:
        backward_ends.append(time.monotonic())

    next(reference.model.parameters()).register_post_accumulate_grad_hook(record_backward_end)
    start = 0.0
    for number, batch in enumerate(batches):
        if number == warmup:
            start = synchronize(device)
        (model(*batch.inputs, batch.target) / batch.count).backward()
        reference.clip()
        optimizer.step()
        optimizer.zero_grad()
    seconds = synchronize(device) - start

    # All ranks are on one machine, so their monotonic clocks can be compared.
    own = torch.tensor(backward_ends[warmup:], dtype=torch.float64)
    last = own.clone()
    dist.all_reduce(last, dist.ReduceOp.MAX)
    frames = sum(len(reference.inputs[position]) for positions in lanes[warmup:] for position in positions)
    sums = torch.tensor([frames, float((last - own).sum())], dtype=torch.float64)
    dist.all_reduce(sums)
    return {
        "audio_per_s": float(sums[0]) / FRAMES_PER_SECOND / seconds,
        "waiting": float(sums[1]) / dist.get_world_size() / seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of ctc with a checkpoint at step 0")
    parser.add_argument("--warmup", type=int, required=True, help="steps before the clock starts")
    add_launch_flags(parser)
    parser.add_argument("--sync-buckets", action="store_true")
    args = parser.parse_args()

    device = set_up_rank(args)
    reference = ReferenceRun(args.run / "checkpoints/step-00000000.h5")
    report_and_exit(train(reference, sample_batches(reference, args.sync_buckets), args.warmup, device))


if __name__ == "__main__":
    main()
