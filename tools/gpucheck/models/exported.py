"""Exports the language model that the checks train. The arguments are the output file and the dropout.

The model needs only PyTorch, but builds its attention mask as Hugging Face's models do.
"""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import dtrain

TOKENS, POSITIONS, WIDTH, HEADS = 16, 32, 16, 2


def dense_mask(attention_mask: Tensor, causal: bool) -> Tensor:
    """Returns which keys each query may see, as booleans of the shape [batch, 1, queries, keys]."""
    batch, length = attention_mask.shape
    places = torch.arange(length, device=attention_mask.device)
    queries, keys = places[None, None, :, None], places[None, None, None, :]
    allowed = keys <= queries if causal else queries >= 0
    return (allowed & attention_mask.bool()[:, None, None, :]).expand(batch, 1, length, length)


class Block(nn.Module):
    """A Transformer layer with both kinds of norm and a gate, all of which dtrain rewrites at load."""

    def __init__(self, dropout: float = 0, attention_dropout: float = 0) -> None:
        super().__init__()
        self.attention_dropout = attention_dropout
        self.attention_norm, self.gate_norm = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH, eps=1e-6)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        rate = self.attention_dropout if self.training else 0.0
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=rate)
        x = x + self.dropout(self.out(attended.transpose(1, 2).flatten(2)))
        gate, values = self.up(self.gate_norm(x)).chunk(2, dim=2)
        change: Tensor = self.down(F.silu(gate) * values)
        return x + change


class Model(nn.Module):
    """Gives logits for each token. If it is not causal, a token sees the whole of its sequence."""

    def __init__(self, block: Block, outputs: int = TOKENS, causal: bool = True) -> None:
        super().__init__()
        self.causal = causal
        self.tokens, self.positions = nn.Embedding(TOKENS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.block, self.head = block, nn.Linear(WIDTH, outputs)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x = self.tokens(input_ids) + self.positions(torch.arange(input_ids.shape[1], device=input_ids.device))
        logits: Tensor = self.head(self.block(x, dense_mask(attention_mask, self.causal)))
        return logits


def example() -> dict[str, Tensor]:
    lengths = torch.tensor([[7], [4]])
    return {"input_ids": torch.randint(TOKENS, (2, 7)), "attention_mask": (torch.arange(7) < lengths).long()}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    dtrain.export(Model(Block(float(sys.argv[2]))), example(), sys.argv[1])
