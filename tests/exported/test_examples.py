"""Runs the further examples of docs/own-model.md as they stand there."""

from pathlib import Path

import pytest

from pages import code_blocks, follow
from programs import Run

PIXELS, HUGGING_FACE = "## A label for each pixel", "## A Hugging Face language model"


def test_the_example_with_a_label_for_each_pixel():
    follow(code_blocks("own-model.md", since=PIXELS, until=HUGGING_FACE), cluster=None)
    assert Run("runs/spots").column("valid", "miou")[-1] > 0.9


@pytest.mark.long
def test_the_example_with_a_pretrained_language_model():
    blocks = code_blocks("own-model.md", since=HUGGING_FACE, until="## A Hugging Face speech model")
    # The first Python block runs again before the second, and writes its shards anew.
    blocks.insert(2, ("sh", "rm -r logs"))
    follow(blocks, cluster=None)
    assert Path("my-gpt2/model.safetensors").exists()
