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
from dtrain.inference.speech_search import Tokens, search_ctc
from dtrain.inference.tokenizer import Tokenizer
from dtrain.models.conformer import Conformer, subsampled_lengths

# This is added to the variance, so that a constant bin, as in digital silence, becomes 0 and not NaN.
EPSILON, WAVEFORM_EPSILON = 1e-10, 1e-7


class Transcriber(Predictor[Conformer, Tensor]):
    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.tokenizer = Tokenizer(description["target"])

    def features(self, given: Any) -> Tensor:
        """Takes an audio file, one channel of samples at the model's rate, or [frames, bins] of features."""
        field = self.description["input"]
        is_file = isinstance(given, str | os.PathLike | bytes)
        if not is_file and (given := as_numbers(given)).ndim != 1:
            if field.get("waveform"):
                raise ValueError(f"its shape is {list(given.shape)}, but samples have one axis")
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
        return torch.from_numpy(samples if field.get("waveform") else log_mel(samples, rate, bins))

    def prepare(self, given: Any) -> Tensor:
        features = self.features(given)
        if self.description["normalize"] != "utterance":
            return features
        variance, mean = torch.var_mean(features.double(), 0, correction=0)
        epsilon = WAVEFORM_EPSILON if features.dim() == 1 else EPSILON
        return ((features - mean) / (variance + epsilon).sqrt()).float()

    def size(self, sample: Tensor) -> tuple[int, ...]:
        return sample.shape

    def collate(self, model: Conformer, samples: Sequence[Tensor]) -> tuple[Tensor, ...]:
        lengths = torch.tensor([len(features) for features in samples])
        return to_model(model, pad_sequence(list(samples), batch_first=True)), to_model(model, lengths)

    def search(self, model: Any, features: Tensor, lengths: Tensor) -> list[Tokens]:
        log_probs = model(features, lengths).float().log_softmax(2).cpu()
        return [
            search_ctc(own[:frames], self.description["decode"]["beam"])
            for own, frames in zip(log_probs, subsampled_lengths(lengths).tolist(), strict=True)
        ]

    def answer(self, model: Conformer, samples: Sequence[Tensor]) -> list[str]:
        found = self.search(model, *self.collate(model, samples))
        texts = (self.tokenizer.decode([token - 1 for token in tokens]) for tokens in found)
        # A model that emits characters may emit leading, trailing or repeated spaces.
        return [" ".join(filter(None, text.split(" "))) for text in texts]
