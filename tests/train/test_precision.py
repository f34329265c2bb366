"""bf16 and fp16 on CPUs, in the matrix multiplies and in the all-reduce."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from programs import assert_same_weights, dtrain, train
from twins.run import ReferenceRun, read_lane_samples

SGD = {
    "optim.name": "sgd",
    "optim.lr": 0.02,
    "model.dropout": 0,
    "schedule.length": "12steps",
    "batch.lanes": 2,
}
every_model = pytest.mark.parametrize("model", ["transformer", "conformer", "cnn", "mlp"])


def max_weight_difference(first, second):
    return max(np.abs(values - second[name]).max() for name, values in first.items())


@every_model
def test_bf16_trains_fp32_weights_close_to_fp32s_but_not_the_same(recipes, model):
    keys = recipes[model] | SGD | {"data.valid": recipes[model]["data.train"]}
    full, half = train(keys, "full"), train(keys | {"run.precision": "bf16"}, "half", ranks=2)
    assert (full.column("start", "precision"), half.column("start", "precision")) == (["fp32"], ["bf16"])
    # If the bf16 copies of the weights were not refreshed after each step, the loss would not fall as in
    # fp32.
    assert half.column("step", "loss") == pytest.approx(full.column("step", "loss"), rel=0.02)
    assert 1e-5 < max_weight_difference(half.weights(), full.weights()) < 0.02
    has_bf16 = "bf16" in Path("/proc/cpuinfo").read_text()
    assert ("slow_bf16" in half.column("warning", "kind")) != has_bf16
    with h5py.File(half.latest) as file:
        assert file["model/output.weight"].dtype == np.float32
    loss = json.loads(dtrain("eval", half.latest, "--json", "--run.threads", 1).stdout)["loss"]
    assert loss == half.column("valid", "loss")[-1] != full.column("valid", "loss")[-1]
    data = recipes[model]["data.train"]
    assert len(dtrain("predict", "half", data).stdout.splitlines()) == half.column("valid", "count")[-1]


@every_model
def test_fp16_has_the_losses_and_gradients_of_fp32(recipes, model):
    # At a learning rate of 0, a step that overflows does not change later steps.
    keys = recipes[model] | SGD | {"optim.lr": 0, "schedule.length": "16steps"}
    full, half = train(keys, "full"), train(keys | {"run.precision": "fp16"}, "half")
    assert half.column("step", "loss") == pytest.approx(full.column("step", "loss"), rel=3e-3)
    assert half.column("step", "loss") != full.column("step", "loss")
    applied = [step["step"] - 1 for step in half.events("step") if not step["skipped"]]
    ours, expected = (np.array(run.column("step", "grad_norm"))[applied] for run in (half, full))
    assert applied
    assert list(ours) == pytest.approx(list(expected), rel=0.03)


@pytest.mark.quick
def test_bf16_is_pytorchs_autocast(recipes):
    keys = recipes["mlp"] | SGD | {"run.precision": "bf16", "batch.lanes": 1, "log.samples": "true"}
    train(keys | {"run.stop_after": "0steps"})
    run = train(keys)
    reference = ReferenceRun(run.folder / "checkpoints/step-00000000.h5")
    optimizer = reference.make_optimizer(fused=False)
    for (samples,), event in zip(read_lane_samples(run.folder), run.events("step"), strict=True):
        batch = reference.batch(samples)
        with torch.autocast("cpu", torch.bfloat16):
            loss = reference.summed_loss(reference.model(*batch.inputs), batch)
        assert event["loss"] == pytest.approx(loss.item() / batch.count, rel=1e-5)
        optimizer.zero_grad()
        loss.backward()
        for parameter in reference.model.parameters():
            parameter.grad /= batch.count
        optimizer.param_groups[0]["lr"] = event["lr"]
        optimizer.step()


@every_model
def test_bf16_is_reproducible_across_a_resume_on_other_ranks(recipes, model):
    keys = recipes[model] | SGD | {"run.precision": "bf16", "run.reproducible": "true", "model.dropout": 0.1}
    train(keys | {"run.stop_after": "5steps"}, ranks=2)
    assert_same_weights(train(keys).weights(), train(keys, "unbroken").weights())


@every_model
def test_gradient_slices_change_nothing_and_bf16_gradients_little(recipes, model):
    keys = recipes[model] | SGD | {"batch.lanes": 3}
    whole = train(keys, "whole", ranks=2)
    sliced = train(keys | {"reduce.slice_mb": 0.001}, "sliced", ranks=2)
    assert_same_weights(sliced.weights(), whole.weights())
    assert sliced.column("step", "noise_scale") == pytest.approx(
        whole.column("step", "noise_scale"), rel=1e-3
    )
    halved = train(keys | {"reduce.slice_mb": 0.001, "reduce.precision": "bf16"}, "halved", ranks=3)
    assert "all-reduce over MPI, in bf16" in halved.done.stdout
    assert 1e-6 < max_weight_difference(halved.weights(), whole.weights()) < 0.005
