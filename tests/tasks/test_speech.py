"""Task ctc from audio files to transcripts, on tunes in which each note stands for a word."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import torch

from audio_files import (
    MODEL,
    assert_words_lie_in_their_clips,
    classes_of,
    details,
    shard_tunes,
    tune,
)
from dtrain import load_model
from onnx_files import Deployed, assert_close, assert_hears_as_dtrain
from programs import dtrain, error_of, flags, read_field, refusal, shard, train, utterances, write_shards
from sharing import shared_fixture


@shared_fixture
def trained(folder):
    rows = shard_tunes(folder)
    keys = {
        "data.train": folder / "train",
        "data.valid": folder / "valid",
        "batch.seconds": 5,
        "optim.lr": 0.005,
        "schedule.length": "12epochs",
        "valid.every": "6epochs",
    }
    return train(MODEL | keys, folder / "run"), rows


def test_predict_transcribes_files_of_any_sample_rate_and_channels_and_lists_of_them(trained):
    run, _ = trained
    soundfile.write("a.wav", tune(["mi", "do", "do", "fa"]), 16000)
    soundfile.write("b c.flac", np.stack([tune(["re", "fa"], 22050)] * 2, 1), 22050)
    Path("list.txt").write_text("b c.flac\r\na.wav\r\n")
    done = dtrain("predict", run.latest, "a.wav", "list.txt", "-", stdin="b c.flac\n")
    assert done.stdout.splitlines() == ["mi do do fa", "re fa", "mi do do fa", "re fa"]
    assert dtrain("predict", run.latest, ".").stdout.splitlines() == ["mi do do fa", "re fa"]


def test_load_model_has_dtrains_features_and_transcripts(trained):
    run, rows = trained
    voice = tune(["re", "fa"], 22050)
    soundfile.write("stereo.flac", np.stack([voice, voice / 2], 1), 22050)
    soundfile.write("inverted.wav", np.stack([voice, -voice], 1), 22050)
    soundfile.write("counts.wav", (tune(["mi"]) * 32768).round(), 16000, "FLOAT")
    files = ["stereo.flac", "inverted.wav", "counts.wav", *rows]
    torch.set_num_threads(1)
    model = load_model(run.folder)
    expected = dtrain("predict", run.folder, *files).stdout.splitlines()
    assert model.predict(files, batch_size=5) == expected
    assert expected[:3] == ["re fa", "re fa", "mi"]
    assert model.predict([tune(["do", "mi"]), Path(files[0]).read_bytes()]) == ["do mi", "re fa"]

    Path("some.tsv").write_text("path\ttext\n" + "".join(f"{path}\tdo\n" for path in files[:3]))
    shard("audio", "some.tsv", "--like", run.folder.parent / "train", "--out", "some")
    stored = read_field(Path("some"), "input")
    assert sorted(model.predict(stored)) == sorted(expected[:3])
    model.description["normalize"] = "none"
    for path in files[:3]:
        found = model.preprocess([path])[0][0].numpy()
        assert min(np.abs(found - one).max() for one in stored if len(one) == len(found)) < 1e-3


def test_onnx_runtime_has_dtrains_log_probabilities_for_padded_audio(trained):
    run, rows = trained
    deployed = Deployed(run.folder, audio=True)
    assert deployed.inputs == {"audio": ["batch", "samples"], "lengths": ["batch"]}
    each = assert_hears_as_dtrain(deployed, [soundfile.read(path)[0] for path in rows], run.folder, *rows)
    # predict shows only the best path, so the other outputs are compared with PyTorch's.
    model = load_model(run.folder)
    for path, log_probs in zip(rows, each, strict=True):
        assert_close(log_probs, model(*model.preprocess([path]))[0].log_softmax(1).detach())


def test_predict_names_a_file_that_is_missing_or_is_not_audio(trained):
    run, _ = trained
    Path("notes.wav").write_text("not audio")
    Path("list.txt").write_text("\ngone.wav\n")
    assert "there is no file 'gone.wav'" in error_of(dtrain("predict", run.latest, "gone.wav", status=2))
    for path in ("notes.wav", "."):
        assert "notes.wav" in error_of(dtrain("predict", run.latest, path, status=2))
    assert error_of(dtrain("predict", run.latest, "list.txt", status=2)).startswith("list.txt:2")


@pytest.mark.parametrize("beam", [1, 4])
def test_each_word_is_timed_within_its_clip(trained, beam):
    assert_words_lie_in_their_clips(trained[0], beam, ["mi", "do", "do", "fa", "re", "mi"])


def test_a_beam_search_lists_hypotheses_with_the_probabilities_of_pytorchs_ctc_loss(trained):
    run, rows = trained
    model = load_model(run.latest)
    model.description["decode"]["beam"] = 64
    answers = details(run.latest, *rows, "--decode.beam", 64, "--decode.nbest", 3)
    assert model.predict(list(rows)) == [answer["text"] for answer in answers]
    for path, answer in zip(rows, answers, strict=True):
        log_probs = model(*model.preprocess([path]))[0].log_softmax(1).detach()
        assert len(answer["hypotheses"]) == 3
        for one in answer["hypotheses"]:
            labels = classes_of(one["text"], model)
            loss = torch.nn.functional.ctc_loss(log_probs, labels, [len(log_probs)], [len(labels)], 0, "sum")
            assert one["score"] == pytest.approx(-loss.item(), abs=0.05)


@pytest.mark.quick
def test_wer_and_cer_are_jiwers_and_the_same_on_1_2_and_3_ranks(trained):
    run, rows = trained
    outputs = dtrain("predict", run.latest, *rows).stdout.splitlines()
    expected = run.events("valid")[-1] | {"seconds": 0}
    assert expected["wer"] == pytest.approx(jiwer.wer(list(rows.values()), outputs), abs=1e-12)
    assert expected["cer"] == pytest.approx(jiwer.cer(list(rows.values()), outputs), abs=1e-12)
    assert 0.1 < expected["wer"] < 0.6
    for ranks in (1, 2, 3):
        done = dtrain("eval", run.latest, "--json", "--run.threads", 1, ranks=ranks)
        assert json.loads(done.stdout) | {"seconds": 0} == expected


@pytest.mark.parametrize("kernels", ["", "aten"])
def test_padding_changes_no_samples_output(kernels):
    # Include utterances of over 512 frames, for which attention takes another code path.
    data = write_shards("data", *utterances(30, longest=600))
    keys = {"data.train": data, "data.normalize": "utterance", "run.stop_after": "0steps", "model.layers": 2}
    run = train(MODEL | keys)
    environment = {"DTRAIN_KERNELS": kernels or None}
    alone, padded = (
        (
            dtrain("predict", run.latest, data, "--batch.size", size, env=environment).stdout,
            json.loads(
                dtrain(
                    "eval", run.latest, "--json", *flags({"data": data, "batch.size": size}), env=environment
                ).stdout
            ),
        )
        for size in (1, 30)
    )
    assert alone[0] == padded[0]
    assert len(alone[0].split()) > 300
    assert alone[1]["loss"] == pytest.approx(padded[1]["loss"], rel=1e-6)


def test_a_target_too_long_for_its_frames_is_counted_and_the_loss_stays_finite():
    inputs, targets = utterances(20)
    # Subsampling turns 12 frames into 3 outputs, and a repeated token needs a blank between its two outputs.
    inputs[:4] = [np.ones((12, 8), np.float32)] * 4
    targets[:4] = [np.array(ids, int) for ids in ([0, 1, 2], [0, 0, 1], [0, 1, 2, 3], [])]
    data = write_shards("data", inputs, targets, sizes=[2, 18])
    run = train(MODEL | {"data.train": data, "data.valid": data, "batch.size": 2}, ranks=2)
    (warning,) = (event for event in run.events("warning") if event["kind"] == "target_too_long")
    assert warning["count"] == 2
    assert "part-000.h5: sample 1." in warning["message"]
    assert run.column("valid", "target_too_long") == [2, 2]
    assert None not in run.column("step", "loss") + run.column("valid", "loss")
    assert set(run.column("step", "skipped")) == {0}


def test_spec_augment_changes_training_and_not_validation(recipes):
    keys = recipes["conformer"] | {"optim.lr": 1e-30, "schedule.length": "2steps", "model.dropout": 0}
    keys["data.valid"] = keys["data.train"]
    plain = train(keys | {"augment.freq_masks": 0, "augment.time_masks": 0}, "plain")
    for off in ("freq", "time"):
        masked = train(keys | {f"augment.{off}_masks": 0}, off)
        assert masked.column("step", "loss")[0] != plain.column("step", "loss")[0]
        assert masked.column("valid", "loss") == plain.column("valid", "loss")


def test_features_of_other_settings_are_refused(trained):
    run, _ = trained
    folder = run.folder.parent
    shard(
        "audio",
        folder / "train.tsv",
        "--tokens",
        "word",
        "--mel-bins",
        24,
        "--sample-rate",
        8000,
        "--out",
        "other",
    )
    message = refusal(MODEL | {"data.train": folder / "train", "data.valid": "other"})
    assert (
        "24 mel bins of audio at 8000 Hz, but the model's are 24 at 16000 Hz. Shard it again with --like"
        in message
    )


def test_audio_is_refused_by_a_model_that_was_not_trained_on_audio(recipes):
    soundfile.write("a.wav", tune(["do"]), 16000)
    for name, reason in (("conformer", "not made by dtrain-shard audio"), ("transformer", "is audio, but")):
        run = train(recipes[name] | {"run.stop_after": "0steps"}, name)
        assert reason in error_of(dtrain("predict", run.latest, "a.wav", status=2))
