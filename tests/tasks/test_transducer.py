"""Task transducer, on the Conformer and on a user's encoder."""

import json
import re
import sys
from pathlib import Path

import jiwer
import pytest
import torch
from torch import nn

import dtrain as package
from audio_files import MODEL, assert_words_lie_in_their_clips, classes_of, details, shard_tunes, write_tunes
from exported_models import exported
from programs import ROOT, assert_same_weights, dtrain, execute, flags, read_field, refusal, shard, train
from sharing import shared_fixture
from user_models import scripted


@shared_fixture
def trained(folder):
    rows = shard_tunes(folder)
    keys = {"task": "transducer", "data.train": folder / "train", "data.valid": folder / "valid"}
    keys |= {"batch.seconds": 3, "optim.lr": 0.01, "schedule.length": "30epochs", "valid.every": "30epochs"}
    keys |= {"model.dropout": 0, "optim.clip": 1}
    return train(MODEL | keys, folder / "run"), rows


@pytest.mark.parametrize("beam", [1, 3])
def test_eval_predict_and_load_model_hear_the_same(trained, beam):
    run, rows = trained
    heard = dtrain("predict", run.latest, *rows, "--decode.beam", beam).stdout.splitlines()
    scores = json.loads(dtrain("eval", run.latest, "--json", "--decode.beam", beam, ranks=beam).stdout)
    assert scores["wer"] == pytest.approx(jiwer.wer(list(rows.values()), heard), abs=1e-12)
    assert 0.1 < scores["wer"] < 0.45
    model = package.load_model(run.latest)
    model.description["decode"]["beam"] = beam
    assert model.predict(list(rows), batch_size=4) == heard


@pytest.mark.parametrize("beam", [1, 4])
def test_each_word_is_timed_within_its_clip(trained, beam):
    # A transducer needs no blank between two equal tokens, and may emit the second before it has begun.
    assert_words_lie_in_their_clips(trained[0], beam, ["mi", "do do", "fa", "re", "mi"])


def test_a_wide_beams_scores_are_the_probabilities_of_torchaudios_loss(trained):
    torchaudio = pytest.importorskip("torchaudio")
    run, rows = trained
    dtrain("export", run.latest, "--out", "model.safetensors")
    model = package.load_model("model.safetensors")
    assert model.description == package.load_model(run.latest).description
    answers = details(run.latest, *rows, "--decode.beam", 64, "--decode.nbest", 2)
    for path, answer in zip(rows, answers, strict=True):
        frames, lengths = model.encode(*model.preprocess([path]))
        assert len(answer["hypotheses"]) == 2
        for one in filter(lambda one: one["text"], answer["hypotheses"]):
            labels = classes_of(one["text"], model)[None]
            counts = torch.tensor([labels.shape[1]]).int()
            logits = model.transducer(frames, labels)
            loss = torchaudio.functional.rnnt_loss(logits, labels.int(), lengths.int(), counts, blank=0)
            assert one["score"] == pytest.approx(-loss.item(), abs=0.1)


def test_a_sharded_run_that_resumes_on_other_ranks_has_the_bits_of_an_unbroken_one(recipes):
    keys = {"task": "transducer", "batch.lanes": 3, "run.reproducible": "true", "schedule.length": "8steps"}
    keys = recipes["conformer"] | keys | {"optim.name": "muon"}
    whole = train(keys, "whole")
    assert "transducer.embedding.weight, transducer.output.weight" in whole.done.stdout
    train(keys | {"run.stop_after": "3steps", "optim.shard": "true"}, ranks=3)
    assert_same_weights(train(keys | {"optim.shard": "true"}, ranks=2).weights(), whole.weights())


