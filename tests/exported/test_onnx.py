"""dtrain.to_onnx converts users' exported models from their runs alone."""

import json
import shutil
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
from torch import nn

import architectures
from architectures import CLASSES, seeded
from audio_files import write_tunes
from detection_data import rectangles
from dtrain import ExportError, to_onnx
from dtrain import write_shards as write_samples
from exported_models import SAMPLES, exported, integers, normal, rewritten, token_rows
from image_files import encoded, photo
from onnx_files import (
    Deployed,
    assert_close,
    assert_finds_dtrains_objects,
    assert_gives_dtrains_outputs,
    assert_hears_as_dtrain,
    batches,
    dtrains_outputs,
    pixels_of,
    with_junk,
)
from programs import read_field, shard, train, utterances, write_shards

pytestmark = pytest.mark.long

KEYS = {"task": "classify", "data.train": "data", "batch.size": 8, "optim.lr": 0.01}


def trained(model, example, keys=None):
    """Trains the model, and removes its file."""
    file = exported(model, example)
    train(KEYS | {"model.file": file} | (keys or {}))
    file.unlink()
    return "run"


def assert_gives_outputs_for_sequences(deployed, rows, junk, dtype):
    expected = dtrains_outputs("run", "data")
    for batch in batches(len(rows)):
        (found,) = deployed(*with_junk(rows[batch], junk, dtype))
        for own, row, wanted in zip(found, rows[batch], expected[batch], strict=True):
            assert_close(own[: len(row)] if own.ndim == 2 else own, wanted)


def test_bert_has_its_adapters_merged_its_mask_made_and_its_longest_sequence_enforced():
    write_shards("data", rows := token_rows(), integers(0, CLASSES))
    keys = {
        "model.lora": "query, value",
        "model.lora_train": "classifier",
        "optim.ema": 0.5,
        "optim.lr": 0.05,
    }
    deployed = Deployed(trained(*seeded(architectures.bert), keys))
    assert deployed.inputs == {"input": ["batch", "input_length"], "input_length": ["batch"]}
    assert_gives_outputs_for_sequences(deployed, rows, 10**6, np.int64)
    deployed(np.ones((1, 32), np.int64), [32])
    with pytest.raises(Exception, match=r"the model needs input_ids.shape\[1\] <= 32"):
        deployed(np.ones((1, 33), np.int64), [33])


class OneWayTagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.embedding = nn.Embedding(architectures.TOKENS, 8)
        self.recurrent = layer(8, 8, num_layers=2, batch_first=True)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, tokens):
        return self.head(self.recurrent(self.embedding(tokens))[0])


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_recurrent_tagger_takes_any_length(layer):
    rows = token_rows()
    write_shards("data", rows, [row % CLASSES for row in rows])
    deployed = Deployed(trained(OneWayTagger(layer), (architectures.token_batch()["input_ids"],)))
    assert deployed.outputs == {"logits": ["batch", "length", CLASSES]}
    assert_gives_outputs_for_sequences(deployed, rows, -1, np.int64)


def test_a_unet_gives_logits_for_each_pixel_of_standardised_inputs():
    write_shards("data", inputs := 5 + 3 * normal(3, 16, 16), integers(0, CLASSES, 16, 16))
    deployed = Deployed(trained(*seeded(architectures.unet, dropout=0.2), {"data.normalize": "input"}))
    assert deployed.outputs == {"logits": ["batch", CLASSES, 16, 16]}
    assert_gives_dtrains_outputs(deployed, "run", "data", inputs)


@pytest.mark.parametrize("name", ["vit", "convnext", "swin"])
def test_an_image_model_gets_normalised_pixels(name):
    write_samples([(encoded(photo(16, 16, seed=seed), "PNG"), seed % CLASSES) for seed in range(12)], "data")
    run = trained(*seeded(getattr(architectures, name)), {"image.size": 16, "image.centre": 1})
    pixels = np.float32(pixels_of("data") / 255).transpose(0, 3, 1, 2)
    assert_gives_dtrains_outputs(Deployed(run), run, "data", pixels)


class Habits(nn.Module):
    """Has what a converter may get wrong."""

    def __init__(self):
        super().__init__()
        self.first, self.tied, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.tied.weight = self.first.weight
        self.register_buffer("shift", torch.randn(4), persistent=False)
        self.scale = torch.tensor([1.0, 2, 3, 4])

    def forward(self, x):
        x = x.float().div_(255)
        # A sample of zeros has only this small number to be divided by.
        x = x / (x.norm(dim=1, keepdim=True) + 1e-9)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            x = x * self.scale + self.shift
        x = torch.cond(self.shift.sum() > 0, lambda one: one.sin(), lambda one: one.cos(), (x,))
        return self.head(self.tied(self.first(x).tanh())).squeeze()


def test_a_regressor_with_ties_constants_a_branch_and_a_squeeze_gives_the_targets_units():
    inputs = np.uint8(integers(0, 256, 4) * (np.arange(SAMPLES) % 5 > 0)[:, None])
    write_shards("data", inputs, 20 + 3 * normal())
    run = trained(Habits(), (torch.tensor(inputs[:2]),), {"task": "regress", "data.normalize": "target"})
    deployed = Deployed(run)
    assert deployed.outputs == {"values": ["batch"]}
    assert_gives_dtrains_outputs(deployed, run, "data", inputs)


class Spotter(nn.Module):
    """Takes long utterances otherwise than short ones, so its graph is only for the example's kind."""

    def __init__(self):
        super().__init__()
        self.frames, self.head = nn.Linear(8, 8), nn.Linear(10, CLASSES)

    def forward(self, sound, lengths, extra):
        frames = self.frames(sound[:, ::2] if sound.shape[1] > 70 else sound).tanh()
        mask = torch.arange(frames.shape[1]) < lengths[:, None]
        return self.head(torch.cat([(frames * mask[..., None]).sum(1) / lengths[:, None], extra], 1))


