"""How dtrain report handles its arguments and compares runs. run_log_test.cpp tests damaged logs."""

import json
from pathlib import Path

import pytest

from programs import Run, dtrain, error_of, train
from recorded_runs import recorded, report, rewrite


def refusal(*arguments):
    return error_of(dtrain("report", *arguments, status=2))


def test_runs_are_compared_with_the_one_of_fewest_ranks():
    def on_one_rank_and_slower(events):
        events[0]["ranks"] = 1
        phases = report(fast)["runs"][0]["time"]
        for event in events:
            if event["event"] == "account":
                event["ranks"] |= {name: [1.5 * t for t in event["ranks"][name]] for name in phases}
            if "elapsed_s" in event:
                event["elapsed_s"] *= 1.5
        return events[:-1]

    fast = recorded("healthy-fashion", "fast")
    found = report(fast, rewrite(recorded("healthy-fashion", "slow"), on_one_rank_and_slower))
    row = next(row for row in found["runs"] if row["run"] == "fast")
    assert found["baseline"] == "slow"
    assert (row["speed_up"], row["efficiency"]) == pytest.approx((1.5, 0.75), rel=0.01)
    assert row["node_hours"] == pytest.approx(row["seconds"] / 3600)
    assert (fast / "report.html").exists()


@pytest.mark.quick
def test_a_run_that_never_reaches_the_baselines_score_is_not_called_faster():
    def with_scores(ranks, scores):
        def change(events):
            events[0]["ranks"] = ranks
            validations = [event for event in events if event["event"] == "valid"]
            for event, score in zip(validations, scores, strict=True):
                event["accuracy"] = score
            return events

        return rewrite(recorded("healthy-fashion", f"on-{ranks}"), change)

    runs = [with_scores(1, [0.5] * 5 + [0.9, 0.9, 0.8]), with_scores(2, [0.5, 0.5] + [0.95] * 6)]
    runs.append(with_scores(8, [0.89] * 8))
    rows = {row["run"]: row for row in report(*runs)["runs"]}
    assert rows["on-1"]["seconds_to_score"] == pytest.approx(rows["on-1"]["seconds"] * 6 / 8, rel=0.1)
    assert rows["on-2"]["seconds_to_score"] == pytest.approx(rows["on-2"]["seconds"] * 3 / 8, rel=0.1)
    assert rows["on-2"]["speed_up"] == rows["on-1"]["seconds_to_score"] / rows["on-2"]["seconds_to_score"]
    assert [rows["on-8"][field] for field in ("seconds_to_score", "speed_up", "efficiency")] == [None] * 3
    assert "on-8 never reached that" in dtrain("report", *runs).stdout


def test_a_run_that_began_at_another_runs_checkpoint_has_no_time_to_a_score():
    branch = rewrite(recorded("healthy-fashion", "b"), lambda events: [events[0] | {"step": 50}, *events[1:]])
    runs = [branch, recorded("healthy-fashion", "whole")]
    summary = report(*runs)
    assert summary["baseline"] == "whole"
    assert {row["run"]: row["speed_up"] for row in summary["runs"]} == {"whole": 1, "b": None}
    assert "b began at step 50 of another run" in dtrain("report", *runs).stdout


@pytest.mark.quick
def test_a_sweep_is_ranked_by_its_metric_with_the_keys_that_differ():
    for member, name in enumerate(["rate-fashion", "healthy-fashion", "validation"]):
        recorded(name, f"sweep/{member}")
    Path("sweep/3").mkdir()
    Path("sweep/3/metrics.jsonl").touch()
    done = dtrain("report", "sweep", "--json")
    found = json.loads(done.stdout)
    assert [row["run"] for row in found["runs"]] == ["1", "2", "0"]
    assert found["runs"][0]["score"] == max(Run("sweep/1").column("valid", "accuracy"))
    assert found["runs"][0]["differs"].keys() == {"optim.lr", "schedule.length", "valid.every"}
    assert {(one["run"], one["kind"]) for one in found["findings"]} == {
        ("0", "diverged"),
        ("2", "validation_bound"),
    }
    assert "sweep/3 is left out" in done.stderr
    assert Path("sweep/report.html").exists()


def test_a_resumed_run_is_one_run_and_a_checkpoint_stands_for_its_folder(recipes):
    train(recipes["mlp"] | {"run.stop_after": "7steps"})
    run = Run("run", dtrain("--run.dir", "run", "--batch.lanes", 2, ranks=2))
    (row,) = report(run.latest)["runs"]
    assert (row["status"], row["samples"]) == ("finished", 2 * 101)
    assert row["seconds"] == pytest.approx(sum(run.column("account", "seconds")), abs=0.2)
    assert "in 2 launches" in dtrain("report", "run").stdout


def test_a_path_that_is_not_a_run_is_refused_with_the_remedy():
    Path("empty").mkdir()
    assert "dtrain report RUN" in refusal()
    assert "absent does not exist" in refusal("absent")
    assert "no metrics.jsonl" in refusal("empty")
    Path("empty/metrics.jsonl").write_text("step,loss\n1,2\n")
    assert "empty/metrics.jsonl has no start event" in refusal("empty")


def test_out_names_the_page_and_must_end_in_html():
    run = recorded("labels")
    assert "does not end in .html" in refusal(run, "--out", run / "metrics.jsonl")
    dtrain("report", run, "--out", "page.html")
    assert "not_generalising" in Path("page.html").read_text()
    assert not (run / "report.html").exists()
    Path("page.html").write_text("<p>My notes</p>")
    assert "is not a report that dtrain wrote" in refusal(run, "--out", "page.html")
    assert Path("page.html").read_text() == "<p>My notes</p>"
