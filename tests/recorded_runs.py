"""Opens the logs of real runs, which `tools/experiment.sh findings --record tests/report/recorded` makes."""

import json
import shutil
from pathlib import Path

from programs import ROOT, dtrain

RECORDED = ROOT / "tests/report/recorded"


def recorded(name, folder=None):
    folder = Path(folder or name)
    shutil.unpack_archive(RECORDED / f"{name}.zip", folder)
    return folder


def rewrite(folder, change):
    """Edits a run's metrics.jsonl. `change` takes the list of events, and returns the new list."""
    log = folder / "metrics.jsonl"
    events = change([json.loads(line) for line in log.read_text().splitlines()])
    log.write_text("".join(json.dumps(event) + "\n" for event in events))
    return folder


def report(*runs):
    return json.loads(dtrain("report", *runs, "--json").stdout)
