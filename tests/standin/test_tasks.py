"""Every task on the test device, which throws on a tensor left on the host or on a race between streams."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from programs import assert_same_weights, dtrain, ragged_pairs, random_images, train, write_shards
from standin_device import lines_of, ordinary_steps, standin, trace, traced_steps, train_on_device
from user_models import LanguageModel, Pixels, scripted, seeded

CASES = [
    ("seq2seq", "transformer"),
    ("lm", "transformer"),
    ("ctc", "conformer"),
    ("transducer", "conformer"),
    ("classify", "cnn"),
    ("classify", "mlp"),
    ("regress", "cnn"),
    ("regress", "mlp"),
    ("classify", "resnet18"),
    ("classify", "resnet50"),
    ("detect", "yolo"),
    ("classify", "torchscript"),
    ("script", "torchscript"),
]
RARELY_LOGGED = {"schedule.length": "12steps", "log.every": "1000steps", "reduce.slice_mb": 0.002}
every_case = pytest.mark.parametrize("case", CASES, ids="-".join, indirect=True)


@pytest.fixture
def case(request, recipes):
    """Returns a function from a dropout probability to the config keys of a run."""
    task, model = request.param
    if model == "torchscript":
        kind, recipe = (LanguageModel, "transformer") if task == "script" else (Pixels, "cnn")
        keys = {"task": task, "data.train": recipes[recipe]["data.train"], "batch.size": 8, "batch.lanes": 3}
        return lambda dropout: keys | {"model.file": scripted(seeded(kind, float(dropout)))}
    return lambda dropout: built_in(task, model, recipes) | {"model.dropout": dropout}


def built_in(task, model, recipes):
    if task == "seq2seq":
        return recipes[model] | {"batch.lanes": 3, "model.tie": "all", "decode.beam": 2}
    if task == "lm":
        return recipes[model] | {
            "task": task,
            "batch.lanes": 3,
            "model.layers": 1,
            "decode.max_new_tokens": 3,
        }
    if task == "detect":
        return recipes[model] | {"batch.lanes": 3, "decode.min_score": 0.001, "augment.mixup": 0.3}
    if model == "conformer":
        return recipes[model] | {"task": task, "batch.lanes": 3, "decode.beam": 2}
    pixels, labels = random_images(100)
    data = write_shards("data", pixels, labels if task == "classify" else labels[:, None] / 2)
    keys = {"task": task, "model.name": model, "data.train": data, "batch.size": 8, "batch.lanes": 3}
    if model.startswith("resnet"):
        return keys | {"model.width": 4, "batch.size": 17, "augment.mixup": 0.2, "model.freeze": "layer2"}
    return keys | (
        {"loss.name": "huber", "data.normalize": "target"} if (task, model) == ("regress", "cnn") else {}
    )


def stalls(steps):
    return [line for step in steps for line in step if line.startswith(("read ", "wait "))]


def assert_no_step_stalls(keys, ranks, **settings):
    run = train_on_device(keys | RARELY_LOGGED, ranks=ranks, **settings)
    assert (run.column("start", "device"), run.column("step", "skipped")) == (["cuda"], [0])
    for rank in range(ranks):
        assert len(traced_steps(rank)) == 11
        # Allow one wait: LibTorch's CTC loss waits for its lengths to reach the GPU.
        assert [
            line for line in stalls(ordinary_steps(rank)) if not line.startswith("wait aten::_ctc_loss")
        ] == []


@pytest.mark.quick
def test_the_cases_leave_no_task_or_model_out():
    keys = dtrain("keys").stdout
    for key, covered in zip(("task", "model.name"), zip(*CASES, strict=True), strict=True):
        choices = re.search(rf"^\| `{key}` \|[^|]*: ([^|]*)\|", keys, re.MULTILINE)[1]
        assert set(re.findall(r"\w+", choices)) - {"auto"} == set(covered) - {"torchscript"}


# The contract tests check the step of every built-in model in both precisions too.
@every_case
@pytest.mark.parametrize("precision", [pytest.param("fp32", marks=pytest.mark.long), "bf16"])
def test_an_ordinary_step_reads_nothing_back_and_waits_for_nothing(case, precision):
    keys = {"run.precision": precision, "reduce.precision": precision, "optim.clip": 1, "optim.ema": 0.9}
    assert_no_step_stalls(case(0.1) | keys, ranks=2)


@pytest.mark.parametrize(
    "case",
    [case if case[0] in ("seq2seq", "ctc") else pytest.param(case, marks=pytest.mark.long) for case in CASES],
    ids="-".join,
    indirect=True,
)
def test_the_check_for_stalls_fails_when_a_read_is_injected(case):
    with pytest.raises(AssertionError, match="read aten::_local_scalar_dense"):
        assert_no_step_stalls(case(0), ranks=1, STANDIN_FAULT="planted_read")


@pytest.mark.quick
def test_a_reproducible_step_reads_one_number_however_many_lanes_it_has(recipes):
    train_on_device(recipes["cnn"] | RARELY_LOGGED | {"run.reproducible": "true", "batch.lanes": 6}, ranks=2)
    assert len(ordinary_steps()) > 5
    assert {tuple(stalls([step])) for step in ordinary_steps()} == {("read aten::_local_scalar_dense",)}


@every_case
def test_training_validation_eval_and_predict_agree_with_the_cpu(case):
    case = case(0)
    data = sorted(shutil.copytree(case["data.train"], Path("copy")).iterdir())[-1]
    if case["task"] == "seq2seq":
        data = write_shards("few", *ragged_pairs(20, seed=1, longest=6))
    # Use a low learning rate where needed: a CTC model first learns to output nothing, which would leave
    # nothing to compare, and an untrained YOLO magnifies rounding errors.
    lr = {"ctc": 1e-4, "transducer": 1e-4, "detect": 1e-4}.get(case["task"], 0.01)
    keys = case | RARELY_LOGGED | {"optim.name": "sgd", "optim.lr": lr, "data.valid": data}
    cpu, device = train(keys, "cpu"), train_on_device(keys, "device", ranks=2)
    assert_same_weights(device.weights(), cpu.weights(), tolerance=2e-5)
    loss = pytest.approx(cpu.column("valid", "loss")[-1], rel=1e-4)
    assert device.column("valid", "loss")[-1] == loss
    assert json.loads(standin("eval", cpu.latest, "--json", ranks=2).stdout)["loss"] == loss
    # An untrained YOLO's scores nearly tie, so the CPU kernels' rounding would reorder its objects.
    on_cpu = dtrain(
        "predict", "cpu", data, env={"DTRAIN_KERNELS": "aten"} if case["task"] == "detect" else {}
    )
    ours, expected = (
        re.findall(r"-?\d[-+.e\d]*", done.stdout) for done in (standin("predict", "cpu", data), on_cpu)
    )
    assert expected
    np.testing.assert_allclose(np.array(ours, float), np.array(expected, float), atol=1e-4)


@every_case
def test_a_reproducible_run_has_the_same_bits_when_it_is_stopped_and_moved(case):
    keys = case(0.1) | RARELY_LOGGED | {"run.reproducible": "true", "optim.ema": 0.9}
    unbroken = train_on_device(keys, "unbroken")
    train_on_device(keys | {"run.stop_after": "5steps"}, ranks=3)
    assert_same_weights(train_on_device(keys, ranks=2).weights(), unbroken.weights())


def test_images_are_uploaded_as_bytes_on_a_stream_of_their_own(recipes):
    keys = recipes["cnn"] | RARELY_LOGGED | {"augment.flip": "true", "augment.crop": 1, "run.graphs": "off"}
    train_on_device(keys)
    for step in traced_steps():
        _lr, _header, images, labels = lines_of("upload", step)
        assert re.fullmatch(r"Byte \[1[12], 9, 8, 2\] on stream [2-9]", images)
        assert re.fullmatch(r"Long \[1[12]\] on stream [2-9]", labels)


def test_a_graph_gets_a_large_batch_through_the_upload_stream():
    random = np.random.default_rng(0)
    data = write_shards(
        "data", random.integers(256, size=(160, 128, 128), dtype=np.uint8), np.arange(160) % 3
    )
    keys = RARELY_LOGGED | {
        "task": "classify",
        "data.train": data,
        "batch.size": 20,
        "model.width": 8,
        "optim.name": "sgd",
    }
    run = train_on_device(keys)
    assert "graph replay" in traced_steps()[-1]
    assert re.fullmatch(r"Byte \[20, 128, 128\] on stream [2-9]", lines_of("upload", traced_steps()[-1])[2])
    assert_same_weights(run.weights(), train(keys, "cpu").weights(), tolerance=2e-5)


def test_sequences_are_padded_to_a_few_shapes_within_the_budget(recipes):
    data = write_shards("data", *ragged_pairs(600, longest=70))
    keys = {"data.train": data, "batch.tokens": 200, "schedule.length": "1epoch", "model.layers": 1}
    run = train_on_device(recipes["transformer"] | keys)
    uploads = " ".join(lines_of("upload", trace()))
    shapes = {(int(rows), int(length)) for rows, length in re.findall(r"Long \[(\d+), (\d+)\]", uploads)}
    edges = run.column("start", "bucket_edges")[0]
    assert len(run.events("step")) > 100
    assert {length for _, length in shapes} <= {*range(8, 72, 8), *edges}
    assert len({rows for rows, _ in shapes}) <= 2 * len(edges)
    assert max(rows * length for rows, length in shapes) <= 200
