"""Resuming a run with another number of lanes or another batch size."""

from collections import Counter

import pytest

from programs import Run, assert_same_weights, dtrain, error_of, train

SGD = {"optim.name": "sgd", "optim.lr": 0.001, "schedule.name": "constant", "schedule.warmup": "0steps"}


def resume(*arguments, steps=None, ranks=1):
    stop = [] if steps is None else ["--run.stop_after", f"{steps}steps"]
    return dtrain("--run.dir", "run", *arguments, *stop, ranks=ranks)


def assert_each_sample_once(run, samples, epochs):
    used = Counter((record["epoch"], sample) for record in run.samples() for sample in record["samples"])
    assert used == Counter((epoch, sample) for epoch in range(epochs) for sample in range(samples))


@pytest.mark.parametrize(
    ("model", "samples", "batch"), [("transformer", 400, 40), ("cnn", 301, 4), ("mlp", 101, 2)]
)
def test_two_lanes_then_six_then_three_in_one_epoch_use_each_sample_once(recipes, model, samples, batch):
    unit = "batch.tokens" if model == "transformer" else "batch.size"
    keys = (
        recipes[model]
        | SGD
        | {unit: batch, "scale.reference_batch": batch, "data.valid": recipes[model]["data.train"]}
        | {"scale.max_batch": 6 * batch}
    )
    run = train(
        keys | {"log.samples": "true", "checkpoint.each_epoch": "true", "run.stop_after": "5steps"}, ranks=2
    )
    banner = resume("--batch.lanes", 6, steps=4, ranks=3).stdout
    resume("--batch.lanes", 3, ranks=2)

    assert_each_sample_once(run, samples, epochs=2)
    assert run.column("step", "epoch")[9] == 0
    first, second, third = starts = run.events("start")
    assert [start["lanes"] for start in starts] == [2, 6, 3]
    assert [start["peak_lr"] for start in starts] == pytest.approx([0.002, 0.006, 0.003])
    assert second["total_steps"] < third["total_steps"] < first["total_steps"]
    assert run.column("end", "step")[-1] == third["total_steps"]
    assert f"{second['total_steps']} steps" in banner
    assert "peak learning rate 0.006" in banner
    assert "the learning rate rises from 0.002" in banner

    rates, ramp = run.column("step", "lr"), second["ramp_steps"]
    assert rates[5:9] == pytest.approx([0.002 + 0.004 * min(done / ramp, 1) for done in range(4)])
    assert rates[-1] == pytest.approx(0.003)
    epoch_ends = [
        max(step["step"] for step in run.events("step") if step["epoch"] == epoch) for epoch in (0, 1)
    ]
    assert run.column("valid", "step") == epoch_ends
    assert {path.name for path in run.folder.glob("checkpoints/epoch-*")} == {
        "epoch-0000.h5",
        "epoch-0001.h5",
    }


def test_a_run_with_changed_lanes_is_itself_the_same_on_any_ranks_and_with_any_stops(recipes):
    keys = recipes["transformer"] | {"batch.lanes": 2, "run.reproducible": "true", "run.stop_after": "3steps"}
    whole = train(keys, "whole")
    dtrain("--run.dir", "whole", "--batch.lanes", 4)
    broken = train(keys, ranks=2)
    resume("--batch.lanes", 4, steps=2, ranks=4)
    resume(steps=1, ranks=3)
    resume(ranks=2)
    assert broken.column("step", "lr") == whole.column("step", "lr")
    assert_same_weights(broken.weights(), whole.weights())


def test_a_length_in_steps_counts_the_data_seen_before_the_change(recipes):
    keys = {"schedule.length": "100steps", "scale.reference_batch": 4, "run.stop_after": "20steps"}
    run = train(recipes["mlp"] | keys)
    resume("--batch.lanes", 4)
    assert run.column("start", "total_steps") == [100, 20 + 80 // 4]
    assert "already finished" in resume("--batch.lanes", 3).stdout


def test_other_changes_to_the_sampling_need_accepting_and_then_lose_no_sample(recipes):
    run = train(recipes["transformer"] | {"log.samples": "true", "run.stop_after": "3steps"}, ranks=2)
    for change in (
        ["--batch.tokens", 50],
        ["--run.seed", 5],
        ["--bucket.agree", "false"],
        ["--batch.lanes", 3],
    ):
        if change[0] != "--batch.lanes":
            assert "--accept-changes" in error_of(dtrain("--run.dir", "run", *change, status=2))
        resume(*change, "--accept-changes", steps=2)

    message = error_of(dtrain("--run.dir", "run", "--bucket.count", 2, "--accept-changes", status=2))
    assert "only between epochs" in message
    resume("--run.stop_after", message.split("--run.stop_after ")[1].split(",")[0])
    resume("--bucket.count", 2, "--accept-changes")
    assert len(run.column("start", "bucket_edges")[-1]) == 2
    assert_each_sample_once(run, 400, epochs=2)


def test_another_accumulate_alone_gets_a_warning_with_the_key_that_does_change_the_batch(recipes):
    train(recipes["mlp"] | {"run.stop_after": "3steps"})
    dtrain("--run.dir", "run", "--batch.accumulate", 4, "--accept-changes")
    assert "give --batch.lanes" in Run("run").column("warning", "message")[-1]
    assert Run("run").column("start", "lanes") == [1, 1]


@pytest.mark.quick
def test_between_epochs_the_buckets_are_chosen_for_the_new_lanes(recipes):
    keys = recipes["transformer"] | {"bucket.count": "auto", "scale.reference_batch": 100}
    run = train(keys | {"run.stop_after": "1epoch"})
    resume("--batch.lanes", 8)
    before, after = run.column("start", "bucket_edges")
    assert before != after
    assert [after] == train(keys | {"batch.lanes": 8}, "fresh").column("start", "bucket_edges")


def test_another_optimizer_starts_afresh_and_says_so(recipes):
    train(recipes["mlp"] | {"run.stop_after": "3steps"})
    resume("--optim.name", "lars", "--accept-changes")
    assert (Run("run").status(), Run("run").column("warning", "kind")) == ("finished", ["optimizer_reset"])


def test_a_reproducible_run_warns_when_its_threads_change(recipes):
    run = train(recipes["mlp"] | {"run.reproducible": "true", "run.stop_after": "3steps"})
    resume(steps=1)
    assert run.events("warning") == []
    resume("--run.threads", 2)
    assert run.column("warning", "kind") == ["not_reproducible"]
