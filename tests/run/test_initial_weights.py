"""Initial weights, freezing and parameter groups: model.init, model.fresh, model.freeze, optim.groups."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save, save_file

from dtrain.models.cnn import Cnn
from programs import assert_same_weights, dtrain, read_field, refusal, train
from sharing import shared_fixture
from user_models import SGD, assert_matches_pytorch, seeded

UNTRAINED = {"run.stop_after": "0steps"}


def cnn(outputs=3):
    return seeded(Cnn, [9, 8, 2], outputs, 16, 2, 32, 0)


def contiguous(model):
    return {name: values.contiguous() for name, values in model.state_dict().items()}


@shared_fixture
def fresh(folder, recipes):
    """The weights that the model gets with no model.init."""
    return train(recipes["cnn"] | UNTRAINED, folder).weights()


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_what_matches_reaches_every_rank_and_the_rest_is_listed(recipes, fresh, kind):
    given = contiguous(cnn(outputs=10).to(kind))
    given["blocks.0.norm.running_var"] += 2
    given["teacher"] = given.pop("hidden.bias")
    save_file({f"module.{name}": values for name, values in given.items()}, "weights.safetensors")
    keys = {"model.init": "weights.safetensors", "model.fresh": "blocks.1.conv", "model.freeze": "blocks.0"}
    # Two ranks also test the broadcast, because dtrain compares the ranks' weights before a save.
    run = train(recipes["cnn"] | keys | UNTRAINED, ranks=2)
    taken = {name for name in given if name.startswith(("blocks.0", "blocks.1.norm", "hidden"))}
    assert_same_weights(run.weights(), fresh | {name: given[name].double().numpy() for name in taken}, 1e-7)
    (warning,) = run.events("warning")
    assert (warning["missing"], warning["unused"]) == (["hidden.bias"], ["teacher"])
    assert warning["reshaped"] == [
        "output.weight ([10, 32] there, [3, 32] here)",
        "output.bias ([10] there, [3] here)",
    ]


def test_a_run_starts_from_anothers_averaged_weights_and_resumes_without_them(recipes):
    train(recipes["cnn"] | {"optim.ema": 0.9}, "first")
    dtrain("export", "first", "--out", "hub/model.safetensors")
    runs = [
        train(recipes["cnn"] | UNTRAINED | {"model.init": name}, f"from-{name}") for name in ("first", "hub")
    ]
    assert_same_weights(runs[0].weights(), runs[1].weights())
    assert runs[0].events("warning") == []
    Path("hub/model.safetensors").unlink()
    assert "finished at step" in dtrain("--run.dir", "from-hub").stdout


@pytest.mark.quick
def test_frozen_layers_and_groups_train_as_in_pytorch(recipes, images):
    model = cnn()
    save_file(contiguous(model), "weights.safetensors")
    keys = {
        "model.init": "weights.safetensors",
        "model.freeze": "blocks.0, blocks.1.norm.bias",
        "optim.weight_decay": 0.01,
        "optim.groups": "output.bias hidden lr=0.1 weight_decay=0, output* lr=0.01",
    }
    run = train(recipes["cnn"] | SGD | keys | {"reduce.slice_mb": 0.001}, ranks=2)
    assert "of which 352 are frozen" in run.done.stdout

    model.blocks[0].requires_grad_(False).eval()
    second = model.blocks[1]
    second.norm.bias.requires_grad_(False)
    groups = [
        {"params": [model.output.bias, *model.hidden.parameters()], "lr": 0.1, "weight_decay": 0},
        {"params": [model.output.weight], "lr": 0.01},
        {"params": [second.conv.weight, second.norm.weight]},
    ]
    x, y = (torch.tensor(np.array(read_field(images, name))) for name in ("input", "target"))
    optimizer = torch.optim.SGD(groups, SGD["optim.lr"], momentum=0.9, weight_decay=0.01)
    assert_matches_pytorch(
        run,
        model,
        lambda at: (F.cross_entropy(model(x[at] / 255), y[at], reduction="sum"), len(at)),
        optimizer,
    )


@pytest.mark.parametrize("name", ["adamw", "lars", "lamb", "muon"])
def test_a_groups_learning_rate_scales_its_step(recipes, name):
    keys = recipes["mlp"] | {
        "optim.name": name,
        "optim.lr": 0.1,
        "optim.trust": 1,
        "schedule.warmup": "0steps",
    }
    first = train(keys | UNTRAINED, "first").weights()
    plain, grouped = (
        train(keys | {"run.stop_after": "1step", "optim.groups": groups}, f"run{len(groups)}").weights()
        for groups in ("", "output lr=0.3")
    )
    for tensor, start in first.items():
        factor = 3 if tensor.startswith("output") else 1
        assert np.abs(plain[tensor] - start).max() > 1e-4
        np.testing.assert_allclose(grouped[tensor] - start, factor * (plain[tensor] - start), atol=1e-6)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"PK\3\4" + bytes(99), "safetensors.torch.save_model"),
        (save({"output.bias": torch.full((3,), torch.nan)}), "has NaN in it"),
        (save({"encoder.bias": torch.ones(3)}), "1 not in the model: encoder.bias"),
        (save(contiguous(Cnn([9, 8, 2], 3, 8, 2, 32, 0))), "holds another model's weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_the_remedy(recipes, contents, message):
    Path("weights").write_bytes(contents)
    assert message in refusal(recipes["cnn"] | {"model.init": "weights"})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"model.freeze": "block"},
            "'block' matches nothing in the model, whose names begin with blocks, hidden, output",
        ),
        ({"model.freeze": "*"}, "no parameter left to train"),
        ({"model.init": "nowhere"}, "there is no nowhere"),
        ({"optim.groups": "head lr=1"}, "frozen weights: 'head' matches nothing"),
    ],
)
def test_a_wrong_pattern_is_refused(recipes, keys, message):
    assert message in refusal(recipes["cnn"] | keys)
