"""dtrain probe on small recipes. batch_search_test.cpp tests its search."""

import json
import re
from pathlib import Path

import pytest
import torch

from programs import dtrain, error_of, flags, train
from user_models import scripted, seeded


def probe(keys, *more, ranks=1):
    """Returns the probe's JSON, and the text before it."""
    done = dtrain("probe", *flags({"run.threads": 1} | keys), *more, "--json", ranks=ranks)
    text, last = done.stdout.rstrip().rsplit("\n", 1)
    return json.loads(last), text


@pytest.fixture
def sgd(recipes):
    """A recipe that diverges once the linear rule has raised its learning rate a few times."""
    keys = {"optim.name": "sgd", "optim.lr": 0.02, "batch.size": 2, "schedule.length": "150epochs"}
    return recipes["mlp"] | keys | {"model.layers": 2}


@pytest.mark.quick
def test_it_finds_a_limit_within_one_runs_work_and_its_lines_can_be_pasted(sgd):
    found, text = probe(sgd)
    plain = {trial["batch"]: trial["keeps_up"] for trial in found["trials"] if not trial["remedy"]}
    assert (plain[found["max_batch"]], plain[2 * found["max_batch"]]) == (True, False)
    assert any(trial["remedy"] == "muon" for trial in found["trials"])
    assert sum(trial["samples"] for trial in found["trials"]) <= 150 * 101
    assert [str(path) for path in Path().rglob("*.*")] == ["runs/probe.html"]

    Path("pasted.ini").write_text(re.findall(r"(?:\n\[\w+\]\n(?:\w+ = .*\n)+)+", text)[-1])
    recipe = {key: value for key, value in sgd.items() if key not in found["settings"]}
    run = train(
        recipe | {"config": "pasted.ini", "batch.lanes": found["remedied_max_batch"], "log.every": "1epoch"}
    )
    assert run.column("start", "global_batch") == [found["remedied_max_batch"]]
    assert run.column("step", "loss")[-1] < 0.1


@pytest.mark.parametrize("model", ["cnn", "transformer", "conformer", "yolo"])
def test_the_trials_of_every_model_are_the_same_on_any_number_of_ranks(recipes, model):
    keys = recipes[model] | {"run.reproducible": "true", "schedule.length": "380steps"}
    keys |= {"scale.reference_batch": {"cnn": 12, "transformer": 100, "conformer": 2, "yolo": 4}[model]}
    alone, three = ([trial["loss"] for trial in probe(keys, ranks=ranks)[0]["trials"]] for ranks in (1, 3))
    assert len(alone) >= 3
    assert alone == three


def test_a_budget_or_a_run_that_is_too_short_gives_no_limit_and_says_why(sgd):
    found, text = probe(sgd | {"schedule.length": "10000000epochs"}, "--budget", "0.001s", ranks=2)
    assert (found["max_batch"], found["settings"], found["trials"]) == (None, {}, [])
    assert "--budget" in found["stopped_looking"]
    assert "No limit was measured" in text
    assert "so short a run" in probe(sgd | {"schedule.length": "1epoch"})[0]["stopped_looking"]


class Brittle(torch.nn.Module):
    """Fails once its weights have grown further than the first, short trials take them."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(5, 2)
        torch.nn.init.zeros_(self.layer.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        assert self.layer.weight.abs().max() < 0.2, "worn out"
        return self.layer(x)


def test_a_trial_that_fails_does_not_cost_the_trials_before_it(sgd):
    keys = {key: value for key, value in sgd.items() if not key.startswith("model.")}
    keys |= {"model.file": scripted(seeded(Brittle)), "optim.lr": 0.0001}
    done = dtrain("probe", *flags(keys), "--json", status=2)
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["trials"]
    assert found["stopped_looking"].endswith("failed")
    assert "worn out" in error_of(done)


def test_bad_flags_are_refused_before_any_trial_and_no_other_file_is_replaced(sgd):
    def refused(*more):
        done = dtrain("probe", *flags(sgd), *more, status=2, ranks=2)
        assert "trial" not in done.stdout
        return error_of(done)

    assert "write a time" in refused("--budget", "10steps")
    assert "does not end in .html" in refused("--out", "config.ini")
    Path("mine.html").write_text("<p>mine</p>")
    assert "left as it is" in refused("--out", "mine.html")
    assert Path("mine.html").read_text() == "<p>mine</p>"
