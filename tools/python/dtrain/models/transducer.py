"""A transducer: an encoder, a stateless predictor and a joiner."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.models.base import BuiltInModel
from dtrain.models.conformer import Conformer, frame_mask, subsampled_lengths

HEAD_NAME = "transducer"


class TransducerHead(nn.Module):
    """The predictor and the joiner. Class 0 is the blank, and a token's class is its id plus 1."""

    def __init__(self, encoder_width: int, width: int, context: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.context = context
        # A token's row holds a vector for each place in the context, the oldest first.
        self.embedding = nn.Embedding(classes, context * width)
        self.predictor_proj = nn.Linear(width, width)
        self.encoder_proj = nn.Linear(encoder_width, width)
        self.output = nn.Linear(width, classes)
        self.dropout = nn.Dropout(dropout)

    def predict(self, contexts: Tensor) -> Tensor:
        """Takes the last `context` classes on the last axis, with blanks before the first token."""
        vectors = self.embedding(contexts).unflatten(-1, (self.context, -1)).diagonal(0, -3, -2)
        predicted: Tensor = self.predictor_proj(self.dropout(vectors.sum(-1).relu()))
        return predicted

    def join(self, projected: Tensor, predicted: Tensor) -> Tensor:
        logits: Tensor = self.output(torch.tanh(projected + predicted))
        return logits

    def forward(self, frames: Tensor, labels: Tensor) -> Tensor:
        """Returns all logits, [batch, frames, labels + 1, classes], for torchaudio's `rnnt_loss`."""
        contexts = F.pad(labels, (self.context, 0)).unfold(1, self.context, 1)
        return self.join(self.encoder_proj(frames)[:, :, None], self.predict(contexts)[:, None])


class ConformerTransducer(Conformer):
    """`forward` gives the encoder's frames, which `transducer` takes."""

    def __init__(self, bins: int, classes: int, sizes: dict[str, Any], dropout: float) -> None:
        super().__init__(bins, 0, sizes, dropout)
        width = sizes["width"] if sizes["joiner"] == "auto" else sizes["joiner"]
        self.transducer = TransducerHead(sizes["width"], width, sizes["context"], classes, dropout)

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self(features, lengths), subsampled_lengths(lengths)


class UserTransducer(BuiltInModel):
    """A user's encoder, with the predictor and the joiner that dtrain trained on it."""

    def __init__(self, encoder: nn.Module, saved: dict[str, Tensor]) -> None:
        super().__init__()
        width, encoder_width = saved[f"{HEAD_NAME}.encoder_proj.weight"].shape
        classes, vectors = saved[f"{HEAD_NAME}.embedding.weight"].shape
        self.encoder = encoder
        self.transducer = TransducerHead(encoder_width, width, vectors // width, classes, 0)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.encode(features, lengths)[0]

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Calls the encoder as dtrain does: with a mask, with the lengths, or with its input alone."""
        names = inspect.signature(self.encoder.forward).parameters
        if "attention_mask" in names:
            output = self.encoder(features, attention_mask=frame_mask(lengths, features.shape[1]).long())
        else:
            output = self.encoder(*(features, lengths)[: len(names)])
        frames = output if isinstance(output, Tensor) else output[0]
        if isinstance(output, tuple | list) and len(output) > 1:
            return frames, output[1]
        keeps_length = frames.shape[1] == features.shape[1]
        return frames, lengths if keeps_length else torch.full_like(lengths, frames.shape[1])
