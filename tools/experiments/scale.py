"""Measures how time and memory grow with the ranks, the lanes, the data and the steps."""

import argparse
import json
import math
import statistics
import tempfile
import time
from pathlib import Path

from experiments.common.runs import print_table, train
from harness.events import events
from harness.process import execute
from harness.programs import ROOT

TINY = {
    "model.width": 16,
    "model.heads": 1,
    "model.layers": 1,
    "model.ffn": 16,
    "batch.tokens": 64,
    "data.valid": "",
}


def ranks(scratch: Path, max_ranks: int) -> None:
    rows = []
    for count in (2**power for power in range(1, max_ranks.bit_length())):
        run, began = scratch / f"ranks-{count}", time.monotonic()
        train(TINY | {"run.dir": run, "run.stop_after": "50steps", "log.every": "1step"}, count)
        wall, steps = time.monotonic() - began, events(run, "step")
        outside = wall - sum(sum(step["time"].values()) for step in steps)
        agreeing = statistics.median(step["time"]["data"] for step in steps)
        whole = statistics.median(sum(step["time"].values()) for step in steps)
        rows.append(
            [
                count,
                f"{outside:.1f} s",
                f"{1e3 * agreeing:.2f} ms",
                f"{1e3 * whole:.1f} ms",
                steps[-1]["max_memory_mb"],
            ]
        )
    print_table(["Ranks", "Start and end", "Agreement and data", "Whole step", "MiB on a rank"], rows)


def sampler() -> None:
    rows = []
    for samples, kind in ((10**7, "mixed"), (10**8, "mixed"), (10**8, "unmixed")):
        found = json.loads(
            execute("sampler-rate", [ROOT / "build/current/sampler-rate", samples, 4096, kind])
        )
        times = f"{1e3 * found['deal_s']:,.0f} ms", f"{1e6 * found['step_s']:.1f} µs"
        rows.append([f"{samples:,}", kind, *times, f"{found['memory_mb']:,.0f}"])
    print_table(["Samples", "Shards", "Partitioning an epoch", "A step", "Peak MiB"], rows)


def memory(scratch: Path) -> None:
    run = scratch / "long"
    keys = {"batch.tokens": 256, "scale.reference_batch": 512, "schedule.length": "10000steps"}
    train(keys | {"run.dir": run, "log.every": "1000steps", "valid.every": "1000steps"}, 2)
    steps = events(run, "step")
    print_table(
        ["Step", *(f"{step['step']:,}" for step in steps)],
        [["Peak MiB", *(step["max_memory_mb"] for step in steps)]],
    )


def modelled_efficiency(gpus: int, compute: float, gradient: float, network: float, sharded: bool) -> float:
    """Models the scaling efficiency of data-parallel training with ring collectives.

    `compute` is a step's seconds, `gradient` is in bytes, and `network` is a node's bytes per second.
    """
    per_node, within_node, hop, jitter, messages = 8, 150e9, 10e-6, 0.02, 10 if sharded else 8
    slice_bytes = max(8e6, min(8e6 * math.ceil(gpus / 32), gradient / 16)) if sharded else 8e6
    nodes = gpus // per_node
    slowest = compute * (1 + jitter * math.sqrt(2 * math.log(gpus)))
    one_way = gradient * ((1 - 1 / per_node) / within_node + (1 - 1 / nodes) / network)
    summing = one_way if sharded else 2 * one_way
    # The backward pass is two thirds of the step. It hides the all-reduce or the reduce-scatter, except for
    # the last gradient slice. The forward pass likewise hides the all-gather, except for the first.
    exposed = max(summing - 2 / 3 * compute, summing * slice_bytes / gradient)
    exposed += max(one_way - compute / 3, one_way * slice_bytes / gradient) if sharded else 0
    # AdamW moves 9 bytes for each byte of the gradient, at 2.5 TB/s. `compute` includes a whole update.
    saved = 9 * gradient / 2.5e12 * (1 - 1 / gpus) if sharded else 0
    return compute / (slowest - saved + exposed + messages * hop * math.log2(gpus))


def model() -> None:
    counts = (8, 64, 256, 1024)
    models = (("ResNet-50", 102e6, 0.04), ("Transformer-base", 260e6, 0.06), ("A billion parameters", 4e9, 1))
    rows = [
        [
            f"{name}: {gradient / 1e6:,.0f} MB, {1e3 * compute:,.0f} ms",
            f"{gigabits} Gb/s",
            *(
                " / ".join(
                    f"{modelled_efficiency(gpus, compute, gradient, gigabits / 8 * 1e9, sharded):.0%}"
                    for sharded in (False, True)
                )
                for gpus in counts
            ),
        ]
        for name, gradient, compute in models
        for gigabits in (200, 10)
    ]
    print_table(["Gradient, and step on one GPU", "Network", *(f"{gpus:,} GPUs" for gpus in counts)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ranks", "sampler", "memory", "model"])
    parser.add_argument("--most-ranks", type=int, default=64, help="each takes about 200 MB (default: 64)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.part == "ranks":
            ranks(Path(scratch), args.most_ranks)
        elif args.part == "sampler":
            sampler()
        elif args.part == "memory":
            memory(Path(scratch))
        else:
            model()


if __name__ == "__main__":
    main()
