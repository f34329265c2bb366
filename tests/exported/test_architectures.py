"""Users' architectures train on three ranks, with uneven batches, to the weights that PyTorch gives."""

import numpy as np
import pytest

import architectures
from architectures import CLASSES, TOKENS, seeded
from exported_models import (
    assert_trains_as_pytorch,
    integers,
    next_token_loss,
    normal,
    padded,
    summed_cross_entropy,
    token_rows,
)
from twins.run import read_lane_samples


def check(model, example, task, inputs, targets, measure):
    run = assert_trains_as_pytorch(model, example, {"task": task}, inputs, targets, measure, ranks=3)
    assert len({len(lane) for step in read_lane_samples(run.folder) for lane in step}) > 1


def test_bert_classifies_padded_sentences():
    model, example = seeded(architectures.bert)

    def measure(rows, labels):
        ids, mask = padded(rows)
        return summed_cross_entropy(model(ids, attention_mask=mask).logits, labels)

    check(model, example, "classify", token_rows(), integers(0, CLASSES), measure)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_language_model_predicts_each_next_token(name):
    model, example = seeded(getattr(architectures, name))

    def measure(rows, _):
        ids, mask = padded(rows)
        return next_token_loss(model(ids, attention_mask=mask).logits, rows)

    check(model, example, "lm", token_rows(), integers(0, 1), measure)


def test_t5_translates():
    model, example = seeded(architectures.t5)

    def measure(sources, targets):
        ids, mask = padded([np.append(row, 1) for row in sources])
        labels, _ = padded([np.append(row, 1) for row in targets], -100)
        count = (labels != -100).sum()
        return model(ids, attention_mask=mask, labels=labels).loss * count, count

    check(model, example, "seq2seq", token_rows(), token_rows(seed=1), measure)


@pytest.mark.parametrize("name", ["vit", "convnext", "swin"])
def test_an_image_model_classifies(name):
    model, example = seeded(getattr(architectures, name))
    images, labels = normal(3, 16, 16), integers(0, CLASSES)
    check(model, example, "classify", images, labels, lambda x, y: summed_cross_entropy(model(x).logits, y))


def test_whisper_works_out_its_own_loss():
    model, example = seeded(architectures.whisper)

    def measure(features, tokens):
        result = model({"input": features, "target": tokens})
        return result["loss"], result["count"]

    check(model, example, "script", normal(8, 20), integers(3, TOKENS, 9), measure)


def test_wav2vec2_works_out_its_own_loss():
    model, example = seeded(architectures.wav2vec2)

    def measure(waves, tokens):
        result = model(waves, tokens)
        return result["loss"], result["count"]

    check(model, example, "script", normal(70), integers(3, TOKENS, 5), measure)


def test_a_unet_labels_each_pixel_of_another_size_than_the_examples():
    model, example = seeded(architectures.unet)
    labels = integers(-1, CLASSES, 8, 12)
    labels[labels < 0] = -100

    def measure(images, wanted):
        return summed_cross_entropy(model(images).movedim(1, -1), wanted)

    check(model, example, "classify", normal(3, 8, 12), labels, measure)


def test_an_lstm_labels_each_token():
    model, example = seeded(architectures.lstm)
    rows = token_rows()
    tags = [np.where(row % 7 == 0, -100, row % CLASSES) for row in rows]

    def measure(tokens, wanted):
        return summed_cross_entropy(model(padded(tokens)[0]), padded(wanted, -100)[0])

    check(model, example, "classify", rows, tags, measure)
