"""The parity checks: they train on the device, and compare losses and weights with a reference run.

The reference run uses ATen's kernels and half the ranks, usually on CPUs.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_high

from gpucheck.cases import Case
from gpucheck.context import CheckContext, NotRun
from gpucheck.fast_path import ATEN, NO_GRAPHS, NO_KERNELS
from harness import hdf5
from harness.events import events
from harness.process import Failure
from harness.programs import Keys

STEPS = 12
# Parity checks use SGD, because Adam would magnify rounding errors.
SGD_KEYS = {"optim.name": "sgd", "optim.weight_decay": 0.001, "optim.clip": 2}


@dataclass(frozen=True)
class Variant:
    keys: Keys
    limits: dict[str, float]
    """The largest relative error allowed in the loss, the gradient norm and the weights."""
    on_all_ranks: bool = True
    min_error: float = 0
    """The smallest error expected in the weights. Less would mean that the lower precision was not used."""
    dropout: float = 0
    """Most variants leave dropout off: its masks match across devices only if batches are padded alike."""
    reference_on_device: bool = False
    shared_keys: Keys = field(default_factory=dict)
    """The keys that the reference run has too."""


# The gradient limits are wider than the loss's, because rounding can flip a ReLU or a maximum, which changes
# a gradient by far more than the rounding error.
TIGHT = {"loss": 1e-3, "grad_norm": 1e-2, "weights": 2e-2}
LOOSE = {"loss": 1e-2, "grad_norm": 0.2, "weights": 0.35}
SLICED = {"run.precision": "fp32", "reduce.slice_mb": 0.02}

FP32 = Variant({"run.precision": "fp32"}, TIGHT)
# The bf16 check uses half the ranks. With one GPU that is one rank, so it works even if NCCL is broken.
BF16 = Variant({"run.precision": "bf16"}, LOOSE, on_all_ranks=False, min_error=5e-4)
EXTRAS = {
    "default-precision": Variant({}, {"loss": 5e-3, "grad_norm": 5e-2, "weights": 0.1}, on_all_ranks=False),
    "many-slices": Variant(SLICED, TIGHT),
    "bf16-gradients": Variant(
        SLICED | {"reduce.precision": "bf16"}, TIGHT | {"weights": 0.1}, min_error=2e-4
    ),
}
SHARDED = Variant(SLICED | {"optim.shard": "true"}, TIGHT)
DROPOUT = Variant({"run.precision": "fp32"}, TIGHT, on_all_ranks=False, dropout=0.1)
OWN_KERNELS = replace(DROPOUT, reference_on_device=True)
# The reference run does not recompute. The adapters begin at zero, so they need a higher learning rate.
RECOMPUTE = replace(FP32, keys={**FP32.keys, "model.recompute": "block"})
LORA = replace(FP32, shared_keys={"model.lora": "block.*", "model.lora_train": "head", "optim.lr": 0.1})
# Muon orthogonalises in bf16, which magnifies the rounding errors of a gradient's smallest directions.
MUON = Variant(
    {**FP32.keys}, LOOSE, shared_keys={"optim.name": "muon", "optim.lr": 0.005, "optim.epsilon": 1e-4}
)


def max_error(errors: Iterable[float]) -> float:
    """Returns the largest error. Unlike max(), it counts a NaN as infinite."""
    return max(math.inf if math.isnan(error) else error for error in errors)


def relative_error(expected: Sequence[float | None], got: Sequence[float | None]) -> float:
    if not expected or len(expected) != len(got):
        return math.inf
    return max_error(
        abs(b / a - 1) if a and b is not None else math.inf for a, b in zip(expected, got, strict=True)
    )


def weight_errors(first: Path, expected: Path, got: Path) -> dict[str, float]:
    """Returns each tensor's distance from the reference, divided by how far training moved the reference."""
    before, after, found = (
        {name: array.values() for name, array in arrays.items()}
        for arrays in hdf5.read([first, expected, got], "model")
    )
    moved = {name: math.dist(before[name], after[name]) for name in after}
    # A tensor whose true gradient is zero moves only by rounding, so divide by at least a tenth of the median
    # move. That median leaves out frozen tensors.
    floor = 0.1 * median_high(distance for distance in moved.values() if distance > 0)
    return {
        name: max_error([math.dist(after[name], found[name]) / max(moved[name], floor)]) for name in after
    }


