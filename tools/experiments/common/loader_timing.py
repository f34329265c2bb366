"""Times Python data loaders against one of dtrain's, in alternating trials on one core."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from experiments.common.runs import print_table


def time_loaders(
    driver: Sequence[Path | str], pipelines: Mapping[str, Callable[[], object]], trials: int
) -> dict[str, list[float]]:
    """Returns each pipeline's CPU seconds in each trial.

    An extra, first trial warms up and fills the cache.
    """
    seconds: dict[str, list[float]] = {}
    with subprocess.Popen(driver, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:
        assert ours.stdout
        for trial in range(trials + 1):
            for name, load_all in pipelines.items():
                start = time.thread_time()
                load_all()
                seconds.setdefault(name, []).append(time.thread_time() - start)
            for name, pipeline in {"dtrain": "plain", "dtrain from its cache": "cached"}.items():
                print(trial, pipeline, file=ours.stdin, flush=True)
                seconds.setdefault(name, []).append(float(ours.stdout.readline()))
    return {name: times[1:] for name, times in seconds.items()}


def print_throughput(seconds: Mapping[str, list[float]], images: int) -> None:
    first = next(iter(seconds.values()))
    rows = []
    for pipeline, times in seconds.items():
        speedups = sorted(theirs / ours for theirs, ours in zip(first, times, strict=True))
        throughput = f"{images / statistics.median(times):,.0f}"
        rows.append(
            [
                pipeline,
                throughput,
                f"{statistics.median(speedups):.2f}× ({speedups[0]:.2f} to {speedups[-1]:.2f})",
            ]
        )
    print_table(["Pipeline", "Images a second", "Against the first (least to most)"], rows)
