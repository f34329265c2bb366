"""gloo.py RENDEZVOUS FLOATS REPEATS: does what all_reduce_time.cpp does, with PyTorch's gloo."""

import os
import sys
import time

import torch
import torch.distributed as dist


def main() -> None:
    rendezvous, floats, repeats = sys.argv[1:]
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.set_num_threads(1)
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=ranks)
    values = torch.empty(int(floats))
    for repeat in range(int(repeats) + 1):
        values.fill_(1)
        dist.barrier()
        began = time.perf_counter()
        dist.all_reduce(values)
        seconds = torch.tensor(time.perf_counter() - began)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        if not values.eq(ranks).all():
            sys.exit("the sum is wrong")
        if rank == 0 and repeat > 0:
            print("seconds", seconds.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
