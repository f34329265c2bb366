"""A run's time breakdown (the `account` event), its trace and its TensorBoard files."""

import json
from collections import Counter
from itertools import pairwise

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from programs import Run, dtrain, error_of, train, train_flags
from standin_device import train_on_device

STEP_PHASES = ["data", "compute", "wait", "reduce", "update"]
PHASES = [*STEP_PHASES, "validation", "saving", "logging", "startup"]


def validated(keys):
    return keys | {"data.valid": keys["data.train"]}


def scalars(run):
    reader = EventAccumulator(str(run.folder / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    return {tag: [(one.step, one.value) for one in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}


@pytest.mark.parametrize("on", [train, train_on_device])
def test_the_account_has_every_phase_of_every_rank_and_agrees_with_the_steps(recipes, on):
    run = on(validated(recipes["transformer"]) | {"batch.lanes": 3}, ranks=2)
    account = run.events("account")[-1]
    ranks, steps = account["ranks"], run.events("step")
    assert (account["steps"], sorted(ranks["lanes"]), account["same_bucket"]) == (len(steps), [1, 2], 1)
    assert all(min(ranks[phase]) > 0 for phase in ("compute", "validation", "startup"))
    assert sum(sum(ranks[phase]) for phase in PHASES) / 2 == pytest.approx(account["seconds"], abs=1e-3)
    for phase in STEP_PHASES:
        assert sum(step["time"][phase] for step in steps) == pytest.approx(sum(ranks[phase]) / 2, abs=1e-3)
    assert "run/report.html" in run.done.stdout
    assert "</html>" in (run.folder / "report.html").read_text()


def test_a_run_that_fails_has_a_report_that_says_why(recipes):
    done = dtrain(*train_flags(recipes["mlp"] | {"optim.name": "sgd", "optim.lr": 1e30}), status=1)
    assert "not finite" in error_of(done)
    assert "diverged: " in done.stdout
    page = (Run("run").folder / "report.html").read_text()
    assert "diverged" in page
    assert "not finite" in page


@pytest.mark.parametrize("on", [train, train_on_device])
def test_the_trace_has_each_ranks_steps_end_to_end_and_its_loader(recipes, on):
    run = on(recipes["transformer"] | {"log.trace": "5steps"}, ranks=2)
    events = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    names = {(one["name"], one["tid"]): one["args"]["name"] for one in events if one["ph"] == "M"}
    ranks = {tid: name for (what, tid), name in names.items() if what == "process_name"}
    assert [name.split(" on ")[0] for name in ranks.values()] == ["rank 0", "rank 1"]
    for pid in ranks:
        stretches = [one for one in events if one["ph"] == "X" and one["pid"] == pid]
        main = [one for one in stretches if names["thread_name", one["tid"]] == "main"]
        assert all(abs(one["ts"] + one["dur"] - then["ts"]) <= 1 for one, then in pairwise(main))
        assert min(one["ts"] for one in stretches) >= 0
        for name in (*STEP_PHASES, "load"):
            assert {one["args"]["step"] for one in stretches if one["name"] == name} == {1, 2, 3, 4, 5}, name
        assert Counter(one["name"] for one in main)["startup"] == 1


def test_a_trace_that_cannot_be_written_does_not_end_the_run(recipes):
    run = train(recipes["mlp"] | {"run.stop_after": "1step", "batch.lanes": 2})
    (run.folder / "trace.json/in the way").mkdir(parents=True)
    assert "there is no trace" in dtrain("--run.dir", "run", "--log.trace", "2steps", ranks=2).stderr
    assert run.status() == "finished"


@pytest.mark.quick
def test_a_finding_at_the_end_of_a_short_run_is_a_warning_event(recipes):
    run = train(
        recipes["cnn"] | {"optim.lr": 1e-9, "schedule.length": "300steps", "schedule.warmup": "0steps"}
    )
    assert "not_learning" in [finding["kind"] for finding in run.findings()]
    assert json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[-1])["event"] == "end"


def test_there_is_no_trace_unless_it_is_asked_for(recipes):
    assert not (train(recipes["mlp"]).folder / "trace.json").exists()


@pytest.mark.quick
def test_tensorboard_reads_the_values_of_the_log(recipes):
    run = train(validated(recipes["cnn"]), ranks=2)
    found = scalars(run)
    for tag, kind, field in [
        ("train/loss", "step", "loss"),
        ("train/lr", "step", "lr"),
        ("valid/accuracy", "valid", "accuracy"),
    ]:
        assert [step for step, _ in found[tag]] == run.column(kind, "step")
        assert [value for _, value in found[tag]] == pytest.approx(run.column(kind, field), rel=1e-6)
    assert "time/wait" in found


def test_tensorboard_shows_each_step_once_after_going_back_to_a_checkpoint(recipes):
    run = train(recipes["mlp"] | {"checkpoint.every": "5steps", "run.stop_after": "12steps"})
    newest = run.latest.resolve()
    newest.write_bytes(newest.read_bytes()[:100])
    dtrain("--run.dir", "run")
    assert run.column("start", "step") == [0, 10]
    assert [step for step, _ in scalars(run)["train/loss"]] == run.column("step", "step")
