"""When cuDNN's autotuning is on, and which operations run.reproducible refuses, on the test device."""

from itertools import groupby

import pytest
import torch
from torch import Tensor, nn

from programs import error_of
from standin_device import lines_of, standin, trace, train_on_device
from user_models import scripted, seeded

SHORT_RUN = {"schedule.length": "2steps"}


def tuning():
    """Returns the sequence of cuDNN autotuning states in the trace, without repeats."""
    return [state for state, _ in groupby(lines_of("cudnn", trace()))]


class Frames(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 2, 1)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        x = batch["input"].float().flatten(1).unsqueeze(1)
        return {"loss": self.conv(x).square().sum(), "count": torch.tensor(len(x))}


@pytest.mark.parametrize(
    ("model", "keys", "expected"),
    [
        ("conformer", {}, "untuned"),
        ("yolo", {"augment.mosaic": 0}, "untuned"),
        ("cnn", {"run.reproducible": "true"}, "untuned"),
        ("cnn", {}, "tuned"),
    ],
)
def test_convolutions_are_tuned_only_where_shapes_are_few(recipes, model, keys, expected):
    train_on_device(recipes[model] | SHORT_RUN | keys)
    assert tuning() == [expected]


def test_a_users_model_is_tuned_unless_its_input_is_ragged(speech, vectors):
    keys = SHORT_RUN | {"task": "script", "model.file": scripted(seeded(Frames)), "batch.size": 4}
    for data, expected in ((speech, "untuned"), (vectors, "tuned")):
        train_on_device(keys | {"data.train": data}, expected)
        assert tuning() == [expected]


def test_mosaics_are_tuned_but_validation_eval_and_predict_are_not(recipes, boxes):
    train_on_device(recipes["yolo"] | SHORT_RUN | {"data.valid": boxes})
    assert tuning() == ["tuned", "untuned"]
    for command in (["eval", "run"], ["predict", "run", boxes]):
        standin(*command)
        assert tuning() == ["untuned"]


class Scatters(nn.Module):
    """Calls `put_`, which has no deterministic kernel on any device."""

    def __init__(self, in_training: bool):
        super().__init__()
        self.in_training = in_training
        self.head = nn.Linear(5, 2)

    def forward(self, x: Tensor) -> Tensor:
        if self.training == self.in_training:
            x = x.clone().put_(torch.zeros(1, dtype=torch.long, device=x.device), x[0, :1])
        return self.head(x)


@pytest.mark.parametrize("in_training", [True, False])
def test_an_operation_with_no_deterministic_kernel_is_named_with_its_line_and_a_remedy(vectors, in_training):
    keys = SHORT_RUN | {"task": "regress", "data.train": vectors, "data.valid": vectors, "batch.size": 4}
    keys |= {"model.file": scripted(Scatters(in_training)), "run.reproducible": "true"}
    done = train_on_device(keys, status=2).done
    assert "the operation put_ does not have a deterministic implementation on a GPU" in error_of(done)
    assert "give --run.reproducible false" in error_of(done)
    assert "x.clone().put_(" in done.stderr
    assert "use_deterministic_algorithms" not in done.stderr
