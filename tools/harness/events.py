"""Reads a run's logs: the events in metrics.jsonl, and the records that log.samples writes."""

import json
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def events(run: Path, *kinds: str) -> list[Event]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] in kinds]


def sample_log(run: Path) -> list[Event]:
    """Returns the record of each lane's batch in each step, ordered by step and then by lane."""
    lines = [line for log in run.glob("samples/*.jsonl") for line in log.read_text().splitlines()]
    return sorted(map(json.loads, lines), key=lambda record: (record["step"], record["lane"]))
