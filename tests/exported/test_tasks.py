"""The tasks give an exported model their own loaders, losses, decoding and metrics."""

import json

import h5py
import jiwer
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import architectures
import dtrain as package
from architectures import CLASSES, TOKENS, seeded
from exported_models import (
    assert_trains_as_pytorch,
    exported,
    integers,
    normal,
    padded,
    summed_cross_entropy,
    token_rows,
)
from programs import dtrain, read_field, refusal, train, utterances, write_field, write_shards
from user_models import scripted


def class_means(labels, predictions):
    """Returns the macro F1 and the mean IoU, over the classes among the labels or the predictions."""
    labels, predictions = labels[labels != -100], predictions[labels != -100]
    pairs = [(labels == one, predictions == one) for one in np.union1d(labels, predictions)]
    f1 = np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])
    return f1, np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


def lines_of(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def test_pixels_get_whole_set_metrics_and_move_with_their_image():
    torch.manual_seed(0)
    images = normal(3, 6, 8)
    labels = np.where(images[:, 0] > 1.5, -100, images.argmax(1))
    data = write_shards("data", images, labels)
    model = nn.Conv2d(3, CLASSES + 1, 1)
    keys = {"task": "classify", "model.file": exported(model, torch.ones(1, 3, 4, 4)), "valid.metric": "miou"}
    keys |= {
        "data.train": data,
        "data.valid": data,
        "augment.flip": "true",
        "augment.crop": 2,
        "optim.lr": 0.1,
    }
    scores = train(keys | {"batch.size": 4, "schedule.length": "10epochs"}, ranks=3).events("valid")[-1]
    assert scores["miou"] > 0.8

    predictions = package.load(model, "run/checkpoints/latest.h5")(torch.tensor(images)).argmax(1).numpy()
    assert (scores["f1"], scores["miou"]) == pytest.approx(class_means(labels, predictions))
    assert scores["accuracy"] == pytest.approx((predictions == labels).sum() / (labels != -100).sum())
    arguments = ["eval", "run/checkpoints/latest.h5", "--classes", "--json"]
    for one in json.loads(dtrain(*arguments).stdout)["by_class"]["classes"]:
        true, given = labels == one["label"], (predictions == one["label"]) & (labels != -100)
        assert (one["count"], one["iou"]) == (true.sum(), (true & given).sum() / (true | given).sum())
    dtrain("predict", "run/checkpoints/latest.h5", "--data", data, "--out", "answers.h5")
    with h5py.File("answers.h5") as answers:
        assert (answers["label"][:] == predictions).all()
        assert answers["output"].shape == (len(images), CLASSES + 1, 6, 8)


def test_tokens_get_balanced_weights_f1_and_a_line_of_labels_each():
    model, example = seeded(architectures.lstm)
    rows = token_rows()
    tags = [np.where(row % 7 == 0, -100, (row % 5 == 0) + (row % 10 == 0) * 1) for row in rows]
    counts = np.bincount(np.concatenate(tags)[np.concatenate(tags) >= 0])
    weights = torch.tensor(counts.sum() / (CLASSES * counts)).float()

    def measure(tokens, wanted):
        labels = padded(wanted, -100)[0]
        loss, _ = summed_cross_entropy(model(padded(tokens)[0]), labels, weight=weights, label_smoothing=0.1)
        return loss, weights[labels[labels >= 0]].sum()

    keys = {"task": "classify", "loss.class_weights": "balanced", "loss.label_smoothing": 0.1}
    assert_trains_as_pytorch(model, example, keys, rows, tags, measure, ranks=2)
    alone = [model(torch.tensor(row)[None])[0].argmax(1).numpy() for row in rows]
    assert dtrain("predict", "run", "--batch.size", 1, stdin=lines_of(rows)).stdout == lines_of(alone)
    out = ["--out", "errors.h5"]
    scores = json.loads(dtrain("eval", "run", "--data", "data", "--batch.size", 1, "--json", *out).stdout)
    assert scores["f1"] == pytest.approx(class_means(np.concatenate(tags), np.concatenate(alone))[0])
    with h5py.File("errors.h5") as file:
        wrong = [((own >= 0) & (own != given)).sum() for own, given in zip(tags, alone, strict=True)]
        assert file["errors"][:].tolist() == wrong
        assert file["labels"][:].tolist() == [(own >= 0).sum() for own in tags]

    short = write_shards("short", rows, [row[:2] for row in tags])
    assert "labels for an input of length" in refusal(
        {"task": "classify", "model.file": "model.pt2", "data.train": short}, "other"
    )


def test_a_sample_may_be_ignored_and_classes_may_have_given_weights():
    torch.manual_seed(0)
    model, weights = nn.Linear(4, CLASSES), torch.tensor([1, 3, 0.5])
    labels = integers(-1, CLASSES)
    labels[labels < 0] = -100

    def measure(x, y):
        return summed_cross_entropy(model(x), y, weight=weights)[0], weights[y[y >= 0]].sum()

    keys = {"task": "classify", "loss.class_weights": "1, 3, 0.5"}
    assert_trains_as_pytorch(model, torch.ones(2, 4), keys, normal(4), labels, measure)
    keys |= {"model.file": "model.pt2", "data.train": "data", "loss.class_weights": "1, 3"}
    assert "has 2 numbers, but there are 3 classes" in refusal(keys, "other")


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Bilinear(4, 2, 1)

    def forward(self, first, second):
        return self.layer(first, second / 255)[:, 0]


def test_regress_gives_its_fields_in_order_and_in_the_examples_types():
    first, second = normal(4), integers(0, 256, 2).astype(np.uint8)
    with h5py.File("data.h5", "w") as file:
        file.update({"b": first, "a": second, "target": normal()})
    model = TwoInputs()
    file = exported(model, {"second": torch.ones(2, 2), "first": torch.ones(2, 4)})
    train({"task": "regress", "model.file": file, "data.train": "data.h5", "data.input": "b, a"})
    dtrain("predict", "run", "--data", "data.h5", "--out", "answers.h5")
    with h5py.File("answers.h5") as answers, torch.no_grad():
        expected = package.load(model, "run")(torch.tensor(first), torch.tensor(second).float())
        np.testing.assert_allclose(answers["output"], expected, atol=1e-5)


def test_the_search_on_t5_finds_what_transformers_generates():
    model, example = seeded(architectures.t5)
    rows = [row % 6 + 3 for row in token_rows(400, longest=4)]
    # The model learns to copy, from targets that end with its end token already.
    data = write_shards("data", rows, [np.append(row, 1) for row in rows])
    keys = {"task": "seq2seq", "model.file": exported(model, example), "data.train": data, "data.valid": data}
    keys |= {"optim.lr": 0.003, "schedule.length": "500steps", "valid.every": "500steps"}
    assert train(keys).column("valid", "accuracy")[-1] > 0.5

    package.load(model, "run").eval()
    ids, mask = padded([np.append(row, 1) for row in rows[:20]])
    for beam, options in [(1, {}), (3, {"length_penalty": 0.0, "early_stopping": "never"})]:
        generated = model.generate(
            ids, attention_mask=mask, max_new_tokens=12, num_beams=beam, **options
        ).tolist()
        ours = dtrain(
            "predict", "run", "--decode.beam", beam, "--decode.length_penalty", 0, stdin=lines_of(rows[:20])
        )
        assert ours.stdout == lines_of(row[1 : row.index(1)] for row in generated)
        assert len({len(line) for line in ours.stdout.splitlines()}) > 2


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(8, 16, 5, stride=2, padding=2)
        self.head = nn.Linear(16, 7)

    def forward(self, features, lengths):
        return self.head(self.convolution(features.transpose(1, 2)).tanh().transpose(1, 2)), (
            lengths + 1
        ) // 2


def listener():
    torch.manual_seed(0)
    return Listener(), (torch.randn(2, 20, 8), torch.tensor([20, 11]))


def test_ctc_takes_frames_and_their_lengths_with_the_pad_as_its_blank():
    model, example = listener()

    def measure(features, targets):
        (x, mask), (labels, real) = padded(features), padded(targets)
        frames, lengths = model(x, mask.sum(1))
        loss = F.ctc_loss(frames.log_softmax(2).transpose(0, 1), labels, lengths, real.sum(1), 5, "sum")
        return loss, real.sum()

    keys = {"task": "ctc", "model.pad_id": 5, "optim.lr": 0.01}
    assert_trains_as_pytorch(model, example, keys, *utterances(43), measure)
    keys = {"task": "ctc", "model.file": "model.pt2", "data.train": "data"}
    assert "which is CTC's blank. Give --model.pad_id 5" in refusal(keys, "other")


@pytest.mark.parametrize("save", [exported, lambda model, _: scripted(model)], ids=["exported", "scripted"])
def test_ctc_decodes_and_scores_a_users_model(save, speech):
    model, example = listener()
    keys = {"task": "ctc", "model.file": save(model, example), "model.pad_id": 6, "data.train": speech}
    keys |= {"data.valid": speech, "batch.size": 8, "optim.lr": 0.02, "schedule.length": "12epochs"}
    train(keys | {"valid.every": "12epochs"})

    package.load(model, "run")
    heard = []
    for features in read_field(speech, "input"):
        ids = model(torch.tensor(features)[None], torch.tensor([0]))[0][0].argmax(1).unique_consecutive()
        heard.append(ids[ids != 6].tolist())
    assert dtrain("predict", "run", speech).stdout == lines_of(heard)
    wer = jiwer.wer(*(lines_of(rows).splitlines() for rows in (read_field(speech, "target"), heard)))
    assert json.loads(dtrain("eval", "run", "--json").stdout)["wer"] == pytest.approx(wer)
    assert wer < 0.5


class Spotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 2)

    def forward(self, batch):
        sound, lengths = batch["sound"], batch["sound_length"]
        logits = self.head(sound.sum(1) / lengths[:, None])
        loss = F.cross_entropy(logits, batch["label"], reduction="sum")
        power = (sound.square().mean(2).sum(1) / lengths).mean()
        return {"loss": loss, "count": len(logits), "power": power, "logits": logits}