def test_a_transducer_starts_from_the_encoder_of_a_ctc_run(recipes):
    keys = recipes["conformer"] | {"schedule.length": "2steps"}
    before = train(keys, "ctc").weights()
    keys = {key: keys[key] for key in ("data.train", "batch.seconds")} | {"run.stop_after": "0steps"}
    after = train(keys | {"task": "transducer", "model.init": "ctc", "model.joiner": 16}).weights()
    assert "normalize = utterance" in Path("run/config.ini").read_text()
    encoder = [name for name in after if not name.startswith("transducer.")]
    assert before.keys() - encoder == {"output.weight", "output.bias"}
    assert_same_weights(*({name: one[name] for name in encoder} for one in (before, after)))
    assert_same_weights(train(keys | {"model.init": "run"}, "again").weights(), after)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(8, 24, 9, stride=4, padding=4)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.convolution(features.transpose(1, 2)).relu().transpose(1, 2), (lengths + 3) // 4


@pytest.mark.parametrize("form", ["exported", "scripted"])
def test_a_users_encoder_is_trained_and_comes_back_with_its_predictor_and_joiner(form, speech):
    torch.manual_seed(0)
    model, example = Encoder(), (torch.randn(2, 20, 8), torch.tensor([20, 11]))
    file = exported(model, example) if form == "exported" else scripted(model)
    keys = {"task": "transducer", "model.file": file, "data.train": speech, "data.valid": speech}
    keys |= {"batch.size": 8, "optim.lr": 0.005, "schedule.length": "30epochs", "valid.every": "30epochs"}
    if form == "scripted":
        assert "Give their width in model.joiner" in refusal(keys, "none")
        assert "Give --model.joiner 24" in refusal(keys | {"model.joiner": 16}, "wrong")
        keys["model.joiner"] = 24
    run = train(keys)
    assert run.column("valid", "wer")[-1] < 0.3

    with pytest.raises(package.LoadError, match="Give it as encoder="):
        package.load_model("run")
    whole = package.load_model("run", encoder=model)
    assert whole.predict(read_field(speech, "input")) == dtrain("predict", "run", speech).stdout.splitlines()
    assert package.load(Encoder(), "run").convolution.weight.equal(model.convolution.weight)


class WaveformEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(1, 16, 320, stride=320)

    def forward(self, samples):
        return self.convolution(samples[:, None]).transpose(1, 2)


def test_an_encoder_of_waveforms_predicts_in_python_and_starts_afresh_on_other_tokens():
    torch.manual_seed(0)
    files = list(write_tunes(Path(), "tunes", 6))
    shard("audio", "tunes.tsv", "--tokens", "word", "--store", "audio", "--out", "data")
    model = WaveformEncoder()
    keys = {"task": "transducer", "model.file": exported(model, torch.randn(2, 3200)), "data.train": "data"}
    keys |= {"data.normalize": "utterance", "batch.size": 2, "run.stop_after": "0steps"}
    train(keys)
    heard = dtrain("predict", "run", *files).stdout.splitlines()
    assert len(set(heard)) > 1
    assert package.load_model("run", encoder=model).predict(files) == heard

    Path("other.tsv").write_text(Path("tunes.tsv").read_text().replace("do", "ut"))
    shard("audio", "other.tsv", "--tokens", "word", "--store", "audio", "--out", "other")
    done = train(keys | {"data.train": "other", "model.init": "run"}, "second").done
    assert "start afresh: transducer.embedding, transducer.output" in done.stdout + done.stderr


def beside_torchaudio(**sizes):
    """Returns the lines that the experiment prints."""
    pytest.importorskip("torchaudio")
    command = [sys.executable, "-m", "experiments.transducer", *flags(sizes | {"turns": 1, "width": 64})]
    return execute(*command, cwd=ROOT / "tools").stdout.splitlines()


def test_the_loss_and_its_gradients_are_torchaudios():
    # On longer utterances, torchaudio's own rounding in fp32 is over 1e-4.
    differences = re.findall(r"by (\S+)", beside_torchaudio(frames=25, tokens=8)[-1])
    assert len(differences) == 2
    assert max(map(float, differences)) < 1e-4


@pytest.mark.long
def test_at_full_size_the_loss_is_exact_in_under_a_third_of_torchaudios_memory():
    ours, theirs = (row.replace("MB", "").replace(",", "").split("|") for row in beside_torchaudio()[2:4])
    assert 0 < 3 * int(ours[2]) < int(theirs[2])
    assert max(map(float, ours[4:6])) < 1e-4
