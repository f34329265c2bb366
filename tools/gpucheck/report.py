"""Writes the results file again after each check, and prints the table of results."""

import json
import math
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from gpucheck.context import Session
from gpucheck.fast_path import NO_KERNELS
from gpucheck.throughput import speed_verdict

PASSED, FAILED, OUT_OF_TIME, NOT_RUN = "passed", "failed", "out of time", "not run"
NO_GPU = {
    "cpu": "no GPU was used, so the check was made on CPUs",
    "test device": "the check was made on the test device, which is not a GPU",
}


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str
    seconds: float = 0
    figures: dict[str, object] = field(default_factory=dict)
    output: str = ""


def as_json(value: object) -> object:
    """Replaces infinities and NaNs with strings, because JSON cannot represent them."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Report:
    def __init__(
        self, path: Path, session: Session, facts: dict[str, object], not_run_reasons: dict[str, str]
    ) -> None:
        """`not_run_reasons` maps every check's name to the reason that is shown until it has run."""
        self.path, self.session, self.facts = path, session, facts
        self.outcomes = {name: Outcome(NOT_RUN, reason) for name, reason in not_run_reasons.items()}
        self.started, self.began = datetime.now().astimezone(), time.monotonic()
        self.has_heading = self.is_complete = False
        self.write()

    def count(self, status: str) -> int:
        return sum(outcome.status == status for outcome in self.outcomes.values())

    @property
    def result(self) -> str:
        if self.count(FAILED):
            return FAILED
        if not self.is_complete:
            return "incomplete"
        return OUT_OF_TIME if self.count(OUT_OF_TIME) else PASSED

    def entry(self, name: str) -> dict[str, object]:
        outcome, mode = self.outcomes[name], self.session.mode
        on_gpu = (outcome.status, outcome.reason) if mode == "gpu" else (NOT_RUN, NO_GPU[mode])
        return {"name": name, **vars(outcome), "on_gpu": dict(zip(("status", "reason"), on_gpu, strict=True))}

    def write(self) -> None:
        session = self.session
        widest = max(session.launches, key=lambda start: start["ranks"], default={})
        results = {
            "result": self.result,
            "mode": session.mode,
            "quick": session.quick,
            "started": self.started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self.began, 1),
            **self.facts,
            "launch": {key: widest.get(key) for key in ("nodes", "ranks", "device_name", "transport")},
            "ranks_share_a_gpu": session.device == "cuda" and session.ranks > session.slots,
            "kernels": session.kernels,
            "launch_seconds": round(session.budget.launch_s, 1),
            "jobs": session.jobs,
            "speed": vars(verdict) if (verdict := speed_verdict(session)) else None,
            "warnings": dict(session.warnings),
            "checks": [self.entry(name) for name in self.outcomes],
        }
        partial = self.path.with_name(f".{self.path.name}.part")
        partial.write_text(json.dumps(as_json(results), indent=1) + "\n")
        partial.replace(self.path)

    def row(self, name: str, status: str, on_gpu: str, seconds: str, text: str) -> None:
        statuses = f"{status:<13}" if self.session.mode == "gpu" else f"{status:<13}{on_gpu:<9}"
        print(f"{name:<{max(map(len, self.outcomes))}}  {statuses}{seconds:>4}  {text}".rstrip(), flush=True)

    def add(self, name: str, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        self.write()
        if not self.has_heading:
            self.has_heading = True
            self.row("check", self.session.mode, "gpu", "s", "")
        self.row(name, outcome.status, NOT_RUN, f"{outcome.seconds:.0f}", outcome.reason)

    def finish(self) -> None:
        self.is_complete = True
        self.write()
        for message in self.session.warnings.values():
            print(f"warning: {message}")
        if self.session.lacks_cuda_kernels:
            print(f"warning: {NO_KERNELS}")
        if verdict := speed_verdict(self.session):
            print(f"speed: {verdict}")
        statuses = (PASSED, FAILED, OUT_OF_TIME, NOT_RUN)
        counts = ", ".join(f"{self.count(status)} {status}" for status in statuses)
        caveat = "" if self.session.mode == "gpu" else " Nothing ran on a GPU."
        print(f"\n{counts}, in {time.monotonic() - self.began:.0f} s.{caveat} The results are in {self.path}")
        if self.count(OUT_OF_TIME):
            print("To finish what ran out of time, give a larger --budget, or name those checks with --only.")
