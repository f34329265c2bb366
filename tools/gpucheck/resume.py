"""The resume checks: a run that stops twice and ends on fewer ranks must equal an unbroken run without
graphs.
"""

from pathlib import Path
from statistics import mean

from gpucheck.cases import TRANSFORMER, Case
from gpucheck.context import CheckContext, NotRun
from gpucheck.fast_path import NO_GRAPHS
from harness import hdf5
from harness.events import events
from harness.programs import Keys

STEPS_PER_LAUNCH = 6
FP16_STEPS_PER_LAUNCH = 20
"""fp16 needs more steps, because the initial loss scale may be too large, and steps that overflow are
skipped.
"""
# Turn on everything that has state to save: the optimizer's moments and the moving average.
KEYS = {
    "run.reproducible": "true",
    "optim.name": "adamw",
    "optim.lr": 0.002,
    "optim.ema": 0.9,
}
FP16_KEYS = {"run.precision": "fp16", "model.width": 32, "model.layers": 1, "model.ffn": 64, "optim.lr": 0.01}


def train_twice(
    context: CheckContext, keys: Keys, steps_per_launch: int, resumed_keys: Keys | None = None
) -> tuple[Path, Path]:
    """Trains one unbroken run, and one in three launches that also has `resumed_keys`.

    Returns their folders in that order.
    """
    session = context.session
    unbroken, resumed = context.folder / "unbroken", context.folder / "resumed"
    context.train(unbroken, {**keys, **(NO_GRAPHS if session.device == "cuda" else {})}, session.ranks)
    rank_counts = context.figures["ranks"] = [session.ranks, session.ranks, session.half_ranks]
    for number, ranks in enumerate(rank_counts):
        stop = {"run.stop_after": f"{steps_per_launch}steps"} if number + 1 < len(rank_counts) else {}
        began = context.train(resumed, {**keys, **(resumed_keys or {}), **stop}, ranks)["step"]
        context.require(
            began == number * steps_per_launch,
            f"launch {number + 1} began at step {began}, not {number * steps_per_launch}",
        )
    return unbroken, resumed


def require_same_steps(
    context: CheckContext, runs: tuple[Path, Path], field: str, steps_per_launch: int
) -> None:
    expected, got = ([step[field] for step in events(run, "step")] for run in runs)
    context.require(
        len(expected) == len(got) == 3 * steps_per_launch, f"the {field} was {expected}, and then {got}"
    )
    # The launch in which the runs first differ points to the cause: a wrong graph or a nondeterministic
    # kernel in the first, lost state in the second, and an inexact all-reduce in the third.
    has_graphs = events(runs[1], "start")[0]["graphs"]
    stages = [
        "with graphs and before any stop" if has_graphs else "before any stop",
        "after resuming on the same ranks",
        "after resuming on other ranks",
    ]
    for step, (first, second) in enumerate(zip(expected, got, strict=True)):
        context.require(
            first == second,
            f"the {field} of step {step + 1}, {stages[step // steps_per_launch]}, is {second}, not {first}",
        )


def require_same_state(context: CheckContext, runs: tuple[Path, Path]) -> list[str]:
    """Requires both runs' last checkpoints to hold identical tensors, and returns the tensors' names."""
    ours, theirs = hdf5.read([run / "checkpoints/latest.h5" for run in runs], "model", "optimizer", "ema")
    different = [name for name in ours if ours[name] != theirs.get(name)]
    context.figures |= {"tensors": len(ours), "different_tensors": different}
    context.require(not different, f"{len(different)} of {len(ours)} tensors differ at the end")
    return list(ours)


def check_resume(case: Case, context: CheckContext, resumed_keys: Keys | None = None) -> str:
    keys = context.keys_for(case, 3 * STEPS_PER_LAUNCH, dropout=0.1) | KEYS
    if case is TRANSFORMER:
        keys |= {"model.attention_dropout": 0.1, "model.activation_dropout": 0.1}
    runs = train_twice(context, keys, STEPS_PER_LAUNCH, resumed_keys)
    losses = [step["loss"] for step in events(runs[0], "step")]
    context.require(None not in losses, f"the losses are {losses}")
    require_same_steps(context, runs, "loss", STEPS_PER_LAUNCH)
    tensors, starts = require_same_state(context, runs), events(runs[1], "start")
    ranks = ", ".join(str(start["ranks"]) for start in starts)
    graphs = ", with graphs and without" if starts[0]["graphs"] else ""
    return f"{len(tensors)} tensors byte-equal, through {ranks} ranks{graphs}"


def check_sharded(context: CheckContext) -> str:
    """A sharded run that stops twice must equal an unbroken one that is not sharded."""
    if context.session.ranks < 2:
        raise NotRun("it needs two ranks or more")
    summary = check_resume(TRANSFORMER, context, {"optim.shard": "true"})
    context.require(events(context.folder / "resumed", "start")[0]["sharded"], "the run was not sharded")
    return summary


def check_fp16(context: CheckContext) -> str:
    if context.session.device != "cuda":
        raise NotRun("fp16 is for GPUs")
    keys = context.keys_for(TRANSFORMER, 3 * FP16_STEPS_PER_LAUNCH, dropout=0.1) | KEYS | FP16_KEYS
    runs = train_twice(context, keys, FP16_STEPS_PER_LAUNCH)
    precision, steps = events(runs[1], "start")[-1]["precision"], events(runs[1], "step")
    context.require(precision == "fp16", f"it trained in {precision}")
    losses = [step["loss"] for step in steps if not step["skipped"]]
    scales = [step["loss_scale"] for step in steps]
    skipped = len(steps) - len(losses)
    context.figures |= {"skipped": skipped, "losses": losses, "loss_scales": scales}
    context.require(skipped <= FP16_STEPS_PER_LAUNCH, f"{skipped} of {len(steps)} steps overflowed")
    first, last = losses[0], mean(losses[-5:])
    context.require(last < 0.9 * first, f"the loss went from {first:.2f} only to {last:.2f}")
    for field in ("loss_scale", "loss"):
        require_same_steps(context, runs, field, FP16_STEPS_PER_LAUNCH)
    has_scale = any(name.startswith("optimizer/loss_scale") for name in require_same_state(context, runs))
    context.require(has_scale, "the checkpoint has no loss scale")
    return (
        f"loss {first:.2f} to {last:.2f}, scale {scales[0]:g} to {scales[-1]:g}, {skipped} skipped; resumes"
    )
