"""The PyTorch references for dtrain's MLP, CNN and Transformer, with the same parameter names."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Mlp(nn.Module):
    def __init__(self, shape: Sequence[int], outputs: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        sizes = [math.prod(shape)] + [width] * layers
        self.hidden = nn.ModuleList(nn.Linear(size, width) for size in sizes[:-1])
        self.output = nn.Linear(sizes[-1], outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(len(x), -1)
        for layer in self.hidden:
            x = self.dropout(layer(x).relu_())
        outputs: Tensor = self.output(x)
        return outputs


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return F.relu(F.max_pool2d(x, 2) if min(x.shape[2:]) >= 2 else x)


class Cnn(nn.Module):
    """A CNN on inputs of [batch, height, width, channels]. It flattens its last feature map in that order."""

    def __init__(
        self, shape: Sequence[int], outputs: int, width: int, layers: int, ffn: int, dropout: float
    ) -> None:
        super().__init__()
        rows, columns, channels = [*shape, 1][:3]
        self.blocks = nn.ModuleList()
        for layer in range(layers):
            wider = max(channels, min(2 * channels, 512)) if layer else width
            self.blocks.append(Block(channels, wider))
            channels = wider
            if min(rows, columns) >= 2:
                rows, columns = rows // 2, columns // 2
        self.hidden = nn.Linear(rows * columns * channels, ffn)
        self.output = nn.Linear(ffn, outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(*x.shape[:3], -1).permute(0, 3, 1, 2)
        for block in self.blocks:
            x = block(x)
        outputs: Tensor = self.output(self.dropout(self.hidden(x.permute(0, 2, 3, 1).flatten(1)).relu_()))
        return outputs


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
