"""dtrain's decoder-only Transformer in PyTorch, with the same parameter names."""

from typing import Any

from torch import Tensor

from dtrain.models.transformer import Stack, TokenModel


def marks_lines(field: dict[str, Any]) -> bool:
    """Tells whether a model of this input has one more id than the data, which begins and ends each line."""
    return bool(field["ragged"]) and "vocabulary" in field


class LanguageModel(TokenModel):
    """Gives the logits of the next token at each position. No position sees the padding to its right."""

    def __init__(self, tokens: int, sizes: dict[str, int], dropout: float, norm: str, tie: str) -> None:
        super().__init__(tokens, sizes["width"], dropout, tie)
        self.decoder = Stack(sizes, dropout, cross_attention=False, post=norm == "post")

    def decode(self, tokens: Tensor) -> Tensor:
        states: Tensor = self.decoder(self.embed(self.target_embedding, tokens), None, None)
        return states

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.decode(tokens))
