"""dtrain's Transformer in PyTorch, with the same parameter names."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAD, START, END, SPECIAL_TOKENS = 0, 1, 2, 3


def pad_tokens(rows: Iterable[Tensor], before: Sequence[int] = (), after: Sequence[int] = ()) -> Tensor:
    """Shifts the data's ids past the special tokens, adds `before` and `after`, and pads the rows."""
    lists = [[*before, *(int(token) + SPECIAL_TOKENS for token in row.tolist()), *after] for row in rows]
    longest = max(map(len, lists))
    return torch.tensor([tokens + [PAD] * (longest - len(tokens)) for tokens in lists])


class Attention(nn.Module):
    """Multi-head attention with the parameters of nn.MultiheadAttention, and less overhead."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor | None, mask: Tensor | None) -> Tensor:
        """Attends to `memory`, or to `x` itself if that is None. With no mask, the attention is causal."""
        if memory is None:
            parts = F.linear(x, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        else:
            sizes = [x.shape[-1], 2 * x.shape[-1]]
            weights, biases = self.in_proj_weight.split(sizes), self.in_proj_bias.split(sizes)
            parts = (
                F.linear(x, weights[0], biases[0]),
                *F.linear(memory, weights[1], biases[1]).chunk(2, -1),
            )
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        out: Tensor = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return out


class Layer(nn.Module):
    def __init__(
        self, width: int, heads: int, ffn: int, dropout: float, in_decoder: bool, post: bool
    ) -> None:
        super().__init__()
        self.post = post
        self.self_attn = Attention(width, heads)
        self.linear1 = nn.Linear(width, ffn)
        self.linear2 = nn.Linear(ffn, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        if in_decoder:
            self.multihead_attn = Attention(width, heads)
            self.norm3 = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def add(self, x: Tensor, norm: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        out: Tensor = (
            norm(x + self.dropout(sublayer(x))) if self.post else x + self.dropout(sublayer(norm(x)))
        )
        return out

    def forward(self, x: Tensor, memory: Tensor | None, source_mask: Tensor) -> Tensor:
        x = self.add(
            x, self.norm1, lambda y: self.self_attn(y, None, source_mask if memory is None else None)
        )
        if memory is not None:
            x = self.add(x, self.norm2, lambda y: self.multihead_attn(y, memory, source_mask))
        last = self.norm2 if memory is None else self.norm3
        return self.add(x, last, lambda y: self.linear2(F.relu(self.linear1(y))))


class Stack(nn.Module):
    def __init__(self, sizes: dict[str, int], dropout: float, is_decoder: bool, post: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(sizes["width"], sizes["heads"], sizes["ffn"], dropout, is_decoder, post)
            for _ in range(sizes["layers"])
        )
        self.norm = nn.Identity() if post else nn.LayerNorm(sizes["width"])

    def forward(self, x: Tensor, memory: Tensor | None, source_mask: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, memory, source_mask)
        out: Tensor = self.norm(x)
        return out


class Transformer(nn.Module):
    """An encoder-decoder Transformer.

    Token 0 is padding. A tied weight is stored only in `target_embedding`.
    """

    positions: Tensor

    def __init__(
        self, tokens: tuple[int, int], sizes: dict[str, int], dropout: float, norm: str, tie: str
    ) -> None:
        super().__init__()
        width = sizes["width"]
        self.tie = tie
        if tie != "all":
            self.source_embedding = nn.Embedding(tokens[0], width)
        self.target_embedding = nn.Embedding(tokens[1], width)
        self.encoder = Stack(sizes, dropout, is_decoder=False, post=norm == "post")
        self.decoder = Stack(sizes, dropout, is_decoder=True, post=norm == "post")
        self.output = nn.Linear(width, tokens[1])
        if tie != "none":
            del self.output.weight
        self.dropout = nn.Dropout(dropout)
        columns = torch.arange(width, dtype=torch.float64)
        angles = torch.arange(2048)[:, None] * 1e4 ** (-(columns - columns % 2) / width)
        self.register_buffer(
            "positions", torch.where(columns % 2 == 0, angles.sin(), angles.cos()).float(), persistent=False
        )

    def embed(self, embedding: nn.Embedding, tokens: Tensor) -> Tensor:
        x = torch.add(
            self.positions[: tokens.shape[1]], embedding(tokens), alpha=embedding.embedding_dim**0.5
        )
        out: Tensor = self.dropout(x)
        return out

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the encoder's output, and a mask that is true where the source is not padding."""
        mask = (source != 0)[:, None, None, :]
        embedding = self.target_embedding if self.tie == "all" else self.source_embedding
        return self.encoder(self.embed(embedding, source), None, mask), mask

    def decode(self, prefix: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.decoder(self.embed(self.target_embedding, prefix), memory, mask)
        return states

    def logits(self, states: Tensor) -> Tensor:
        owner = self.output if self.tie == "none" else self.target_embedding
        return F.linear(states, owner.weight, self.output.bias)

    def forward(self, source: Tensor, prefix: Tensor) -> Tensor:
        return self.logits(self.decode(prefix, *self.encode(source)))
