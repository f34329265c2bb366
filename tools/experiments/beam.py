"""Times a seq2seq run's beam search against an uncached one in PyTorch, and compares their outputs."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import torch

from dtrain.inference.search import search
from dtrain.inference.seq2seq import Translator
from dtrain.models.transformer import Transformer
from dtrain.weights.source import open_source
from harness.process import Failure, execute
from harness.programs import DTRAIN
from twins.run import ReferenceRun

BATCHES = {"one sentence at a time": 1, "in sorted batches of 32": 32}


def plain_search(reference: ReferenceRun, translator: Translator, batch: int) -> tuple[list[str], float]:
    """Runs the uncached PyTorch beam search, and returns its outputs as text and the seconds that it took."""
    settings = translator.settings()
    assert isinstance(reference.model, Transformer)
    order = sorted(range(len(reference.inputs)), key=lambda position: len(reference.inputs[position]))
    outputs: dict[int, list[int]] = {}
    start = time.perf_counter()
    for first in range(0, len(order), batch):
        positions = order[first : first + batch]
        found = search(reference.model, [reference.inputs[position] for position in positions], settings)
        outputs.update(zip(positions, found, strict=True))
    seconds = time.perf_counter() - start
    return [translator.target.decode(outputs[position]) for position in range(len(order))], seconds


def compare(checkpoint: Path, data: Path, trials: int) -> None:
    reference = ReferenceRun(checkpoint)
    if reference.task != "seq2seq":
        raise Failure(f"{checkpoint} is not of a seq2seq model")
    translator = Translator(open_source(checkpoint).description())
    reference.use_data(data)
    reference.model.eval()
    keys = ["--run.threads", 1, "--run.device", "cpu", "--valid.ema", "false"]
    dtrain_lines = execute("dtrain", [DTRAIN, "predict", checkpoint, data, *keys]).splitlines()[
        -len(reference.inputs) :
    ]
    ratios: dict[str, list[float]] = {name: [] for name in BATCHES}
    for _ in range(trials):
        printed = execute("dtrain", [DTRAIN, "eval", checkpoint, "--data", data, "--json", *keys])
        own_seconds = json.loads(printed.splitlines()[-1])["seconds"]
        for name, batch in BATCHES.items():
            lines, seconds = plain_search(reference, translator, batch)
            same = sum(a == b for a, b in zip(dtrain_lines, lines, strict=True))
            print(
                f"dtrain {own_seconds:.1f} s, {name} {seconds:.1f} s; {same} of {len(dtrain_lines)} the same"
            )
            ratios[name].append(seconds / own_seconds)
    for name, each in ratios.items():
        print(f"{statistics.median(each):.1f}x as fast as {name} ({min(each):.1f} to {max(each):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/experiment.sh beam", description=__doc__)
    parser.add_argument(
        "checkpoint", type=Path, help="a checkpoint file; its weights are used, not their moving average"
    )
    parser.add_argument("data", type=Path, help="the shards to translate")
    parser.add_argument("--turns", dest="trials", type=int, default=3, help="trials to run (default: 3)")
    args = parser.parse_args()
    if not args.checkpoint.is_file() or args.trials < 1:
        parser.error("give a checkpoint file, such as RUN/checkpoints/latest.h5, and at least one trial")
    torch.set_num_threads(1)
    try:
        compare(args.checkpoint.absolute(), args.data.absolute(), args.trials)
    except Failure as failure:
        sys.exit(f"{failure}\n{failure.output}")


if __name__ == "__main__":
    main()
