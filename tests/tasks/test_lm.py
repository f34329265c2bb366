"""Task lm with the built-in Transformer, from plain text to a continued prompt."""

import math
from pathlib import Path

import numpy as np
import pytest

from programs import (
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    read_field,
    read_group,
    shard,
    train,
    write_shards,
)
from shard_files import manifest

SMALL = {"task": "lm", "model.width": 32, "model.heads": 2, "model.layers": 1, "optim.lr": 0.01}
LINES = ["the cat sat on the mat", "a dog ran", "one bird flew over the old house"]


@pytest.mark.quick
def test_plain_text_is_learnt_and_a_prompt_is_continued_to_the_end_of_its_line():
    Path("text.txt").write_bytes(b"\xef\xbb\xbf" + ("\r\n".join(LINES) + "\r\n\r\n").encode() * 40)
    shard("text", "text.txt", "--out", "data", "--tokens", "word")
    assert list(manifest("data")["fields"]) == ["input"]
    assert sorted(map(len, read_field(Path("data"), "input"))) == [3] * 40 + [6] * 40 + [7] * 40

    keys = SMALL | {"data.train": "data", "data.valid": "data", "batch.size": 12, "model.dropout": 0}
    scores = train(keys | {"schedule.length": "15epochs", "valid.every": "15epochs"}).events("valid")[-1]
    # Only a line's first word is uncertain, and each line's end is predicted too.
    assert scores["tokens"] == 40 * 19
    assert scores["perplexity"] == pytest.approx(3 ** (3 / 19), abs=0.03)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))
    assert dtrain("predict", "run", "the cat", "a", "one bird flew").stdout.splitlines() == LINES
    assert dtrain("predict", "run", "one", "--decode.max_new_tokens", 2).stdout == "one bird flew\n"

    write_shards("packed", np.ones((4, 6), int), np.zeros(4))
    train({"model.init": "run", "data.train": "packed", "run.stop_after": "0steps"}, "again")
    kept, first = Run("again").weights(), read_group("run/checkpoints/best.h5", "model")
    assert (kept["output.weight"] == first["output.weight"][:-1]).all()
    assert "for parallel text" in error_of(
        shard("text", "text.txt", "--out", "b", "--joint", "true", status=2)
    )


def test_packed_random_tokens_cannot_be_predicted_and_give_the_same_bits_on_any_ranks():
    blocks = np.random.default_rng(0).integers(0, 8, (2, 120, 16))
    data = {
        f"data.{name}": write_shards(name, part, part[:, 0])
        for name, part in zip(("train", "valid"), blocks, strict=True)
    }
    keys = SMALL | data | {"batch.tokens": 64, "batch.lanes": 2, "run.reproducible": "true"}
    run = train(keys)
    assert run.column("valid", "tokens")[-1] == 120 * 15
    assert run.column("valid", "perplexity")[-1] == pytest.approx(8, abs=0.3)
    train(keys | {"run.stop_after": "7steps"}, "resumed", ranks=2)
    assert_same_weights(train(keys, "resumed").weights(), run.weights())