def test_a_classifier_of_several_fields_standardises_a_ragged_one_and_refuses_a_branch_that_was_not_traced():
    sounds, extra = utterances(SAMPLES)[0], normal(2)
    samples = zip(sounds, extra, integers(0, CLASSES), strict=True)
    write_samples((dict(zip(("sound", "extra", "target"), one, strict=True)) for one in samples), "data")
    example = torch.randn(2, 40, 8), torch.tensor([40, 11]), torch.randn(2, 2)
    run = trained(Spotter(), example, {"data.input": "sound, extra", "data.normalize": "input"})
    deployed = Deployed(run)
    assert list(deployed.inputs) == ["sound", "sound_length", "extra"]
    stored = (
        *with_junk(read_field(Path("data"), "sound"), np.nan, np.float32),
        np.array(read_field(Path("data"), "extra")),
    )
    assert_gives_dtrains_outputs(deployed, run, "data", *stored)
    with pytest.raises(Exception, match=r"the model needs sound.shape\[1\] <= 70"):
        deployed(np.ones((1, 71, 8), np.float32), [71], extra[:1])


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(8, 16, 5, stride=2, padding=2)
        self.attention = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
        self.head = nn.Linear(16, 7)

    def forward(self, features, lengths):
        frames, lengths = self.convolution(features.transpose(1, 2)).transpose(1, 2), (lengths + 1) // 2
        padding = torch.arange(frames.shape[1]) >= lengths[:, None]
        return self.head(self.attention(frames, src_key_padding_mask=padding)), lengths


def test_a_ctc_model_has_its_own_blank(speech):
    torch.manual_seed(0)
    keys = {"task": "ctc", "model.pad_id": 6, "data.train": speech, "schedule.length": "6epochs"}
    deployed = Deployed(trained(Listener(), (torch.randn(2, 20, 8), torch.tensor([20, 11])), keys))
    assert (deployed.metadata["blank"], deployed.metadata["tokens"][4:]) == (6, ["▁4", "", ""])
    assert_hears_as_dtrain(deployed, read_field(speech, "input"), "run", speech)


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_wav2vec2_gives_a_padded_utterance_what_it_gives_that_alone(norm):
    rows = write_tunes(Path(), "tunes", 10)
    Path("vocab.json").write_text(
        json.dumps({token: index for index, token in enumerate(architectures.LETTERS)})
    )
    shard("audio", "tunes.tsv", "--vocab", "vocab.json", "--store", "audio", "--out", "data")
    model = architectures.tiny_wav2vec2(feat_extract_norm=norm, do_stable_layer_norm=norm == "layer")
    example = {"input_values": torch.randn(2, 4000)}
    example |= {"attention_mask": torch.ones(2, 4000).long()} if norm == "layer" else {}
    keys = {"task": "ctc", "data.normalize": "utterance", "schedule.length": "2steps", "optim.lr": 0.001}
    deployed = Deployed(trained(model, example, keys | {"bucket.count": 1}))
    assert deployed.inputs == {"audio": ["batch", "samples"], "lengths": ["batch"]}
    assert deployed.metadata["sample_rate"] == 16000
    assert_hears_as_dtrain(deployed, [soundfile.read(path)[0] for path in rows], "run", *rows)


class OneSize(nn.Module):
    """A detector whose learnt positions allow only one size of image."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 4 * 16 + CLASSES, 16, stride=16)
        self.places = nn.Parameter(torch.randn(4 * 16 + CLASSES, 4, 4))

    def forward(self, images):
        return [self.head(images) + self.places]


def test_a_detector_of_one_size_takes_that_and_keeps_the_runs_number_of_objects():
    torch.manual_seed(0)
    data = rectangles("set", 5, [(64, 64)])
    keys = {"task": "detect", "data.train": data, "image.size": 64, "batch.size": 2}
    run = trained(OneSize(), torch.zeros(2, 3, 64, 64), keys | {"decode.max_objects": 40, "optim.lr": 1e-4})
    deployed = Deployed(run)
    assert (deployed.inputs["images"], deployed.outputs["boxes"]) == (["batch", 3, 64, 64], ["batch", 40, 4])
    assert_finds_dtrains_objects(deployed, run, [pixels_of(data)])


class Special(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, CLASSES)

    def forward(self, x):
        return self.head(F.relu(torch.special.bessel_j0(x)))


def test_an_operator_that_onnx_lacks_is_named_and_a_checkpoint_runs_no_code():
    write_shards("data", normal(4), integers(0, CLASSES))
    trained(Special(), (torch.randn(2, 4),))
    with pytest.raises(ExportError, match=r"cannot convert the model to ONNX .*bessel_j0"):
        to_onnx("run", "model.onnx")

    with h5py.File("run/checkpoints/latest.h5") as file:
        original = file["script"][()].tobytes()
    for target in ("torch.ops.aten.from_file.default", "torch.os.mkdir", "torch.ops.load_library.a.b"):

        def retarget(program, target=target):
            program["graph_module"]["graph"]["nodes"][0]["target"] = target

        edited = rewritten(BytesIO(original), "edited.pt2", {"extra/eval/models/model.json": retarget})
        checkpoint = shutil.copy("run/checkpoints/latest.h5", f"{target}.h5")
        with h5py.File(checkpoint, "r+") as file:
            del file["script"], file["checksums"]
            file["script"] = np.fromfile(edited, np.uint8)
        with pytest.raises(ExportError, match=f"uses the operator '{target}', which is unknown here"):
            to_onnx(checkpoint, "model.onnx")
    assert not Path("model.onnx").exists()
