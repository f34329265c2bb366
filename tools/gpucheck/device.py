"""The first check, in which one rank takes a few steps. It decides which device the other checks use."""

from gpucheck.cases import TRANSFORMER
from gpucheck.context import CheckContext
from harness.events import events
from harness.process import Failure


def check_device(context: CheckContext) -> str:
    session = context.session
    run = context.folder / "run"
    try:
        start = context.train(run, context.keys_for(TRANSFORMER, 3) | {"data.valid": ""}, ranks=1)
        session.device = "cpu" if start["device"] == "cpu" else "cuda"
    except Failure as failure:
        if session.device == "auto":
            has_trained = any(start["device"] != "cpu" for start in session.launches)
            session.device = "cuda" if has_trained or "was given GPUs" in failure.output else "cpu"
        raise
    losses = [step["loss"] for step in events(run, "step")]
    context.figures["losses"] = losses
    context.require(len(losses) == 3 and None not in losses, f"three steps gave the losses {losses}")
    return f"{start['device_name']}, {start['kernels']} kernels, graphs {'on' if start['graphs'] else 'off'}"
