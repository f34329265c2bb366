"""An exported model has what a built-in one has, and LoRA and recomputation besides."""

import copy
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import architectures
import dtrain as package
from architectures import CLASSES, seeded
from exported_models import (
    UNEVEN,
    assert_trains_as_pytorch,
    exported,
    integers,
    next_token_loss,
    normal,
    padded,
    summed_cross_entropy,
    token_rows,
)
from programs import assert_same_weights, dtrain, read_group, refusal, train, write_shards
from sharing import shared_fixture
from twins.run import read_lane_samples

EXACT = {"run.reproducible": "true", "batch.size": 4, "batch.lanes": 3, "schedule.length": "10steps"}


@shared_fixture
def unet(folder):
    """The keys of a run of a model with BatchNorm, and with both keyed dropout and PyTorch's own."""
    file = exported(*seeded(architectures.unet, dropout=0.2), folder / "unet.pt2")
    data = write_shards(folder / "data", normal(3, 8, 8), integers(0, CLASSES, 8, 8))
    return EXACT | {"task": "classify", "model.file": file, "data.train": data, "augment.flip": "true"}


@shared_fixture
def gpt2(folder):
    """A GPT-2 with no dropout, and the keys of its run."""
    model, example = seeded(architectures.gpt2)
    data = write_shards(folder / "data", token_rows(), integers(0, 1))
    return model, UNEVEN | {
        "task": "lm",
        "model.file": exported(model, example, folder / "gpt2.pt2"),
        "data.train": data,
    }


def test_dropout_and_batch_norm_give_the_same_bits_on_any_ranks_and_across_a_resume(unet):
    expected = train(unet, "one").weights()
    for ranks in (2, 3):
        assert_same_weights(train(unet, f"on-{ranks}", ranks=ranks).weights(), expected)
    Path("moved.pt2").write_bytes(unet["model.file"].read_bytes())
    train(unet | {"model.file": "moved.pt2", "run.stop_after": "4steps"}, "resumed", ranks=3)
    Path("moved.pt2").unlink()
    assert_same_weights(train(unet | {"model.file": "moved.pt2"}, "resumed", ranks=2).weights(), expected)
    assert not np.array_equal(
        train(unet | {"run.seed": 5}, "other").weights()["head.bias"], expected["head.bias"]
    )


def test_recomputation_repeats_the_dropout_and_moves_batch_norm_once(unet):
    recomputed = train(unet | {"model.recompute": "down, merge, dropout"}, "recomputed")
    assert_same_weights(recomputed.weights(), train(unet).weights(), tolerance=1e-6)


def test_a_block_that_changes_its_input_is_refused_for_recomputation(unet):
    assert "the block down.2 changes its input in place" in refusal(unet | {"model.recompute": "down.2"})


class Distilling(nn.Module):
    """Has a layer that gets no gradient, and returns a view of its output too."""

    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            wanted = self.teacher(x)
        y = self.student(x).tanh() - wanted
        return y, y[:, :2]


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.shared = nn.Linear(4, 4), Distilling()
        self.inner = nn.ModuleDict({"block": Distilling()})

    def forward(self, x):
        x = self.first(x)
        x += self.inner["block"](x + 1)[0]
        whole, part = self.shared(x)
        part.mul_(2)
        return whole


def test_recomputation_spares_a_layer_with_no_gradient_and_refuses_a_view_that_changes_later():
    keys = {
        "task": "classify",
        "model.file": exported(InPlace(), torch.ones(2, 4)),
        "optim.weight_decay": 0.1,
    }
    keys["data.train"] = write_shards("data", normal(4), integers(0, 4))
    assert_same_weights(
        train(keys | {"model.recompute": "inner"}, "a").weights(), train(keys, "b").weights(), 1e-6
    )
    assert "a view that is changed later" in refusal(keys | {"model.recompute": "shared"})


class Router(nn.Linear):
    """Fails unless its weights are numbers."""

    def forward(self, x):
        logits = super().forward(x)
        return logits + logits.gather(1, torch.multinomial(logits.softmax(1), 1))


def test_a_resumed_run_tries_its_first_batch_on_the_checkpoints_weights():
    keys = {
        "task": "classify",
        "data.train": write_shards("data", normal(4), integers(0, 3)),
        "batch.size": 4,
    }
    keys["model.file"] = exported(Router(4, 3), torch.ones(2, 4))
    train(keys | {"run.stop_after": "2steps"})
    assert train(keys).column("start", "step") == [0, 2]


