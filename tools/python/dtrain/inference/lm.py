"""The task `lm`: from a prompt to its greedy continuation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dtrain.inference.predictor import Predictor, to_model
from dtrain.inference.tokenizer import Tokenizer
from dtrain.models.language_model import LanguageModel


class Continuer(Predictor[LanguageModel, list[int]]):
    """There is no key-value cache: every step runs the model on each whole text."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.tokenizer = Tokenizer(description["input"])
        special = description.get("special_tokens", {})
        self.start: list[int] = [special["start"]] if "start" in special else []
        self.end: int | None = special.get("end")

    def prepare(self, given: Any) -> list[int]:
        return self.tokenizer.encode(given)

    def size(self, sample: list[int]) -> tuple[int, ...]:
        return (len(sample),)

    def collate(self, model: LanguageModel, samples: Sequence[list[int]]) -> tuple[Tensor, ...]:
        rows = [torch.tensor(self.start + ids, dtype=torch.long) for ids in samples]
        return (to_model(model, pad_sequence(rows, batch_first=True)),)

    def answer(self, model: LanguageModel, samples: Sequence[list[int]]) -> list[str]:
        texts = [list(prompt) for prompt in samples]
        # A blank prompt has a blank answer.
        unfinished = [ids for ids in texts if ids]
        for _ in range(self.description["decode"]["max_new_tokens"]):
            if not unfinished:
                break
            states = model.decode(*self.collate(model, unfinished))
            last = states[range(len(unfinished)), [len(self.start) + len(ids) - 1 for ids in unfinished]]
            chosen = zip(unfinished, model.logits(last).argmax(1).tolist(), strict=True)
            unfinished = []
            for ids, token in chosen:
                if token != self.end:
                    ids.append(token)
                    unfinished.append(ids)
        return [self.tokenizer.decode(ids) for ids in texts]
