"""Training on shards that keep audio, with speed perturbation, noise and time warping."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import torch
from torch import Tensor, nn

from audio_files import MODEL, write_tunes
from dtrain import load_model
from programs import assert_same_weights, dtrain, error_of, flags, refusal, shard, train, train_flags
from sharing import shared_fixture
from user_models import scripted

AUGMENTED = {"augment.speeds": "0.9,1,1.1", "augment.time_warp": 5, "augment.time_masks": 1}


@shared_fixture
def data(folder):
    """Holds 24 tunes as `features` and as `audio`, and the noise sets `noise` and `other-noise`."""
    write_tunes(folder, "tunes", 24)
    options = ["--tokens", "word", "--mel-bins", 16]
    for store in ("features", "audio"):
        shard("audio", folder / "tunes.tsv", *options, "--store", store, "--out", folder / store)
    for seed, name in enumerate(("noise", "other-noise")):
        soundfile.write(folder / "hiss.wav", np.random.default_rng(seed).normal(0, 0.1, 4000), 8000)
        shard("audio", folder / "hiss.wav", "--noise", "--sample-rate", 8000, "--out", folder / name)
    return folder


def keys_for(data, store="audio"):
    return MODEL | {"data.train": data / store, "batch.seconds": 3, "bucket.count": 2}


def test_both_kinds_of_shards_train_alike_and_each_model_takes_the_other_kind(data):
    keys = {"augment.time_warp": 5, "schedule.length": "3steps"}
    first = train(keys_for(data, "features") | keys | {"data.valid": data / "audio"}, "first")
    second = train(keys_for(data, "audio") | keys | {"data.valid": data / "features"}, "second")
    assert_same_weights(first.weights(), second.weights())
    assert first.column("valid", "loss") == second.column("valid", "loss")
    file = data / "tunes-0.wav"
    answers = [
        dtrain("predict", run.latest, data / store, file, "--json").stdout
        for run, store in ((first, "audio"), (second, "features"))
    ]
    assert answers[0] == answers[1]
    assert len(answers[0].splitlines()) == 25
    assert load_model(second.latest).predict([file]) == [json.loads(answers[1].splitlines()[-1])["text"]]


def test_an_augmented_run_resumes_exactly_on_other_ranks_and_notices_other_noise(data):
    keys = keys_for(data) | AUGMENTED | {"augment.noise": data / "noise", "batch.lanes": 2}
    keys |= {"run.reproducible": "true", "schedule.length": "8steps"}
    whole = train(keys, "whole")
    train(keys | {"run.stop_after": "3steps"})
    assert "augment.noise has changed" in refusal(keys | {"augment.noise": data / "other-noise"})
    shutil.copytree(data / "noise", "moved")
    Path("stage").mkdir()
    resumed = train(keys | {"augment.noise": "moved", "data.stage": "stage"}, ranks=2)
    assert_same_weights(whole.weights(), resumed.weights())


def test_a_resumed_run_may_accept_other_noise_but_no_other_slowest_speed(data):
    keys = keys_for(data) | AUGMENTED | {"augment.noise": data / "noise", "run.stop_after": "1step"}
    train(keys)
    slower = train_flags(keys | {"augment.speeds": "0.8,1"})
    assert "must stay at 0.9" in error_of(dtrain(*slower, "--accept-changes", status=2))
    keys["augment.noise"] = data / "other-noise"
    dtrain(*train_flags(keys), "--accept-changes")
    assert "augment.noise has changed" in refusal(keys | {"augment.noise": ""})


def test_utterances_are_counted_at_their_slowest_and_targets_at_their_fastest(data):
    # The longest tunes last 1.2 s, which is 238 frames at half the speed.
    keys = keys_for(data) | {"augment.speeds": "0.5,1", "batch.seconds": 2}
    assert "takes 238 frames at speed 0.5, but batch.seconds is 2" in refusal(keys)

    # A note of 0.2 s gives the Conformer 5 frames, or 2 at twice the speed.
    Path("short.tsv").write_text("path\ttext\nnote.wav\tdo re mi\n")
    soundfile.write("note.wav", np.ones(3200) / 2, 16000)
    shard("audio", "short.tsv", "--like", data / "audio", "--out", "short")
    planned = dtrain("plan", *train_flags(keys | {"data.train": "short", "augment.speeds": "1,2"}))
    assert "frames for at speed 2" in planned.stdout + planned.stderr


def test_augmentations_of_the_audio_are_refused_where_none_is_kept(data):
    assert "--store audio" in refusal(keys_for(data, "features") | AUGMENTED)
    assert "keeps no audio" in refusal(keys_for(data) | {"augment.noise": data / "features"})


class Power(nn.Module):
    """Reports the mean power of the waveforms that it gets, and their length."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        power = batch["input"].square().sum(1) / batch["input_length"]
        return {
            "loss": (self.weight * 0).sum(),
            "count": torch.ones_like(power).sum(),
            "power": power.mean(),
            "length": batch["input_length"].float().mean(),
        }

    @torch.jit.export
    def predict(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"waveform": batch["input"]}


def test_task_script_gets_the_waveform_at_the_speed_and_with_the_noise_that_were_asked_for(data):
    tone = np.round(8192 * np.sin(np.arange(16000) / 5)) / 32768
    soundfile.write("tone.wav", tone, 16000)
    Path("tone.tsv").write_text("path\ttext\ntone.wav\tdo\n")
    shard("audio", "tone.tsv", "--store", "audio", "--out", "tone")
    keys = {"task": "script", "model.file": scripted(Power()), "model.waveform": "true"}
    keys |= {"data.train": "tone", "data.valid": "tone", "augment.speeds": 0.8}
    run = train(keys | {"augment.noise": data / "noise", "augment.noise_snr": 0, "augment.noise_share": 1})
    power = np.mean(tone**2)
    assert run.column("step", "length") == [20000, 20000]
    assert run.column("step", "power") == pytest.approx([2 * power] * 2, rel=0.03)
    assert len(set(run.column("step", "power"))) == 2
    assert run.column("valid", "power") == pytest.approx([power] * 2)

    dtrain("predict", run.latest, "--data", "tone", "--out", "out.h5")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["waveform"][0], tone)
    described = dtrain("inspect", *flags(keys | {"schedule.length": "1step"}), "--json").stdout
    assert json.loads(described)["tensors"][0]["shape"] == [1, 20000]