def test_a_resume_warns_of_a_file_with_other_weights_and_not_of_the_same_file():
    keys = {"task": "classify", "data.train": write_shards("data", normal(4), integers(0, 3))}
    keys |= {
        "model.file": exported(nn.Linear(4, 3), torch.ones(2, 4)),
        "batch.size": 4,
        "run.stop_after": "2steps",
    }
    train(keys)
    assert "model_file_changed" not in train(keys).column("warning", "kind")
    exported(nn.Linear(4, 3), torch.ones(2, 4))
    assert "model_file_changed" in train(keys).column("warning", "kind")


def test_recomputation_repeats_the_dropout_of_attention_with_overlap_on_two_ranks():
    data = write_shards("data", token_rows(), integers(0, CLASSES))
    keys = UNEVEN | {"task": "classify", "model.file": exported(*seeded(architectures.bert, dropout=0.2))}
    keys |= {"data.train": data, "reduce.slice_mb": 0.001}
    recomputed = train(keys | {"model.recompute": "bert.encoder.layer"}, "recomputed", ranks=2)
    assert_same_weights(recomputed.weights(), train(keys).weights(), tolerance=1e-6)
    in_bf16 = train(keys | {"model.recompute": "bert.encoder.layer", "run.precision": "bf16"}, "bf16")
    np.testing.assert_allclose(in_bf16.column("step", "loss"), recomputed.column("step", "loss"), atol=0.02)
    assert in_bf16.column("step", "loss") != recomputed.column("step", "loss")


def test_recomputation_at_least_halves_the_activations_of_twelve_layers():
    layer = nn.TransformerEncoderLayer(64, 2, 256, batch_first=True)
    model = nn.Sequential(
        nn.TransformerEncoder(layer, 12, enable_nested_tensor=False), nn.Flatten(), nn.Linear(4096, 2)
    )
    data = write_shards("data", np.zeros((64, 64, 64), np.float32), np.arange(64) % 2)
    keys = {"task": "classify", "model.file": exported(model, torch.ones(2, 64, 64)), "data.train": data}

    def peak(folder, more):
        return train(keys | {"schedule.length": "1step"} | more, folder).column("step", "max_memory_mb")[-1]

    # A batch of one sample has all the other memory.
    rest = peak("rest", {"batch.size": 1})
    plain = peak("plain", {"batch.size": 64}) - rest
    recomputed = peak("recomputed", {"batch.size": 64, "model.recompute": "0.layers"}) - rest
    print(f"activations: {plain:.0f} MB, and {recomputed:.0f} MB with recomputation")
    assert plain > 100
    assert recomputed < plain / 2


def test_a_frozen_batch_norm_is_in_evaluation_mode_and_groups_have_their_own_rates():
    model, example = seeded(architectures.unet)
    model.down[1].running_mean += 0.5
    head = list(model.head.parameters())
    others = [p for name, p in model.named_parameters() if not name.startswith(("down", "head"))]
    optimizer = torch.optim.SGD([{"params": others}, {"params": head, "lr": 0.1}], 0.05, momentum=0.9)

    def measure(images, wanted):
        model.down.eval()
        return summed_cross_entropy(model(images).movedim(1, -1), wanted)

    keys = {"task": "classify", "model.freeze": "down", "optim.groups": "head lr=0.1"}
    data = normal(3, 8, 8), integers(0, CLASSES, 8, 8)
    assert_trains_as_pytorch(model, example, keys, *data, measure, optimizer=optimizer)


