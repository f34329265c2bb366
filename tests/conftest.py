"""The datasets and small recipes that all tests share, and the hooks that order and skip tests."""

import gc
import os
from pathlib import Path
from random import Random
from types import MappingProxyType

import numpy as np
import pytest

from detection_data import rectangles
from programs import ROOT, ragged_pairs, random_images, utterances, write_shards

# ONNX Runtime reports its use to its maker unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_configure():
    """Collects garbage rarely. At Python's usual rate, that takes a fifth of an import or an export."""
    gc.set_threshold(100_000)


def pytest_collection_finish():
    """What the imports made lives to the end, so no later collection of garbage need look at it."""
    gc.freeze()


def pytest_ignore_collect(collection_path, config):
    """Spares the quick suite the imports of the files that have none of its tests."""
    if config.getoption("markexpr") == "quick" and collection_path.match("test_*.py"):
        return "pytest.mark.quick" not in collection_path.read_text() or None
    return None


def pytest_collection_modifyitems(config, items):
    """Shuffles the tests under xdist, so that tests that wait for Slurm overlap with ones that compute."""
    if hasattr(config, "workerinput"):
        Random(0).shuffle(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("DTRAIN_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"This test may not be skipped here: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def _work_in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def words(tmp_path_factory):
    """A seq2seq dataset on shards of uneven sizes, one of them empty."""
    return write_shards(tmp_path_factory.mktemp("words"), *ragged_pairs(400), sizes=[230, 0, 17, 153])


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("images"), *random_images(301), sizes=[200, 1, 100])


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """A regression dataset whose 2 targets are a linear function of its 5 inputs."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(101, 5)).astype(np.float32)
    return write_shards(
        tmp_path_factory.mktemp("vectors"), inputs, inputs @ random.normal(size=(5, 2)), sizes=[60, 41]
    )


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("speech"), *utterances(150), sizes=[90, 0, 45, 15])


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    return rectangles(tmp_path_factory.mktemp("boxes"), 40)


@pytest.fixture(scope="session")
def recipes(words, images, vectors, speech, boxes):
    """The config keys of a small run, by model name. All tests share them, so they are read-only."""
    by_model = {
        "transformer": {
            "task": "seq2seq",
            "data.train": words,
            "batch.tokens": 100,
            "bucket.count": 3,
            "model.width": 32,
            "model.heads": 2,
            "model.layers": 2,
            "model.ffn": 48,
        },
        "cnn": {
            "task": "classify",
            "model.name": "cnn",
            "data.train": images,
            "batch.size": 12,
            "model.ffn": 32,
        },
        "conformer": {
            "task": "ctc",
            "data.train": speech,
            "data.normalize": "utterance",
            "batch.seconds": 2,
            "bucket.count": 3,
            "augment.freq_masks": 1,
            "augment.freq_width": 2,
            "augment.time_masks": 1,
            "model.width": 32,
            "model.heads": 2,
            "model.layers": 1,
            "model.ffn": 48,
            "model.kernel": 7,
            "model.channels": 8,
        },
        "mlp": {"task": "regress", "data.train": vectors, "batch.size": 4, "model.width": 16},
        "yolo": {
            "task": "detect",
            "data.train": boxes,
            "image.size": 64,
            "batch.size": 4,
            "model.width": 2,
            "augment.mosaic": 1,
            "augment.scale": 0.3,
            "augment.hue": 0.02,
            "augment.flip": "true",
        },
    }
    return {model: MappingProxyType(keys) for model, keys in by_model.items()}


@pytest.fixture
def shared_data():
    folder = Path(os.environ.get("DTRAIN_TEST_DATA", "/nonexistent"))
    if not folder.is_dir():
        pytest.skip("DTRAIN_TEST_DATA does not name the folder of test data")
    return folder.resolve()


@pytest.fixture
def fashion():
    if not (ROOT / "data/fashion/test/manifest.json").exists():
        pytest.skip("Fashion-MNIST is not there; tools/fashion-mnist.sh gets it")
    return ROOT / "data/fashion"