def parity_keys(case: Case, variant: Variant, context: CheckContext) -> dict[str, object]:
    keys = context.keys_for(case, STEPS, variant.dropout) | SGD_KEYS | dict(variant.shared_keys)
    if not case.pretrain_steps:
        return keys
    run = context.session.scratch / f"head-start-{case.name}"
    own = {
        "run.device": "cpu",
        "optim.lr": 0.01,
        "batch.size": 8,
        "batch.lanes": 1,
        "scale.reference_batch": 8,
        "data.valid": "",
    }
    with context.session.lock(run):
        if not run.exists():
            context.train(run, context.keys_for(case, case.pretrain_steps) | own, 1)
    # Reset BatchNorm's running statistics. Errors are relative to how far a tensor moves, and converged
    # statistics barely move.
    return keys | {"model.init": run, "model.fresh": "*.running_*"}


def reference_for(case: Case, variant: Variant, context: CheckContext) -> Path:
    device = "cuda" if variant.reference_on_device else "cpu"
    name = "-".join(["reference", case.name, device, str(variant.dropout), *variant.shared_keys])
    run = context.session.scratch / name
    keys = {
        "run.device": device,
        "run.precision": "fp32",
        "checkpoint.every": "1step",
        "checkpoint.keep": STEPS,
        **NO_GRAPHS,
    }
    with context.session.lock(run):
        if not (run / f"checkpoints/step-{STEPS:08}.h5").exists():
            context.train(run, parity_keys(case, variant, context) | keys, context.session.half_ranks, ATEN)
    return run


def check_parity(case: Case, variant: Variant, context: CheckContext) -> str:
    session = context.session
    if variant.reference_on_device and session.device != "cuda":
        raise NotRun("on CPUs, every parity check compares dtrain's kernels with ATen's")
    if variant.reference_on_device and session.lacks_cuda_kernels:
        raise NotRun(NO_KERNELS)
    reference, run = reference_for(case, variant, context), context.folder / "run"
    ranks = session.ranks if variant.on_all_ranks else session.half_ranks
    try:
        start = context.train(run, {**parity_keys(case, variant, context), **variant.keys}, ranks)
    except Failure as failure:
        if variant is BF16 and "needs an Ampere GPU" in failure.output:
            raise NotRun("this GPU has no bf16") from failure
        raise

    def error_in(name: str, *kinds: str) -> float:
        expected, got = ([event[name] for event in events(side, *kinds)] for side in (reference, run))
        context.figures[f"{name}_series"] = {"reference": expected, "device": got}
        return relative_error(expected, got)

    latest = "checkpoints/latest.h5"
    tensors = weight_errors(reference / "checkpoints/step-00000001.h5", reference / latest, run / latest)
    furthest = sorted(tensors, key=tensors.__getitem__, reverse=True)[:5]
    errors = {
        "loss": error_in("loss", "step", "valid"),
        "grad_norm": error_in("grad_norm", "step"),
        "weights": tensors[furthest[0]],
    }
    context.figures |= {
        "ranks": ranks,
        "precision": start["precision"],
        "errors": errors,
        "limits": variant.limits,
        "furthest_tensors": {name: tensors[name] for name in furthest},
    }
    violations = [
        f"{name} off by {errors[name]:.1e}, over {limit:g}"
        for name, limit in variant.limits.items()
        if errors[name] > limit
    ]
    context.require(not violations, "; ".join(violations))
    context.require(
        errors["weights"] >= variant.min_error,
        f"the weights are within {errors['weights']:.1e} of fp32's, so bf16 was not used",
    )
    # The per-step series show where a failing run diverged, so a passing check drops them.
    del context.figures["loss_series"], context.figures["grad_norm_series"]
    return "errors: " + ", ".join(f"{name} {error:.0e}" for name, error in errors.items())
