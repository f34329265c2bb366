"""dtrain.load_model, compared with dtrain predict.

The tests of the tasks seq2seq, ctc and detect compare the two on their trained runs as well.
"""

import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from dtrain import load_model, write_shards
from image_files import encoded, photo
from programs import ROOT, dtrain, read_field, shard, train

UNTRAINED = {"run.stop_after": "0steps", "batch.size": 4}


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def printed(run, *inputs):
    return dtrain("predict", run, *inputs).stdout.splitlines()


def outputs(data):
    """Returns the numbers that dtrain's model gives for a dataset."""
    dtrain("predict", "run", "--data", data, "--out", "out.h5")
    return np.array(read_field(Path("out.h5"), "output"))


def both_models(run="run"):
    """Returns the models of a run and of its export, which must have the same description."""
    dtrain("export", run, "--out", "model.safetensors")
    models = load_model(run), load_model("model.safetensors")
    assert models[0].description == models[1].description
    return models


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_both_checkpoint_formats_translate_characters_to_words(version):
    run = ROOT / "tests/formats" / version / "run"
    texts = ["cat", "DOG", "", "tag  x", "goat", "dock"]
    expected = printed(run, *texts)
    assert len(set(expected)) > 3
    for model in both_models(run):
        assert not model.training
        assert model.predict(texts, batch_size=2) == expected
        assert model.train().predict(iter(texts)) == expected
        assert model.training
    with pytest.raises(TypeError, match="in a list"):
        model.predict("cat")
    with pytest.raises(ValueError, match="input 1: it is not a sequence of token ids from 0 to 7"):
        model.predict([[1, 2], [8]])


@pytest.mark.parametrize(
    ("tokens", "longest"), [("word", "z " * 29 + "z"), ("char", "z" * 30)], ids=["word", "char"]
)
def test_text_is_split_as_in_dtrain_and_an_output_may_be_as_long_as_training_needs(tokens, longest):
    Path("a.txt").write_text("é b\nb c b\nc\nb\n" * 4)
    Path("b.txt").write_text(f"x y\nü\n{longest}\ny\n" * 4)
    shard("text", "a.txt", "b.txt", "--tokens", tokens, "--out", "data")
    keys = {"task": "seq2seq", "data.train": "data", "model.width": 16, "model.layers": 1, "model.dropout": 0}
    train(keys | {"batch.size": 16, "optim.lr": 0.02, "schedule.length": "100steps", "decode.beam": 2})
    texts = ["e\u0301 b", " b\u00a0c\t b", "c", "c ☃"]
    expected = printed("run", *texts)
    assert load_model("run").predict(texts) == expected
    assert expected[:2] == ["x y", "ü"]
    assert expected[2].count("z") > 20


@pytest.mark.parametrize("name", ["cnn", "resnet18"])
def test_image_files_reach_the_model_with_dtrains_pixels(name):
    clear = photo(31, 40).convert("RGBA")
    clear.putalpha(photo(31, 40, seed=1).convert("L"))
    deep = np.asarray(photo(30, 21).convert("L"), np.uint16) * 9 + 500
    files = {
        "a.jpg": encoded(photo(97, 60)),
        "turned.jpg": encoded(photo(41, 70), orientation=6),
        "small.png": encoded(photo(9, 11).convert("P"), "PNG"),
        "grey.bmp": encoded(photo(50, 23).convert("L"), "BMP"),
        "clear.png": encoded(clear, "PNG"),
        "deep.png": encoded(Image.fromarray(deep), "PNG"),
    }
    if name == "resnet18":
        # The levels of deep images are measured only where they are common.
        files = {"deep.png": files["deep.png"], "deep.tif": encoded(Image.fromarray(deep.T.copy()), "TIFF")}
    for path, contents in files.items():
        Path(path).write_bytes(contents)
    write_shards([(contents, f"kind of {path}") for path, contents in files.items()], "data")
    keys = {"task": "classify", "model.name": name, "model.width": 4, "data.train": "data"}
    train(keys | UNTRAINED | {"image.size": 20, "image.centre": 0.8, "image.std": 0.1})
    stored = [contents.tobytes() for contents in read_field(Path("data"), "input")]
    logits, names = outputs("data"), printed("run", *files)
    for model in both_models():
        np.testing.assert_allclose(model(*model.preprocess(stored)).detach(), logits, atol=2e-5)
        assert model.predict(list(files)) == model.predict(map(Image.open, files)) == names
    assert model.preprocess([deep])[0].equal(model.preprocess(["deep.png"])[0])
    assert name == "cnn" or model.description["levels"][1] < 5000
    with pytest.raises(ValueError, match="input 0: it cannot be read as an image"):
        model.predict([b"no image"])


