"""Checks that the default recipe learns, and that its checkpoint gets the same score on a CPU."""

import json
from pathlib import Path

from gpucheck.budget import OutOfTime
from gpucheck.context import CheckContext
from harness.events import events
from harness.programs import DTRAIN

# With two lanes on CPUs, the whole recipe gets 66% of the held-out words right, and the short run 28%.
LANES = 2
FULL_RUN_MIN_ACCURACY = 0.63
SHORT_RUN_MIN_ACCURACY = 0.2
SHORT = {"schedule.length": "400steps"}
MIN_STEPS_TO_SCORE = 1500
"""After this many steps, a full run that was stopped for time is well above the short run's minimum accuracy.
"""
MAX_SECONDS = 170
EVAL_SECONDS = 30
EVAL_TOLERANCE = 0.01


def evaluate(context: CheckContext, run: Path, device: str) -> float:
    command = [DTRAIN, "eval", run, "--json", "--run.device", device, "--run.threads", 1]
    output = context.launch("dtrain eval", command, context.session.slots, work=EVAL_SECONDS)
    return float(json.loads(output[output.index('{"event"') :].splitlines()[0])["accuracy"])


def check_recipe(context: CheckContext) -> str:
    session = context.session
    run = context.folder / "run"
    is_short = session.uses_short_runs
    budget = session.budget
    seconds = min(budget.left() - 3 * budget.launch_s - EVAL_SECONDS, MAX_SECONDS * budget.timeout_scale)
    length = SHORT if is_short else {"run.stop_after": f"{max(seconds, 5):.0f}s"}
    start = context.train(run, {"batch.lanes": LANES, **length}, min(LANES, session.slots), work=MAX_SECONDS)

    steps, end, validations = events(run, "step"), events(run, "end")[-1], events(run, "valid")
    is_full_run = not is_short and end["reason"] == "finished"
    floor = FULL_RUN_MIN_ACCURACY if is_full_run else SHORT_RUN_MIN_ACCURACY
    typical = steps[len(steps) // 2]
    context.figures |= {
        "whole_recipe": is_full_run,
        "steps": end["step"],
        "total_steps": start["total_steps"],
        "seconds": end["seconds"],
        "samples_per_s_with_validation": sum(step["samples"] for step in steps) / end["seconds"],
        "step_time": typical["time"],
        "max_gpu_memory_mb": steps[-1].get("max_gpu_memory_mb"),
        "floor": floor,
    }
    skipped = sum(step["skipped"] for step in steps)
    context.require(skipped == 0, f"{skipped} steps were not finite")
    stopped = f"stopped for time at step {end['step']} of {start['total_steps']}"
    if not is_short and not is_full_run and end["step"] < MIN_STEPS_TO_SCORE:
        raise OutOfTime(stopped)

    scores = {
        f"eval on {device}": evaluate(context, run, device) for device in sorted({"cpu", session.device})
    }
    # A run that was stopped for time may not have reached a validation.
    if validations:
        scores["validation"] = max(valid["accuracy"] for valid in validations)
    accuracy = min(scores.values())
    context.figures |= {"accuracy": accuracy, "scores": scores}
    summary = ", ".join(f"{score:.1%} in {name}" for name, score in scores.items())
    context.require(max(scores.values()) - accuracy <= EVAL_TOLERANCE, f"one checkpoint scores {summary}")
    context.require(accuracy >= floor, f"the accuracy is {accuracy:.1%}, below the floor of {floor:.0%}")
    if not is_short and not is_full_run:
        raise OutOfTime(f"{stopped}, with an accuracy of {accuracy:.1%}")
    return f"{accuracy:.1%} (floor {floor:.0%}), {'the whole recipe' if is_full_run else 'a short run'}"
