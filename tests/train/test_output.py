"""What a run prints, and the events that it writes to metrics.jsonl."""

import os
import pty
import re
from pathlib import Path

import pytest

from programs import DTRAIN, ROOT, Run, dtrain, launcher, start, train, train_flags


def test_the_default_recipe_trains_from_any_folder():
    done = dtrain(
        "--run.stop_after", "60steps", "--log.every", "20steps", "--schedule.warmup", "10steps", ranks=2
    )
    (folder,) = Path("runs").iterdir()
    assert re.fullmatch(r"g2p-\d{8}-\d{6}", folder.name)
    run = Run(folder)
    first, _, last = run.column("step", "loss")
    assert last < 0.7 * first
    total = run.events("start")[0]["total_steps"]
    for expected_text in (
        "1 node, 2 ranks",
        "global batch 2,048 tokens",
        "rule sqrt: k = 2",
        "peak learning rate 0.004243",
        f"{total:,} steps",
    ):
        assert done.stdout.count(expected_text) == 1


@pytest.mark.quick
def test_events_have_the_promised_fields(recipes, images):
    keys = {
        "data.valid": images,
        "log.every": "5steps",
        "optim.name": "sgd",
        "scale.reference_batch": 12,
        "batch.accumulate": 2,
    }
    run = train(recipes["cnn"] | keys, ranks=2)
    # An epoch has 7 steps: 301 samples on 4 lanes are at most 76 a lane, in batches of 12.
    assert (
        run.events("start")[0].items()
        >= {
            "nodes": 1,
            "ranks": 2,
            "lanes": 4,
            "device": "cpu",
            "global_batch": 48,
            "scale": 4,
            "peak_lr": 0.004,
            "warmup_steps": 3,
            "steps_per_epoch": 7,
            "total_steps": 14,
            "step": 0,
        }.items()
    )
    assert [(event["step"], event["epoch"]) for event in run.events("step")] == [(5, 0), (10, 1), (14, 1)]
    assert sum(run.column("step", "samples")) == 602
    for event in run.events("step"):
        assert event["time"].keys() == {"data", "compute", "wait", "reduce", "update"}
        assert (
            min(
                *event["time"].values(),
                *(event[key] for key in ("loss", "lr", "grad_norm", "samples_per_s", "max_memory_mb")),
            )
            > 0
        )
    assert [eta > 0 for eta in run.column("step", "eta_s")] == [True, True, False]
    assert [(event["step"], event["count"]) for event in run.events("valid")] == [(7, 301), (14, 301)]
    assert run.events("valid")[0].keys() >= {"loss", "accuracy", "seconds"}
    assert (run.events("end")[0]["step"], run.events("end")[0]["reason"], run.status()) == (
        14,
        "finished",
        "finished",
    )


def test_more_ranks_with_the_same_global_batch_keep_the_learning_rate(recipes):
    keys = recipes["mlp"] | {"scale.reference_batch": 4, "schedule.length": "20steps"}
    one = train(keys | {"batch.size": 8}, "one")
    two = train(keys, "two", ranks=2)
    assert one.column("step", "lr") == two.column("step", "lr")
    assert len(one.events("step")) == 10


def test_intervals_in_seconds_are_decided_by_all_ranks_together(recipes, vectors):
    keys = {
        "schedule.length": "1000000steps",
        "run.stop_after": "4s",
        "data.valid": vectors,
        "valid.every": "0.2s",
        "log.every": "0.1s",
        "checkpoint.every": "0.3s",
    }
    run = train(recipes["mlp"] | keys, ranks=3)
    assert run.status() == "stopped"
    assert run.column("step", "step")[-1] == run.events("end")[0]["step"]
    assert (run.folder / f"checkpoints/step-{run.events('end')[0]['step']:08}.h5").exists()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_a_progress_bar_and_a_log_gets_lines(recipes, ranks):
    keys = recipes["mlp"] | {
        "schedule.length": "1000000steps",
        "run.stop_after": "200steps",
        "log.every": "100steps",
    }
    log = train(keys, "logged", ranks=ranks).done.stdout
    assert re.search(r"^step +200/1000000 +epoch +\d+ +loss .* eta ", log, re.MULTILINE)
    assert "\x1b" not in log

    ours, theirs = pty.openpty()
    process = start(
        *launcher(ranks), DTRAIN, *train_flags(keys), stdout=theirs, stderr=theirs, env={"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    while b"To go on" not in shown:
        shown += os.read(ours, 4096)
    process.communicate()
    os.close(ours)
    assert re.search(rb"\r\x1b\[K\[#*\.+\] +\d+% \d+/1000000 .*eta ", shown)
    assert b"\nstep " not in shown


def test_starved_batches_get_a_warning(recipes):
    run = train(recipes["transformer"] | {"batch.tokens": 4000, "batch.lanes": 3})
    assert "starved_batches" in run.column("warning", "kind")
    assert "warning: the mean batch is only" in run.done.stderr


def test_a_cuda_build_says_that_it_fell_back(recipes):
    has_cuda = "NCCL" in dtrain("--version").stdout
    assert has_cuda == (ROOT / "build/current").resolve().name.endswith("cuda")
    assert ("fell back to the CPU" in train(recipes["mlp"]).done.stdout) == has_cuda


@pytest.mark.quick
def test_the_reference_page_has_the_keys_as_they_are():
    assert dtrain("keys").stdout in (ROOT / "docs/reference/config.md").read_text()


def test_accumulate_that_has_no_effect_gets_a_warning(recipes):
    assert train(recipes["mlp"] | {"batch.lanes": 1, "batch.accumulate": 4}).column("warning", "kind") == [
        "accumulate_ignored"
    ]