def test_arrays_of_bytes_and_png_files_are_classified(recipes):
    train(recipes["cnn"])
    arrays = read_field(recipes["cnn"]["data.train"], "input")
    expected = printed("run", recipes["cnn"]["data.train"])
    assert len(set(expected)) == 3
    model = load_model("run")
    assert model.predict(arrays) == model.double().predict(torch.tensor(np.array(arrays))) == expected
    files = [f"{index}.png" for index in range(9)]
    for path, pixels in zip(files, arrays, strict=False):
        Image.fromarray(pixels).save(path)
    assert model.predict(files) == printed("run", *files) == expected[:9]
    with pytest.raises(ValueError, match=r"its shape is \[2, 9, 8\], but the model takes \[9, 8, 2\]"):
        model.predict([arrays[0].transpose(2, 0, 1)])
    with pytest.raises(ValueError, match="input 0: it has a NaN"):
        model.predict([arrays[0] * np.nan])


def test_several_fields_give_values_of_the_targets_shape():
    random = np.random.default_rng(0)
    a, b = random.normal(1e9, 1, (9, 2, 2)), random.integers(0, 256, (9, 3), np.uint8)
    with h5py.File("data.h5", "w") as file:
        file.update({"a": a, "b": b, "target": random.normal(1e9, 1, (9, 2, 3))})
    train({"task": "regress", "data.train": "data.h5", "data.input": "a, b"} | UNTRAINED)
    inputs = [{"a": first, "b": second} for first, second in zip(a, b, strict=True)]
    np.testing.assert_allclose(load_model("run").predict(inputs), outputs("data.h5"), rtol=0, atol=1e-5)


def test_a_tables_rows_are_encoded_by_their_columns_names():
    towns = ["New York", "Oslo", ""]
    rows = [f"{1e3 + i % 7},{i * i % 5 if i % 4 else ''},{towns[i % 3]},{i % 9 / 7}\n" for i in range(40)]
    Path("train.csv").write_text("mass,age,town,price\n" + "".join(rows))
    Path("new.csv").write_text("Town,age,mass\nOslo,2,1001.5\nnew_york,NA,990\n,1,1004\nLima,3,1000\n")
    shard("table", "train.csv", "--target", "price", "--out", "data")
    train({"task": "regress", "data.train": "data"} | UNTRAINED)
    expected = np.array(printed("run", "new.csv"), float)
    model = load_model("run")
    with pytest.warns(UserWarning, match="'town' has a category that the training set lacks"):
        found = model.predict(csv.DictReader(Path("new.csv").read_text().splitlines()))
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-6)
    assert model.predict([{"mass": 990, "age": None, "town": "New York"}]) == [pytest.approx(found[1])]
    with pytest.raises(ValueError, match="it has no column 'age'"):
        model.predict([{"mass": 990, "town": "Oslo"}])


LANGUAGE_MODEL = {
    "task": "lm",
    "data.train": "data",
    "model.width": 16,
    "model.layers": 1,
    "model.dropout": 0,
}
LANGUAGE_MODEL |= {"batch.size": 12, "optim.lr": 0.02, "schedule.length": "80steps"}


def test_a_language_model_continues_text_to_the_end_of_its_line():
    Path("lines.txt").write_text("the cat sat down\na dog ran off at once\nbirds sing\n" * 4)
    shard("text", "lines.txt", "--tokens", "word", "--out", "data")
    train(LANGUAGE_MODEL)
    prompts = ["the", "a dog ran", "birds sing", "", "fish cat"]
    expected = printed("run", *prompts)
    assert expected[:3] == ["the cat sat down", "a dog ran off at once", "birds sing"]
    for model in both_models():
        assert model.predict(prompts) == expected


def test_a_language_model_with_no_vocabulary_continues_ids_up_to_its_limit():
    write_shards((np.arange(first, first + 9) % 6 for first in range(12)), "data")
    train(LANGUAGE_MODEL | {"decode.max_new_tokens": 4})
    expected = printed("run", "4", "0 1 2")
    assert expected == ["4 5 0 1 2", "0 1 2 3 4 5 0"]
    for model in both_models():
        assert model.predict(["4", [0, 1, 2]]) == expected