def test_script_gets_the_audio_loader_and_predicts_what_needs_no_target():
    sounds, _ = utterances(43)
    for name in ("data", "unlabelled"):
        with h5py.File(f"{name}.h5", "w") as file:
            write_field(file, "sound", [3 * sound for sound in sounds])
            if name == "data":
                file["label"] = integers(0, 2)
    example = {
        "sound": torch.ones(2, 9, 8),
        "sound_length": torch.tensor([9, 5]),
        "label": torch.tensor([0, 1]),
    }
    model = Spotter()
    keys = {"task": "script", "model.file": exported(model, example), "data.train": "data.h5"}
    run = train(keys | {"data.valid": "data.h5", "data.normalize": "utterance", "augment.time_masks": 8})
    assert run.column("valid", "power")[-1] == pytest.approx(1, abs=1e-3)
    assert max(run.column("step", "power")) < 0.97

    dtrain("predict", "run", "--data", "unlabelled.h5", "--out", "answers.h5")
    with h5py.File("answers.h5") as answers:
        # Normalised features have a mean of 0, which leaves the bias.
        bias = package.load(model, "run").head.bias.detach().expand(len(sounds), 2)
        np.testing.assert_allclose(answers["logits"], bias, atol=1e-5)


def test_lm_continues_prompts_as_transformers_does_and_on_packed_tokens():
    model, example = seeded(architectures.gpt2)
    cycle = np.tile(np.append(np.arange(3, 12), 1), 200)
    package.write_shards([{"input": cycle}], "packed", pack=32)
    keys = {
        "task": "lm",
        "model.file": exported(model, example),
        "data.train": "packed",
        "data.valid": "packed",
    }
    run = train(keys | {"batch.tokens": 128, "optim.lr": 0.01, "schedule.length": "3epochs"})
    assert run.column("valid", "tokens")[-1] == len(cycle) // 32 * 31
    assert run.column("valid", "perplexity")[-1] < 1.5

    package.load(model, "run").eval()
    prompts = [[5], [3, 4, 5, 6], [TOKENS - 1, 9, 10]]
    generated = [model.generate(torch.tensor([row]), max_new_tokens=5)[0].tolist() for row in prompts]
    ours = dtrain("predict", "run", "--decode.max_new_tokens", 5, stdin=lines_of(prompts)).stdout
    assert ours == lines_of([token for token in row if token != 1] for row in generated)
    # A prompt that fills the model's positions goes on from its latest tokens.
    assert dtrain("predict", "run", stdin=lines_of([cycle[:45]])).stdout == lines_of([cycle[:49]])


