"""The task `transducer`: from audio or its features to text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dtrain.inference.ctc import Transcriber
from dtrain.inference.speech_search import Tokens, search_transducer


class TransducerTranscriber(Transcriber):
    def search(self, model: Any, features: Tensor, lengths: Tensor) -> list[Tokens]:
        head, decode = model.transducer, self.description["decode"]

        def log_probs(frame: Tensor, hypotheses: Sequence[Tokens]) -> Tensor:
            contexts = [((0,) * head.context + one)[-head.context :] for one in hypotheses]
            logits: Tensor = head.join(frame, head.predict(torch.tensor(contexts, device=frame.device)))
            return logits.float().log_softmax(1).cpu()

        batches = [(features, lengths)]
        if self.description["input"].get("waveform"):
            # As in dtrain, each waveform is encoded alone, since padding changes what many such models hear.
            batches = [
                (own[None, :length], length[None]) for own, length in zip(features, lengths, strict=True)
            ]
        return [
            search_transducer(own[:count], log_probs, decode["beam"], decode["max_symbols"])
            for frames, counts in (model.encode(*batch) for batch in batches)
            for own, count in zip(head.encoder_proj(frames), counts.tolist(), strict=True)
        ]
