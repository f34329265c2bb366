"""Each class's scores and the confusion matrix, in a run's folder, in the report and from eval."""

import json
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

from programs import dtrain, error_of, refusal, train, write_shards
from recorded_runs import recorded, report
from sharing import shared_fixture


def blobs(folder, count, seed):
    """Four classes that overlap, and a fifth that only the training set has."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % (4 if seed else 5)
    inputs = np.eye(5)[labels] + random.normal(scale=0.6, size=(count, 5))
    return write_shards(folder, inputs.astype(np.float32), labels)


def files_of(run):
    return {path.name: path.read_bytes() for path in (run.folder / "by-class").iterdir()}


@shared_fixture
def classified(folder):
    keys = {"task": "classify", "model.width": 8, "batch.size": 4, "batch.lanes": 3, "optim.lr": 0.02}
    keys |= {"data.train": blobs(folder / "train", 120, 0), "data.valid": blobs(folder / "valid", 90, 1)}
    keys |= {"valid.sets": f"other={blobs(folder / 'other', 10, 2)}", "valid.every": "2steps"}
    keys |= {"schedule.length": "40steps", "run.reproducible": "true", "checkpoint.keep": 1}
    return train(keys, folder / "run"), keys


def test_the_report_has_the_confusions_of_what_predict_answers(classified):
    run, keys = classified
    answers = map(int, dtrain("predict", run.folder, keys["data.valid"]).stdout.split())
    cells = Counter(zip([number % 4 for number in range(90)], answers, strict=True))
    ours, other = report(run.folder)["runs"][0]["by_class"]
    assert ours["confusion"] == sorted([*place, count] for place, count in cells.items())
    assert len(cells) > 8
    for one in ours["classes"][:4]:
        hits = cells[one["label"], one["label"]]
        count, predicted = (sum(n for place, n in cells.items() if place[i] == one["label"]) for i in (0, 1))
        expected = hits / count, hits / predicted if predicted else None, 2 * hits / (count + predicted)
        assert (one["accuracy"], one["precision"], one["f1"]) == expected

    validations = [event for event in run.events("valid") if "set" not in event]
    best = max(validations, key=lambda event: (event["accuracy"], -event["loss"]))
    assert (ours["step"], ours["is_best"], ours["set"]) == (best["step"], True, "")
    assert (other["step"], other["set"], sum(one["count"] for one in other["classes"])) == (
        best["step"],
        "other",
        10,
    )
    assert not any(isinstance(value, (list, dict)) for value in best.values())

    text = dtrain("report", run.folder).stdout.split("Classes, from the validation at step")[1].splitlines()
    assert text[0] == f" {best['step']}, the best by accuracy:"
    assert text[2].split()[0] == min(ours["classes"][:4], key=lambda one: one["accuracy"])["name"]


def test_a_run_that_resumes_on_three_ranks_writes_the_same_files_and_keeps_few(classified):
    run, keys = classified
    train(keys | {"run.stop_after": "5steps"})
    # A launch that was killed before its checkpoint leaves such files.
    for step in range(6, 42, 2):
        Path(f"run/by-class/step-{step:08}.json").write_text("stale")
    resumed = train(keys, ranks=3)
    assert files_of(resumed) == files_of(run)
    assert len(files_of(run)) <= 3 < run.done.stdout.count("  best")


def test_the_best_and_its_classes_follow_a_change_of_the_validation_set_and_its_return(classified):
    def check_best(count):
        ours = report(run.folder)["runs"][0]["by_class"][0]
        with h5py.File("run/checkpoints/best.h5") as best:
            assert (ours["step"], ours["is_best"]) == (best.attrs["step"], True)
        assert sum(one["count"] for one in ours["classes"]) == count
        return ours["step"]

    keys = classified[1] | {"checkpoint.keep_best": 3}
    run = train(keys | {"run.stop_after": "20steps"})
    first = check_best(90)
    noise = np.random.default_rng(0).normal(size=(41, 5)).astype(np.float32)
    harder = {"data.valid": write_shards("noise", noise, np.arange(41) % 4), "run.stop_after": "10steps"}
    run = train(keys | harder)
    scores = [(event["accuracy"], event["count"]) for event in run.events("valid") if "set" not in event]
    assert max(scores)[1] == 90
    check_best(41)
    run = train(keys | {"run.stop_after": "10steps"})
    check_best(90)
    assert [start["best_step"] for start in run.events("start")] == [0, 0, first]


def test_eval_gives_the_same_results_and_a_page(classified):
    run, _ = classified
    arguments = ["eval", run.folder, "--classes", "--page", "pages/test.html"]
    evaluated = json.loads(dtrain(*arguments, "--json", ranks=2).stdout)["by_class"]
    assert {"set": ""} | evaluated == json.loads(files_of(run)[max(files_of(run))])[0]
    assert "Confusion matrix" in Path("pages/test.html").read_text()
    lines = dtrain(*arguments).stdout.splitlines()
    assert lines[1].split() == ["class", "accuracy", "precision", "F1", "samples"]
    assert lines[-1] == "The page is pages/test.html"
    Path("mine.html").write_text("mine")
    assert "left as it is" in error_of(dtrain("eval", run.folder, "--page", "mine.html", status=2))


def test_a_task_without_classes_has_none(recipes):
    keys = recipes["mlp"] | {"data.valid": recipes["mlp"]["data.train"], "schedule.length": "1step"}
    assert not (train(keys).folder / "by-class").exists()
    assert "task is regress" in error_of(dtrain("eval", "run", "--classes", status=2))
    Path("mine/by-class").mkdir(parents=True)
    assert "would overwrite its by-class" in refusal(keys, "mine")


@pytest.mark.parametrize("contents", [None, "[{"])
def test_a_run_with_no_such_file_or_a_damaged_one_still_has_its_report(contents):
    run = recorded("healthy-fashion")
    if contents:
        (run / "by-class").mkdir()
        for event in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
            if event["event"] == "valid":
                (run / f"by-class/step-{event['step']:08}.json").write_text(contents)
    assert report(run)["runs"][0]["by_class"] == []
    assert ("could not be read (it is not JSON" in (run / "report.html").read_text()) == bool(contents)