class FixedLength(nn.Module):
    """Takes eight tokens, and has one more row in its embedding than it has logits."""

    def __init__(self, causal):
        super().__init__()
        torch.manual_seed(0)
        self.causal = causal
        self.embedding, self.head = nn.Embedding(7, 16), nn.Linear(16, 6)
        self.positions = nn.Parameter(torch.zeros(8, 16))

    def forward(self, tokens):
        x = (self.embedding(tokens) + self.positions)[:, None]
        return self.head(x + F.scaled_dot_product_attention(x, x, x, is_causal=self.causal))[:, 0]


def test_a_model_of_one_length_continues_any_prompt_and_is_refused_if_it_sees_later_tokens():
    data = write_shards("data", (integers(0, 5, 1) + np.arange(8)) % 5, integers(0, 1))
    example = torch.zeros(2, 8, dtype=torch.long)
    keys = {
        "task": "lm",
        "data.train": data,
        "model.pad_id": 6,
        "optim.lr": 0.05,
        "schedule.length": "30steps",
    }
    assert "is not causal" in refusal(keys | {"model.file": exported(FixedLength(causal=False), example)})
    train(keys | {"model.file": exported(FixedLength(causal=True), example)})
    continued = dtrain("predict", "run", "1 2", "--decode.max_new_tokens", 9).stdout
    assert continued == lines_of([np.arange(1, 12) % 5])


class CountsPadding(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, words, attention_mask):
        wrong = ((words == 2) != (attention_mask == 0)).sum()
        return {"loss": self.weight.square(), "count": 1, "wrong": wrong, "padding": (words == 2).sum()}


def test_script_pads_the_first_argument_with_the_models_pad():
    rows = token_rows()
    with h5py.File("data.h5", "w") as file:
        write_field(file, "attention_mask", [np.ones_like(row) for row in rows])
        write_field(file, "words", rows)
    file = exported(CountsPadding(), tuple(architectures.token_batch().values()))
    run = train(
        {"task": "script", "model.file": file, "data.train": "data.h5", "model.pad_id": 2, "bucket.count": 1}
    )
    assert min(run.column("step", "padding")) > 0
    assert max(run.column("step", "wrong")) == 0


def test_layerdrop_is_refused_with_the_switch_that_turns_it_off():
    model, example = seeded(architectures.wav2vec2)
    model.wav2vec2.config.layerdrop = 0.1
    with pytest.raises(package.ExportError, match=r"layerdrop=0\.0"):
        exported(model, example)
