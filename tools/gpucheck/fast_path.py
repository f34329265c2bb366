"""Checks that a GPU run used CUDA graphs and dtrain's kernels, since its losses do not show a fallback."""

from pathlib import Path

from harness.events import events
from harness.process import Environment, Failure
from harness.programs import Keys

ATEN = {"DTRAIN_KERNELS": "aten"}
NO_GRAPHS = {"run.graphs": "off"}
EAGER_TASKS = ("ctc", "transducer", "script")
"""These tasks read values on the host during a step, so they cannot use CUDA graphs."""
NO_KERNELS = "dtrain ran ATen's kernels, not its own: it was built without nvcc, or DTRAIN_KERNELS is aten"


def require_fast_path(run: Path, keys: Keys, environment: Environment) -> None:
    start = events(run, "start")[-1]
    if start["device"] == "cpu":
        return
    kinds = ["kernel_fallback"] + ["graph_fallback"] * (keys.get("task") != "script")
    if fallbacks := [event for event in events(run, "warning") if event["kind"] in kinds]:
        raise Failure("; ".join(f"{event['kind']}: {event['message']}" for event in fallbacks))
    expected = keys.get("task") not in EAGER_TASKS and keys.get("run.graphs") != "off"
    if start["graphs"] != expected:
        raise Failure(f"it ran {'without' if expected else 'with'} CUDA graphs, and should not have")
    if (environment or {}).get("DTRAIN_KERNELS") == "aten" and start["kernels"] != "aten":
        raise Failure(f"DTRAIN_KERNELS was aten, and it ran the {start['kernels']} kernels")
