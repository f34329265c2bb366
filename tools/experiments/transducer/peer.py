"""Does what transducer_loss.cpp does, with a joiner in PyTorch and torchaudio's `rnnt_loss`."""

import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torchaudio.functional import rnnt_loss

INPUTS = ("encoded", "predicted", "weight", "bias")


def status_bytes(name: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(name) + 1])


def main(source: str, out: str) -> None:
    torch.set_num_threads(1)
    given = load_file(source)
    encoded, predicted, weight, bias = (given[name].requires_grad_() for name in INPUTS)
    before, start = status_bytes("VmRSS:"), time.perf_counter()
    logits = torch.nn.functional.linear((encoded[:, :, None] + predicted[:, None]).tanh(), weight, bias)
    targets = (given[name].int() for name in ("labels", "frames", "counts"))
    losses = rnnt_loss(logits, *targets, blank=0, reduction="none")
    del logits
    gradients = torch.autograd.grad(losses.sum(), (encoded, predicted, weight, bias))
    costs = {
        "seconds": torch.tensor(time.perf_counter() - start),
        "bytes": torch.tensor(status_bytes("VmHWM:") - before),
    }
    save_file(costs | {"losses": losses.detach()} | dict(zip(INPUTS, gradients, strict=True)), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
