"""The recipes in configs/ work as they are shipped, and the small ones reach their documented scores."""

from pathlib import Path

import pytest

from audio_files import write_tunes
from gpucheck.recipe import FULL_RUN_MIN_ACCURACY
from programs import ROOT, Run, dtrain, ragged_pairs, shard, train, utterances, write_shards


def final_accuracy(*arguments):
    """Trains a whole run on two ranks, and returns its last validation accuracy."""
    run = Run("run", dtrain(*arguments, "--run.dir", "run", "--run.threads", 1, ranks=2, timeout=3600))
    assert run.status() == "finished"
    return run.column("valid", "accuracy")[-1]


@pytest.mark.long
def test_the_default_recipe_reaches_its_score():
    assert final_accuracy() >= FULL_RUN_MIN_ACCURACY


@pytest.mark.long
def test_the_fashion_recipe_reaches_its_score(fashion):
    data = ["--data.train", fashion / "train", "--data.valid", fashion / "test"]
    assert final_accuracy("--config", ROOT / "configs/fashion.ini", *data) >= 0.92


@pytest.mark.parametrize("name", ["multi30k", "multi30k-long", "wmt-base", "an4", "an4-words", "librispeech"])
def test_a_recipe_for_sequences_trains_and_validates_with_one_layer(name):
    speech = name.startswith(("an4", "librispeech"))
    data = write_shards("data", *(utterances(8, longest=300) if speech else ragged_pairs(8, longest=4)))
    keys = {"config": ROOT / f"configs/{name}.ini", "data.train": data, "data.valid": data, "valid.sets": ""}
    run = train(keys | {"model.layers": 1, "schedule.length": "1epoch"})
    assert run.column("valid", "wer" if speech else "bleu")[0] >= 0
    assert run.column("valid", "loss")[0] > 0


def test_the_librispeech_transducer_trains_with_speed_and_noise_with_one_layer():
    write_tunes(Path(), "tunes", 12)
    shard("audio", "tunes.tsv", "--store", "audio", "--out", "data/librispeech/train-audio")
    shard("audio", "tunes.tsv", "--noise", "--out", "data/musan")
    keys = {
        "config": ROOT / "configs/librispeech-transducer.ini",
        "valid.sets": "",
        "bucket.min_length": "0.1s",
    }
    run = train(
        keys | {"data.valid": "data/librispeech/train-audio", "model.layers": 1, "schedule.length": "1epoch"}
    )
    assert run.column("valid", "loss")[0] > 0


def test_wmt_base_follows_the_papers_learning_rate_at_its_batch(words):
    keys = {"config": ROOT / "configs/wmt-base.ini", "data.train": words, "data.valid": words}
    tiny = {"model.width": 16, "model.ffn": 16, "model.layers": 1, "batch.lanes": 8}
    run = train(
        keys | tiny | {"schedule.length": "100000steps", "run.stop_after": "3steps", "valid.every": "9steps"}
    )
    assert run.column("start", "total_steps") == [100000]
    paper = [512**-0.5 * done * 4000**-1.5 for done in (0, 1, 2)]
    assert run.column("step", "lr") == pytest.approx(paper, rel=1e-3)
