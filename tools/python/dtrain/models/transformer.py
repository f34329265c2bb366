"""dtrain's Transformer in PyTorch, with the same parameter names."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.models.base import BuiltInModel

PAD, START, END, SPECIAL_TOKENS = 0, 1, 2, 3
# A model keeps the encodings of this many positions, and computes those of a longer sequence at each call.
USUAL_POSITIONS = 2048


def pad_tokens(rows: Iterable[Tensor], before: Sequence[int] = (), after: Sequence[int] = ()) -> Tensor:
    """Shifts the data's ids past the special tokens, adds `before` and `after`, and pads the rows."""
    lists = [[*before, *(int(token) + SPECIAL_TOKENS for token in row.tolist()), *after] for row in rows]
    longest = max(map(len, lists))
    return torch.tensor([tokens + [PAD] * (longest - len(tokens)) for tokens in lists])


class Attention(nn.Module):
    """Multi-head attention with the parameters of nn.MultiheadAttention, and less overhead."""

    def __init__(self, width: int, heads: int, dropout: float = 0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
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
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal=mask is None)
        out: Tensor = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return out


class Layer(nn.Module):
    def __init__(self, sizes: dict[str, int], dropout: float, cross_attention: bool, post: bool) -> None:
        super().__init__()
        width, heads, ffn = sizes["width"], sizes["heads"], sizes["ffn"]
        attention_dropout = sizes["attention_dropout"]
        self.post = post
        self.self_attn = Attention(width, heads, attention_dropout)
        self.linear1 = nn.Linear(width, ffn)
        self.linear2 = nn.Linear(ffn, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        if cross_attention:
            self.multihead_attn = Attention(width, heads, attention_dropout)
            self.norm3 = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.activation_dropout = nn.Dropout(sizes["activation_dropout"])

    def add(self, x: Tensor, norm: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        out: Tensor = (
            norm(x + self.dropout(sublayer(x))) if self.post else x + self.dropout(sublayer(norm(x)))
        )
        return out

    def forward(self, x: Tensor, memory: Tensor | None, source_mask: Tensor | None) -> Tensor:
        """Self-attention is causal, unless there is a `source_mask` and no `memory`, as in an encoder."""
        x = self.add(
            x, self.norm1, lambda y: self.self_attn(y, None, source_mask if memory is None else None)
        )
        if memory is not None:
            x = self.add(x, self.norm2, lambda y: self.multihead_attn(y, memory, source_mask))
        last = self.norm2 if memory is None else self.norm3
        return self.add(x, last, lambda y: self.linear2(self.activation_dropout(F.relu(self.linear1(y)))))


class Stack(nn.Module):
    def __init__(self, sizes: dict[str, int], dropout: float, cross_attention: bool, post: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(sizes, dropout, cross_attention, post) for _ in range(sizes["layers"])
        )
        self.norm = nn.Identity() if post else nn.LayerNorm(sizes["width"])

    def forward(self, x: Tensor, memory: Tensor | None, source_mask: Tensor | None) -> Tensor:
        for layer in self.layers:
            x = layer(x, memory, source_mask)
        out: Tensor = self.norm(x)
        return out


def sinusoids(length: int, width: int) -> Tensor:
    columns = torch.arange(width, dtype=torch.float64)
    angles = torch.arange(length)[:, None] * 1e4 ** (-(columns - columns % 2) / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos()).float()


class TokenModel(BuiltInModel):
    """The embedding, the positions and the output layer. A tied weight is only in `target_embedding`."""

    positions: Tensor

    def __init__(self, tokens: int, width: int, dropout: float, tie: str) -> None:
        super().__init__()
        self.tie = tie
        self.target_embedding = nn.Embedding(tokens, width)
        self.output = nn.Linear(width, tokens)
        if tie != "none":
            del self.output.weight
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("positions", sinusoids(USUAL_POSITIONS, width), persistent=False)

    def embed(self, embedding: nn.Embedding, tokens: Tensor) -> Tensor:
        length, width = tokens.shape[1], embedding.embedding_dim
        positions = (
            self.positions if length <= USUAL_POSITIONS else sinusoids(length, width).to(self.positions)
        )
        out: Tensor = self.dropout(torch.add(positions[:length], embedding(tokens), alpha=width**0.5))
        return out

    def logits(self, states: Tensor) -> Tensor:
        owner = self.output if self.tie == "none" else self.target_embedding
        return F.linear(states, owner.weight, self.output.bias)


class Transformer(TokenModel):
    """An encoder-decoder Transformer. Token 0 is padding."""

    def __init__(
        self, tokens: tuple[int, int], sizes: dict[str, int], dropout: float, norm: str, tie: str
    ) -> None:
        super().__init__(tokens[1], sizes["width"], dropout, tie)
        if tie != "all":
            self.source_embedding = nn.Embedding(tokens[0], sizes["width"])
        self.encoder = Stack(sizes, dropout, cross_attention=False, post=norm == "post")
        self.decoder = Stack(sizes, dropout, cross_attention=True, post=norm == "post")

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the encoder's output, and a mask that is true where the source is not padding."""
        mask = (source != 0)[:, None, None, :]
        embedding = self.target_embedding if self.tie == "all" else self.source_embedding
        return self.encoder(self.embed(embedding, source), None, mask), mask

    def decode(self, prefix: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.decoder(self.embed(self.target_embedding, prefix), memory, mask)
        return states

    def forward(self, source: Tensor, prefix: Tensor) -> Tensor:
        return self.logits(self.decode(prefix, *self.encode(source)))
