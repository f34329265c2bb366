"""dtrain on several ranks, compared with plain PyTorch in one process."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

from programs import assert_same_weights, random_images, shard, train, write_shards
from twins.run import ReferenceRun, read_lane_samples

STEPS = 20
SGD = {
    "optim.name": "sgd",
    "optim.lr": 0.02,
    "optim.weight_decay": 0.001,
    "model.dropout": 0,
    "log.samples": "true",
    "schedule.length": f"{STEPS}steps",
    "schedule.warmup": "0steps",
}
SMOOTHED = {"loss.label_smoothing": 0.1}
UNMASKED = {"augment.freq_masks": 0, "augment.time_masks": 0}


def pytorch_step(reference, optimizer, lanes):
    """Steps on the mean loss over all lanes, each with its own BatchNorm statistics.

    Returns the loss and gradient norm.
    """
    batches = [reference.batch(positions) for positions in lanes if positions]
    count = sum(batch.count for batch in batches)
    samples = sum(len(batch.target) for batch in batches)
    statistics = {name: buffer for name, buffer in reference.model.named_buffers() if "norm" in name}
    before = {name: buffer.clone() for name, buffer in statistics.items()}
    after = dict.fromkeys(statistics, 0)
    total = 0
    optimizer.zero_grad()
    for batch in batches:
        loss = reference.summed_loss(reference.model(*batch.inputs), batch) / count
        loss.backward()
        total += loss.item()
        for name, buffer in statistics.items():
            after[name] += buffer.double() * len(batch.target)
            buffer.copy_(before[name])
    for name, buffer in statistics.items():
        buffer.copy_(after[name] / samples)
    norm = torch.nn.utils.get_total_norm(
        [parameter.grad for parameter in reference.model.parameters()]
    ).item()
    reference.clip()
    optimizer.step()
    return total, norm


def compare(keys, ranks, steps=STEPS):
    train(keys | {"run.stop_after": "0steps"}, ranks=ranks)
    run = train(keys, ranks=ranks)
    torch.set_num_threads(1)
    reference = ReferenceRun(run.folder / "checkpoints/step-00000000.h5")
    first = {name: values.clone() for name, values in reference.model.state_dict().items()}
    optimizer = reference.make_optimizer(fused=False)
    assert len(run.events("step")) == steps
    for done, (lanes, event) in enumerate(
        zip(read_lane_samples(run.folder), run.events("step"), strict=True)
    ):
        optimizer.param_groups[0]["lr"] = keys["optim.lr"] * (1 + math.cos(math.pi * done / steps)) / 2
        loss, norm = pytorch_step(reference, optimizer, lanes)
        assert event["loss"] == pytest.approx(loss, abs=1e-5), f"step {done + 1}"
        assert event["grad_norm"] == pytest.approx(norm, rel=1e-4)
    last = reference.model.state_dict()
    assert_same_weights(
        run.weights(), {name: values.numpy() for name, values in last.items()}, tolerance=1e-5
    )
    bias = "transducer.output.bias" if keys["task"] == "transducer" else "output.bias"
    assert (last[bias] - first[bias]).abs().max() > 1e-3
    return run


@pytest.mark.parametrize(
    ("model", "ranks", "keys"),
    [
        pytest.param("transformer", 3, {"batch.lanes": 3}, marks=pytest.mark.quick),
        ("transformer", 2, {"batch.lanes": 3, "optim.clip": 0.5, "model.width": 24, "model.heads": 3}),
        ("transformer", 2, {"batch.lanes": 2, "run.reproducible": "true", "bucket.agree": "false"}),
        ("transformer", 2, {"batch.lanes": 2, "model.tie": "all", "model.norm": "post", **SMOOTHED}),
        ("transformer", 2, {"batch.lanes": 3, "model.tie": "output", "model.width": 24, **SMOOTHED}),
        pytest.param("conformer", 2, {"batch.lanes": 3, **UNMASKED}, marks=pytest.mark.quick),
        ("conformer", 2, {"batch.lanes": 2, "model.width": 24, "data.normalize": "none", **UNMASKED}),
        pytest.param("cnn", 3, {"batch.lanes": 3, **SMOOTHED}, marks=pytest.mark.quick),
        ("cnn", 2, {"batch.lanes": 5, "optim.nesterov": "true", "model.width": 6, "model.layers": 4}),
        ("cnn", 2, {"batch.lanes": 3, "run.reproducible": "true", "run.threads": 2}),
        ("mlp", 4, {"batch.lanes": 4}),
    ],
)
def test_losses_and_weights_are_pytorchs(recipes, model, ranks, keys):
    compare(recipes[model] | SGD | keys, ranks)


@pytest.mark.parametrize(
    ("data", "keys"),
    [("lines", {"model.tie": "none"}), ("blocks", {"model.tie": "output", "model.norm": "post", **SMOOTHED})],
)
def test_the_language_models_losses_and_weights_are_pytorchs(recipes, data, keys):
    random = np.random.default_rng(0)
    if data == "lines":
        lines = ["".join(random.choice(list("abcde"), random.integers(1, 13))) for _ in range(300)]
        Path("lines.txt").write_text("\n".join(lines))
        shard("text", "lines.txt", "--tokens", "char", "--out", data)
    else:
        ids = random.choice(6, (300, 9), p=[0.5, 0.1, 0.1, 0.1, 0.1, 0.1])
        write_shards(data, ids, ids)
        keys = keys | {"bucket.count": 1}
    lm = {"task": "lm", "data.train": Path(data).absolute(), "batch.lanes": 3}
    compare(recipes["transformer"] | SGD | lm | keys, ranks=2)


def test_the_transducers_losses_and_weights_are_torchaudios(recipes):
    pytest.importorskip("torchaudio")
    keys = {"task": "transducer", "batch.lanes": 3, "model.joiner": 48, "model.context": 3, "optim.lr": 0.005}
    compare(recipes["conformer"] | SGD | UNMASKED | keys, ranks=2)


@pytest.mark.quick
def test_adamw_matches_pytorchs(recipes):
    compare(recipes["mlp"] | SGD | {"batch.lanes": 2, "optim.name": "adamw", "optim.lr": 0.003}, ranks=2)


def test_lanes_of_10_and_1000_tokens_give_the_gradient_of_the_mean_over_1010(recipes):
    data = write_shards("two", [[1, 2], [3]], [[1] * 9, [0, 2, 3] * 333])
    keys = {
        "data.train": data,
        "batch.tokens": 1000,
        "bucket.count": 1,
        "batch.lanes": 2,
        "schedule.length": "2steps",
    }
    run = compare(recipes["transformer"] | SGD | keys, ranks=2, steps=2)
    assert sorted(read_lane_samples(run.folder)[0]) == [[0], [1]]


def test_batch_norm_weighs_lanes_by_their_samples(recipes):
    data = write_shards("three", *random_images(3))
    compare(
        recipes["cnn"] | SGD | {"data.train": data, "batch.lanes": 2, "schedule.length": "3steps"},
        ranks=2,
        steps=3,
    )
