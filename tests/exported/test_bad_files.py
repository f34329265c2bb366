"""A .pt2 that dtrain cannot train is refused before the first step, and no pickle in it is ever loaded."""

import os
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from exported_models import exported, integers, normal, rewritten
from programs import refusal, train, write_shards

GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)), (torch.randn(2, 4),)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return exported(*small(), tmp_path_factory.mktemp("good") / "good.pt2")


def keys_for(file):
    return {
        "task": "classify",
        "model.file": file,
        "data.train": write_shards("data", normal(4), integers(0, 3)),
    }


def refused(file, ranks=1):
    message = refusal(keys_for(file), ranks=ranks)
    assert Path(file).name in message
    assert not Path("run").exists()
    return message


def tanh_of(program):
    return next(node for node in program["graph_module"]["graph"]["nodes"] if "tanh" in node["target"])


def first_weight(index):
    return index["config"]["0.weight"]


@pytest.mark.parametrize(
    ("record", "edit", "words"),
    [
        (GRAPH, lambda p: p["schema_version"].update(major=9), "major version 9"),
        (GRAPH, lambda p: tanh_of(p).update(target="torch.ops.aten.swirl.default"), "unknown operator"),
        (f"extra/eval/{GRAPH}", lambda p: tanh_of(p).update(target="torch.ops.mine.op.default"), "model.ops"),
        (GRAPH, lambda p: tanh_of(p).update(target="os.system"), "unknown operator 'os.system'"),
        (
            GRAPH,
            lambda p: tanh_of(p).update(target="torch.ops.aten.from_file.default"),
            "reads or writes files",
        ),
        (GRAPH, lambda p: tanh_of(p)["inputs"][0].update(name="other"), "other arguments"),
        (GRAPH, lambda p: p["graph_module"]["graph"]["nodes"].reverse(), "before that has a value"),
        (GRAPH, lambda p: p.pop("graph_module"), "is damaged"),
        (WEIGHTS, lambda i: first_weight(i).update(use_pickle=True), "never loads a pickle"),
        (
            WEIGHTS,
            lambda i: first_weight(i)["tensor_meta"]["sizes"][0].update(as_int=2**33),
            "its shape needs",
        ),
        (WEIGHTS, lambda i: i["config"].pop("0.weight"), "which it does not hold"),
        ("extra/dtrain.json", lambda c: c.update(format_version=2), "this dtrain reads version 1"),
    ],
)
def test_a_changed_record_is_refused(good, record, edit, words):
    assert words in refused(rewritten(good, "bad.pt2", {record: edit}))


def test_a_file_that_is_cut_short_is_refused_once_on_two_ranks(good):
    Path("bad.pt2").write_bytes(good.read_bytes()[:-40])
    assert "cut short" in refused("bad.pt2", ranks=2)


def test_a_flipped_bit_in_a_weight_is_refused(good):
    with zipfile.ZipFile(good) as archive:
        weight = archive.read("model/data/weights/weight_0")
    Path("bad.pt2").write_bytes(good.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))
    assert "does not match its checksum" in refused("bad.pt2")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, (str(Path("unpickled").absolute()),)


@pytest.mark.parametrize(
    "save", [torch.save, lambda value, path: Path(path).write_bytes(pickle.dumps(value))]
)
def test_a_pickle_is_refused_and_not_loaded(save):
    save(MakesAFolder(), "bad.pt2")
    assert "pickle" in refused("bad.pt2")
    assert not Path("unpickled").exists()


def test_a_file_of_torch_export_alone_is_sent_to_dtrain_export():
    torch.export.save(torch.export.export(*small()), "plain.pt2")
    assert "dtrain.export(model, example" in refused("plain.pt2")


def test_a_file_holds_no_pickle_and_none_of_the_example_and_may_have_a_later_minor_schema(good):
    with zipfile.ZipFile(good) as archive:
        assert not [name for name in archive.namelist() if "sample" in name or name.endswith((".pkl", ".pt"))]
    later = rewritten(good, "later.pt2", {GRAPH: lambda program: program["schema_version"].update(minor=99)})
    assert train(keys_for(later)).status() == "finished"


@pytest.mark.parametrize(
    ("inputs", "keys", "words"),
    [
        (normal(5), {}, "its argument input has the shape [32, 5], but the graph needs input.shape[1] == 4"),
        (
            normal(2, 2),
            {},
            "[2, 4] as its argument input, but the field 'input' gives floats of shape [32, 2, 2]",
        ),
        (normal(4), {"data.input": "input, input"}, "Export it with an example of each"),
        (normal(4), {"task": "script"}, "needs a dict with 'loss'"),
        (normal(4), {"model.lora": "1"}, "matches no linear layer"),
        (normal(4), {"model.recompute": "blocks"}, "model.recompute: 'blocks' matches nothing"),
    ],
)
def test_data_or_keys_that_do_not_fit_the_graph_are_refused(good, inputs, keys, words):
    data = write_shards("other", inputs, integers(0, 3))
    assert words in refusal(keys_for(good) | {"data.train": data} | keys)
