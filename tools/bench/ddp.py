"""The peer: PyTorch DDP on the weights, batches and rates of a dtrain run. Start it with mpirun.

It is given every advantage that does not change the result. Its batches are collated before the clock
starts, and it knows each step's global count beforehand, while dtrain reads and agrees as it goes.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from twins.run import Twin, read_lanes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", type=Path, help="a run with log.samples, log.every 1step and a checkpoint at step 0"
    )
    parser.add_argument("--warmup", type=int, required=True, help="steps before the clock starts")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rendezvous", type=Path, required=True, help="a file that does not exist yet")
    arguments = parser.parse_args()

    rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    torch.set_num_threads(arguments.threads)
    dist.init_process_group("gloo", init_method=arguments.rendezvous.as_uri(), rank=rank, world_size=ranks)
    twin = Twin(arguments.run / "checkpoints/step-00000000.h5")
    model = DistributedDataParallel(
        twin.model, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
    )
    optimizer = twin.make_optimizer(fused=True)

    events = map(json.loads, (arguments.run / "metrics.jsonl").read_text().splitlines())
    rates = [event["lr"] for event in events if event["event"] == "step"]
    steps = read_lanes(arguments.run)
    batches = [twin.batch(lanes[rank]) for lanes in steps]
    counts = torch.tensor([batch.count for batch in batches])
    dist.all_reduce(counts)

    start = 0.0
    losses = torch.zeros(())
    for step, (batch, count, rate) in enumerate(zip(batches, counts.tolist(), rates, strict=True)):
        if step == arguments.warmup:
            dist.barrier()
            losses.zero_()
            start = time.perf_counter()
        loss = twin.summed_loss(model(*batch.inputs), batch)
        (loss * (ranks / count)).backward()
        twin.clip()
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
        losses += loss.detach()
    seconds = time.perf_counter() - start

    dist.all_reduce(losses)
    if rank == 0:
        samples = sum(len(lane) for lanes in steps[arguments.warmup :] for lane in lanes)
        print(
            json.dumps(
                {"samples_per_s": samples / seconds, "loss": float(losses / counts[arguments.warmup :].sum())}
            )
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