class Adapted(nn.Module):
    """Adds a product of two factors to a weight, as a parametrization."""

    def __init__(self, a, b):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.tensor(a)), nn.Parameter(torch.tensor(b))

    def forward(self, weight):
        return weight + self.b @ self.a


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_lora_trains_only_its_adapters_as_pytorch_would_and_merges_them(name):
    model, example = seeded(getattr(architectures, name))
    rows = token_rows()
    layers, norm = {
        "gpt2": ("c_attn, *.attn.c_proj", "transformer.ln_f"),
        "llama": ("q_proj, lm_head", "model.norm"),
    }[name]
    keys = UNEVEN | {"task": "lm", "model.file": exported(model, example), "model.lora": layers}
    keys |= {"model.lora_rank": 2, "model.lora_train": norm, "optim.lr": 0.5}
    keys["data.train"] = write_shards("data", rows, integers(0, 1))
    start = train(keys | {"run.stop_after": "0steps"}, "start").weights()
    run = train(keys, ranks=2)

    adapted = [key.removesuffix(".weight_lora_A") for key in start if key.endswith("_lora_A")]
    trained = {f"{layer}.weight_lora_{factor}" for layer in adapted for factor in "AB"}
    trained |= {key for key in start if key.startswith(norm)}
    assert len(adapted) == {"gpt2": 4, "llama": 3}[name]
    assert read_group(run.latest, "optimizer/momentum_buffer").keys() == trained
    assert run.column("start", "trained_parameters") == [sum(start[key].size for key in trained)]

    twin = copy.deepcopy(model).requires_grad_(False)
    twin.get_submodule(norm).requires_grad_()
    for layer in adapted:
        factors = Adapted(*(start[f"{layer}.weight_lora_{factor}"] for factor in "AB"))
        nn.utils.parametrize.register_parametrization(twin.get_submodule(layer), "weight", factors)
    optimizer = torch.optim.SGD([p for p in twin.parameters() if p.requires_grad], 0.05, momentum=0.9)
    for lanes, event in zip(read_lane_samples(run.folder), run.events("step"), strict=True):
        batch = [rows[i] for lane in lanes for i in lane]
        loss, count = next_token_loss(twin(padded(batch)[0]).logits, batch)
        optimizer.param_groups[0]["lr"] = event["lr"]
        optimizer.zero_grad()
        (loss / count).backward()
        optimizer.step()
    for layer in adapted:
        nn.utils.parametrize.remove_parametrizations(twin.get_submodule(layer), "weight")

    moved = twin.get_submodule(adapted[-1]).weight - model.get_submodule(adapted[-1]).weight
    assert moved.abs().max() > 1e-4
    dtrain("export", "run", "--out", "merged.safetensors")
    for merged in (package.load(model, "run").state_dict(), load_file("merged.safetensors")):
        torch.testing.assert_close(dict(merged), dict(twin.state_dict()), rtol=0, atol=1e-5)


def test_a_tied_output_layer_takes_no_adapter(gpt2):
    assert "a tied weight cannot" in refusal(gpt2[1] | {"model.lora": "lm_head"})


def test_a_new_run_starts_from_a_lora_run_with_its_graph_and_merged_weights(gpt2):
    _, keys = gpt2
    first = train(keys | {"model.lora": "c_fc", "data.valid": keys["data.train"]}, "first")
    again = {"model.init": "first", "data.train": keys["data.train"], "run.stop_after": "0steps"}
    assert "unmatched_weights" not in train(again, "second").column("warning", "kind")
    scores = json.loads(dtrain("eval", "second", "--data", keys["data.train"], "--json").stdout)
    assert scores["perplexity"] == pytest.approx(min(first.column("valid", "perplexity")), rel=1e-5)

    # A checkpoint has the graph, and no second copy of the weights.
    with h5py.File(first.latest) as file:
        assert file["script"].size < keys["model.file"].stat().st_size / 2
    assert "give the .pt2 in model.file" in refusal(keys | {"model.file": first.latest}, "third")


def test_plan_inspect_and_report_take_an_exported_model(gpt2):
    model, keys = gpt2
    flags = [f"--{key}={value}" for key, value in keys.items()]
    assert "20" in dtrain("plan", *flags).stdout
    assert "labels" in dtrain("inspect", *flags).stdout
    run = train(keys)
    assert "gpt2.pt2" in run.done.stdout
    assert run.column("start", "parameters") == [sum(parameter.numel() for parameter in model.parameters())]
    dtrain("report", "run")
    assert Path("run/report.html").exists()


def test_a_sequence_past_the_models_positions_or_its_tokens_is_refused(gpt2):
    long = write_shards("long", token_rows(shortest=30, longest=40), integers(0, 1))
    assert "the graph needs input_ids.shape[1] <= 32" in refusal(gpt2[1] | {"data.train": long})
    other = write_shards("other", [row + 5 for row in token_rows()], integers(0, 1))
    assert "knows only 40 tokens" in refusal(gpt2[1] | {"data.train": other})
