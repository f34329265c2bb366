"""The task `ctc`: from audio or its features to text."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dtrain.inference.audio import at_full_scale, log_mel, read_audio
from dtrain.inference.predictor import Predictor, as_numbers, to_model
from dtrain.inference.tokenizer import Tokenizer
from dtrain.models.conformer import Conformer, subsampled_lengths

BLANK = 0
# This is added to the variance, so that a constant bin, as in digital silence, becomes 0 and not NaN.
EPSILON = 1e-10


class Transcriber(Predictor[Conformer, Tensor]):
    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.tokenizer = Tokenizer(description["target"])

    def features(self, given: Any) -> Tensor:
        """Takes an audio file, one channel of samples at the model's rate, or [frames, bins] of features."""
        field = self.description["input"]
        is_file = isinstance(given, str | os.PathLike | bytes)
        if not is_file and (given := as_numbers(given)).ndim != 1:
            if given.ndim != 2 or given.shape[1] != field["shape"][-1] or not len(given):
                raise ValueError(
                    f"its shape is {list(given.shape)}, but features are [frames, {field['shape'][-1]}], and "
                    "samples have one axis"
                )
            return torch.from_numpy(given).float()
        if "features" not in field:
            raise ValueError("dtrain-shard audio did not make this model's features, so give it features")
        rate, bins = field["features"]["sample_rate"], field["features"]["mel_bins"]
        samples = read_audio(given, rate) if is_file else at_full_scale(given.astype(np.float32))
        return torch.from_numpy(log_mel(samples, rate, bins))

    def prepare(self, given: Any) -> Tensor:
        features = self.features(given)
        if self.description["normalize"] != "utterance":
            return features
        variance, mean = torch.var_mean(features.double(), 0, correction=0)
        return ((features - mean) / (variance + EPSILON).sqrt()).float()

    def size(self, sample: Tensor) -> tuple[int, ...]:
        return sample.shape

    def collate(self, model: Conformer, samples: Sequence[Tensor]) -> tuple[Tensor, ...]:
        lengths = torch.tensor([len(features) for features in samples])
        return to_model(model, pad_sequence(list(samples), batch_first=True)), to_model(model, lengths)

    def answer(self, model: Conformer, samples: Sequence[Tensor]) -> list[str]:
        """Takes each frame's likeliest token, merges repeats and drops blanks."""
        features, lengths = self.collate(model, samples)
        likeliest = model(features, lengths).argmax(2).cpu()
        lines = []
        for tokens, frames in zip(likeliest, subsampled_lengths(lengths).tolist(), strict=True):
            ids = [token - 1 for token in tokens[:frames].unique_consecutive().tolist() if token != BLANK]
            # A model that emits characters may emit leading, trailing or repeated spaces.
            lines.append(" ".join(filter(None, self.tokenizer.decode(ids).split(" "))))
        return lines
