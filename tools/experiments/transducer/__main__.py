"""Compares the transducer's loss with torchaudio's in value, memory and time, on one thread.

Both sides run the joiner too, forward and backward, in a process of their own. Memory is that process's
peak, less what it held before. An error is the largest difference, over the largest value of the reference.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from experiments.common.runs import print_table
from experiments.transducer.peer import INPUTS
from harness.programs import DTRAIN

SIDES = {
    "dtrain": [str(DTRAIN.resolve().parent / "transducer-loss")],
    "torchaudio": [sys.executable, "-m", "experiments.transducer.peer"],
}
Tensors = dict[str, Tensor]


def random_case(batch: int, frames: int, tokens: int, classes: int, width: int) -> Tensors:
    torch.manual_seed(0)
    return {
        "encoded": torch.randn(batch, frames, width),
        "predicted": torch.randn(batch, tokens + 1, width),
        "weight": torch.randn(classes, width) / width**0.5,
        "bias": torch.randn(classes),
        "labels": torch.randint(1, classes, (batch, tokens)),
        "frames": torch.full((batch,), frames),
        "counts": torch.full((batch,), tokens),
    }


def run(side: str, case: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file(case, source)
        subprocess.run([*SIDES[side], source, out], check=True)
        return {name: values.clone() for name, values in load_file(out).items()}


def in_double_precision(case: Tensors) -> Tensors:
    """Graves's recursion along the lattice's diagonals, with autograd's gradients, an utterance at a time."""
    leaves = {name: case[name].double().requires_grad_() for name in INPUTS}
    losses = []
    for i, labels in enumerate(case["labels"]):
        hidden = (leaves["encoded"][i, :, None] + leaves["predicted"][i]).tanh()
        log_probs = (hidden @ leaves["weight"].T + leaves["bias"]).log_softmax(2)
        frames, rows = log_probs.shape[:2]
        u = torch.arange(rows)
        t = torch.arange(frames + rows - 1)[:, None] - u
        outside = torch.where((t < 0) | (t >= frames), -1e9, 0)
        t = t.clamp(0, frames - 1)
        blanks, tokens = (
            log_probs[t, u, 0] + outside,
            log_probs[t, u, labels[u.clamp(max=rows - 2)]] + outside,
        )
        reached = torch.where(u == 0, 0, -1e9).double()
        for blank, token in zip(blanks, tokens, strict=True):
            reached = (reached + blank).logaddexp(
                torch.nn.functional.pad((reached + token)[:-1], (1, 0), value=-1e9)
            )
        (-reached[-1]).backward()
        losses.append(-reached[-1].detach())
    gradients = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
    return {"losses": torch.stack(losses)} | gradients


def errors(got: Tensors, reference: Tensors) -> list[str]:
    loss, *gradients = (
        float((got[name] - reference[name]).abs().max() / reference[name].abs().max())
        for name in ("losses", *INPUTS)
    )
    return [f"{loss:.0e}", f"{max(gradients):.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "batch": 8,
        "frames": 375,
        "tokens": 80,
        "classes": 500,
        "width": 512,
        "turns": 3,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.set_num_threads(1)
    case = random_case(options.batch, options.frames, options.tokens, options.classes, options.width)
    turns = [{side: run(side, case) for side in SIDES} for _ in range(options.turns)]
    exact = in_double_precision(case)
    print_table(
        ["Loss", "Memory", "Time", "Error of the loss", "Of the gradients"],
        [
            [
                side,
                f"{median(float(turn[side]['bytes']) for turn in turns) / 1e6:,.0f} MB",
                f"{median(float(turn[side]['seconds']) for turn in turns):.2f} s",
                *errors(turns[0][side], exact),
            ]
            for side in SIDES
        ],
    )
    loss, gradients = errors(turns[0]["dtrain"], turns[0]["torchaudio"])
    print(f"\nThe two differ by {loss} in the loss, and by {gradients} in the gradients.")


main()
