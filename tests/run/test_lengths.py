"""The config keys for length buckets and batch sizes, tested in real runs."""

import numpy as np
import pytest

from programs import assert_same_weights, dtrain, error_of, read_field, refusal, train

LOGGED = {"log.samples": "true", "schedule.length": "1epoch"}


@pytest.fixture
def keys(recipes):
    return recipes["conformer"] | LOGGED


def frames_of(keys):
    return np.array([len(features) for features in read_field(keys["data.train"], "input")])


def test_samples_outside_the_lengths_are_counted_and_the_rest_used_once(keys):
    frames = frames_of(keys)
    limits = {"bucket.min_length": 25, "bucket.max_length": "0.5s", "data.valid": keys["data.train"]}
    run = train(keys | limits, ranks=2)
    used = sorted(position for record in run.samples() for position in record["samples"])
    assert used == np.flatnonzero((frames >= 25) & (frames <= 50)).tolist()
    (warning,) = (event for event in run.events("warning") if event["kind"] == "excluded_samples")
    assert (warning["too_short"], warning["too_long"]) == ((frames < 25).sum(), (frames > 50).sum())
    assert run.column("start", "excluded") == [len(frames) - len(used)]
    assert run.column("valid", "count") == [len(frames)]


@pytest.mark.quick
def test_a_run_with_exclusions_resumes_to_the_same_bits(keys):
    keys |= {"bucket.max_length": 40, "bucket.count": 1, "run.reproducible": "true", "batch.lanes": 2}
    train(keys | {"run.stop_after": "2steps"})
    assert_same_weights(train(keys, ranks=2).weights(), train(keys, "unbroken").weights())


def test_given_edges_and_a_quadratic_cost_bound_every_batch(keys):
    frames = frames_of(keys)
    more = {"bucket.count": "auto", "bucket.edges": "0.3s 45", "batch.seconds": 4, "batch.quadratic": 50}
    run = train(keys | more)
    assert run.column("start", "bucket_edges") == [[30, 45, frames.max()]]
    longest = [(frames[record["samples"]].max(), len(record["samples"])) for record in run.samples()]
    assert 300 < max(count * (length + length**2 / 50) for length, count in longest) <= 400


def test_new_edges_wait_for_the_epochs_end(keys):
    train(keys | {"run.stop_after": "1step"})
    message = error_of(dtrain("--run.dir", "run", "--bucket.edges", "quantile", "--accept-changes", status=2))
    assert "bucket.edges can change only between epochs" in message


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"bucket.min_length": "10s"}, "leave no sample"),
        ({"batch.tokens": 30}, "--bucket.max_length 30"),
        ({"data.input": "target"}, "features of shape [frames, bins]"),
    ],
)
def test_keys_that_do_not_fit_the_data_are_refused_with_the_remedy(recipes, more, message):
    assert message in refusal(recipes["conformer"] | more)
