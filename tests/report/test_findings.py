"""dtrain report on the recorded logs of runs with an injected fault, and of healthy ones.

findings_test.cpp tests the thresholds of each rule.
"""

import re

import pytest

from experiments.findings import FAULTS
from programs import ROOT, Run
from recorded_runs import RECORDED, recorded, report
from sharing import shared_fixture

pytestmark = pytest.mark.quick

FAULTY = {name: fault.kind for name, fault in FAULTS.items() if fault.kind}
HEALTHY = sorted(path.stem for path in RECORDED.glob("healthy-*.zip"))
REMEDIES = {
    "loader_bound": "data.workers",
    "bucket_mismatch": "bucket.agree",
    "straggler": "run.threads",
    "network_bound": "batch.accumulate",
    "padding": "bucket.count",
    "validation_bound": "valid.every",
    "checkpoint_bound": "checkpoint.every",
    "compute_bound": "scale.max_batch",
    "runaway_decoding": "schedule.length",
    "not_learning": "optim.lr",
    "diverged": "optim.lr",
    "not_generalising": "data.valid",
    "batch_too_large": "scale.max_batch",
}


@shared_fixture
def reported(folder):
    """Runs dtrain report once on all the recorded runs, and returns its JSON."""
    return report(*(recorded(name, folder / name) for name in [*FAULTY, *HEALTHY]))


def of_run(name, rows):
    return [row for row in rows if row["run"] == name]


def test_every_kind_of_finding_has_a_recorded_run_and_is_in_the_manual():
    assert set(FAULTY.values()) == set(REMEDIES)
    assert set(REMEDIES) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/report.md").read_text()))


@pytest.mark.parametrize("name", FAULTY)
def test_an_injected_fault_comes_first_with_its_evidence_its_cost_and_a_key(reported, name):
    first = of_run(name, reported["findings"])[0]
    assert first["kind"] == FAULTY[name]
    # These two name other keys first where the log shows that those would help more.
    places = slice(None) if first["kind"] in ("not_learning", "compute_bound") else slice(1)
    assert REMEDIES[FAULTY[name]] in first["keys"][places]
    assert re.search(r"\d", first["evidence"])
    assert 0 < first["cost_s"] <= of_run(name, reported["runs"])[0]["seconds"]
    assert not re.search(r"\b(nan|inf)\b", first["message"])
    assert (first["keys"][0] == "optim.name") == name.startswith("sgd")
    for key in first["keys"]:
        assert key in first["remedy"]
        assert f"| `{key}` |" in (ROOT / "docs/reference/config.md").read_text()


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_has_no_finding_in_its_report_or_its_log(reported, name):
    assert len(of_run(name, reported["runs"])) == 1
    assert of_run(name, reported["findings"]) == []
    assert Run(recorded(name)).findings() == []


def test_a_finding_is_a_warning_while_the_run_goes_on():
    run = Run(recorded("validation"))
    (warning,) = (event for event in run.findings() if event["kind"] == "validation_bound")
    assert warning["step"] < run.events("end")[0]["step"]
    assert "valid.every" in warning["message"]
