"""What every built-in model has beside `forward`."""

from collections.abc import Iterable
from typing import Any, Protocol

from torch import Tensor, nn


class Predicts(Protocol):
    """The preprocessing and the decoding of a task. `dtrain.inference` has one for each."""

    def preprocess(self, model: Any, inputs: Iterable[Any]) -> tuple[Tensor, ...]: ...

    def predict(self, model: Any, inputs: Iterable[Any], batch_size: int) -> list[Any]: ...


class BuiltInModel(nn.Module):
    """A built-in model. `dtrain.load_model` gives it the `description` and `predictor` of its run.

    `description` is what an export's `model.json` holds. `predict` reads its `decode` keys at each call.
    """

    def __init__(self) -> None:
        super().__init__()
        self.description: dict[str, Any]
        self.predictor: Predicts

    def preprocess(self, inputs: Iterable[Any]) -> tuple[Tensor, ...]:
        """Returns inputs such as `predict` takes as one batch for `forward`, on the model's device."""
        return self.predictor.preprocess(self, inputs)

    def predict(self, inputs: Iterable[Any], batch_size: int = 32) -> list[Any]:
        """Returns the answer that `dtrain predict` gives for each input. A bad input raises `ValueError`."""
        return self.predictor.predict(self, inputs, batch_size)
