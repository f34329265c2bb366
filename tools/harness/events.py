"""Reads events from a run's metrics.jsonl."""

import json
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def events(run: Path, *kinds: str) -> list[Event]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] in kinds]
