"""The task `seq2seq`: from text to text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dtrain.inference.predictor import Predictor, to_model
from dtrain.inference.search import Settings, search
from dtrain.inference.tokenizer import Tokenizer
from dtrain.models.transformer import END, START, Transformer, pad_tokens


class Translator(Predictor[Transformer, Tensor]):
    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.source, self.target = Tokenizer(description["input"]), Tokenizer(description["target"])

    def prepare(self, given: Any) -> Tensor:
        return torch.tensor(self.source.encode(given), dtype=torch.long)

    def size(self, sample: Tensor) -> tuple[int, ...]:
        return sample.shape

    def collate(self, model: Transformer, samples: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Returns the sources, and prefixes that have only the start token."""
        prefixes = torch.full((len(samples), 1), START)
        return to_model(model, pad_tokens(samples, after=[END])), to_model(model, prefixes)

    def settings(self) -> Settings:
        keys = dict(self.description["decode"])
        if keys["max_extra"] == "auto":
            keys["max_extra"] = max(Settings.max_extra, self.description["target"].get("excess_tokens", 0))
        return Settings(**keys)

    def answer(self, model: Transformer, samples: Sequence[Tensor]) -> list[str]:
        # A blank input has a blank answer, so that the lines of a translated file still match.
        sources = [sample for sample in samples if len(sample)]
        outputs = iter(search(model, sources, self.settings()) if sources else ())
        return [self.target.decode(next(outputs)) if len(sample) else "" for sample in samples]
