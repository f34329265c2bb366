"""Runs the files of dtrain.to_onnx in ONNX Runtime, and compares them with what dtrain predict gives."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dtrain as package
from programs import ROOT, dtrain, read_field

TOLERANCE = 1e-4


class Deployed:
    def __init__(self, run, path="model.onnx", **options):
        torch.set_num_threads(1)
        package.to_onnx(run, path, **options)
        from onnxruntime import InferenceSession

        self.session = InferenceSession(path)
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(value) for key, value in stored.items()}
        self.inputs = {one.name: one.shape for one in self.session.get_inputs()}
        self.outputs = {one.name: one.shape for one in self.session.get_outputs()}
        contents = Path(path).read_bytes()
        for private in (ROOT, Path.cwd(), Path(torch.__file__).parent, '.py"', "pkg.torch"):
            assert str(private).encode() not in contents

    def __call__(self, *arrays):
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))


def batches(count):
    """Cuts `count` samples into batches of 1, 2, 4 and so on."""
    return [slice((1 << power) - 1, (2 << power) - 1) for power in range(count.bit_length())]


def with_junk(rows, junk, dtype):
    """Returns the rows, padded with a value that must not matter, and their lengths."""
    lengths = np.array([len(row) for row in rows])
    values = np.full((len(rows), lengths.max(), *rows[0].shape[1:]), junk, dtype)
    for own, row in zip(values, rows, strict=True):
        own[: len(row)] = row
    return values, lengths


def pixels_of(data):
    """Decodes a dataset's image files, which must be of one size."""
    return np.array([Image.open(io.BytesIO(file.tobytes())) for file in read_field(Path(data), "input")])


def dtrains_outputs(run, data):
    dtrain("predict", run, "--data", data, "--out", "out.h5")
    return read_field(Path("out.h5"), "output")


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE, equal_nan=False)


def assert_gives_dtrains_outputs(deployed, run, data, *arrays):
    expected = np.array(dtrains_outputs(run, data))
    assert expected.std(0).max() > 20 * TOLERANCE
    for batch in batches(len(expected)):
        assert_close(deployed(*(values[batch] for values in arrays))[0], expected[batch])


def assert_finds_dtrains_objects(deployed, run, images, *flags):
    """`images` has batches of uint8 pixels, each of one size, which dtrain does not scale."""
    files = [f"{index}.png" for index in range(sum(map(len, images)))]
    for file, pixels in zip(files, (pixels for batch in images for pixels in batch), strict=True):
        Image.fromarray(pixels).save(file)
    printed = iter(dtrain("predict", run, *files, *flags).stdout.splitlines())
    total = 0
    for batch in images:
        height, width = batch.shape[1:3]
        for boxes, scores, labels, count in zip(
            *deployed(np.float32(batch / 255).transpose(0, 3, 1, 2)), strict=True
        ):
            objects = json.loads(next(printed))["objects"]
            names = [deployed.metadata["classes"][label] for label in labels[:count]]
            assert names == [one["class"] for one in objects]
            assert_close(scores[:count], [one["score"] for one in objects])
            corners = np.reshape([one["box"] for one in objects], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
            assert_close(boxes[:count].clip(0, [width, height] * 2), corners)
            assert (set(labels[count:]), scores[count:].any(), boxes[count:].any()) == ({-1}, False, False)
            total += count
    assert total >= len(files)


def assert_hears_as_dtrain(deployed, rows, *arguments):
    """Compares each row's best path and its log-probability with what predict gives for `arguments`.

    Returns each row's log-probabilities.
    """
    answers = [json.loads(line) for line in dtrain("predict", "--json", *arguments).stdout.splitlines()]
    assert len({answer["text"] for answer in answers}) > 2
    each = []
    for batch in batches(len(rows)):
        log_probs, frames = deployed(*with_junk(rows[batch], np.nan, np.float32))
        for own, count, answer in zip(log_probs, frames, answers[batch], strict=True):
            best = torch.tensor(own[:count].argmax(1)).unique_consecutive()
            text = "".join(deployed.metadata["tokens"][index] for index in best).replace("▁", " ")
            assert text.split() == answer["text"].split()
            assert own[:count].max(1).sum(dtype=float) == pytest.approx(answer["score"], abs=TOLERANCE)
            assert not own[count:].any()
            each.append(own[:count])
    return each
