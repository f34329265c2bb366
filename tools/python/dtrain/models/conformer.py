"""dtrain's Conformer in PyTorch, with the same parameter names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.models.base import BuiltInModel
from dtrain.models.transformer import Attention


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def subsampled_lengths(lengths: Tensor) -> Tensor:
    return (lengths + 3) // 4


class Subsampling(nn.Module):
    def __init__(self, bins: int, channels: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, channels, 3, stride=2, padding=1)
        self.conv2 = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.out = nn.Linear((bins + 3) // 4 * channels, width)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        x = self.conv1(features[..., None].permute(0, 3, 1, 2)).relu_()
        x = x * frame_mask((lengths + 1) // 2, x.shape[2])[:, None, :, None]
        out: Tensor = self.out(self.conv2(x).relu_().permute(0, 2, 3, 1).flatten(2))
        return out


class FeedForward(nn.Module):
    def __init__(self, width: int, ffn: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.linear1 = nn.Linear(width, ffn)
        self.linear2 = nn.Linear(ffn, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.linear2(self.dropout(F.silu(self.linear1(self.norm(x)))))
        return out


class RotaryAttention(Attention):
    def attend(self, x: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        """`rotation` stacks cosines and sines, because complex numbers would prevent kernel fusion."""
        parts = F.linear(x, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        q, k = (
            (part * rotation[0] + part.roll(part.shape[-1] // 2, -1) * rotation[1]).to(v.dtype)
            for part in (q, k)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None, :])
        out: Tensor = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return out


class Convolution(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.pointwise1 = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv1d(width, width, kernel, padding="same", groups=width)
        self.inner_norm = nn.LayerNorm(width)
        self.pointwise2 = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        gated = F.glu(self.pointwise1(self.norm(x))) * mask[..., None]
        filtered = self.depthwise(gated.transpose(1, 2)).transpose(1, 2)
        out: Tensor = self.pointwise2(F.silu(self.inner_norm(filtered)))
        return out


class Block(nn.Module):
    def __init__(self, width: int, heads: int, ffn: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.ffn1 = FeedForward(width, ffn, dropout)
        self.self_attn_norm = nn.LayerNorm(width)
        self.self_attn = RotaryAttention(width, heads)
        self.conv = Convolution(width, kernel)
        self.ffn2 = FeedForward(width, ffn, dropout)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        x = x.add(self.dropout(self.ffn1(x)), alpha=0.5)
        x = x + self.dropout(self.self_attn.attend(self.self_attn_norm(x), rotation, mask))
        x = x + self.dropout(self.conv(x, mask))
        out: Tensor = self.norm(x.add(self.dropout(self.ffn2(x)), alpha=0.5))
        return out


class Conformer(BuiltInModel):
    """A Conformer encoder for CTC, whose output 0 is the blank. With no `outputs`, it gives its frames."""

    def __init__(self, bins: int, outputs: int, sizes: dict[str, int], dropout: float) -> None:
        super().__init__()
        width, heads = sizes["width"], sizes["heads"]
        self.head_size = width // heads
        self.subsampling = Subsampling(bins, sizes["channels"], width)
        self.layers = nn.ModuleList(
            Block(width, heads, sizes["ffn"], sizes["kernel"], dropout) for _ in range(sizes["layers"])
        )
        self.output = nn.Linear(width, outputs) if outputs else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        x = self.dropout(self.subsampling(features, lengths))
        mask = frame_mask(subsampled_lengths(lengths), x.shape[1])
        frequencies = 1e4 ** (-torch.arange(0, self.head_size, 2, device=x.device) / self.head_size)
        angles = torch.arange(x.shape[1], device=x.device)[:, None] * frequencies
        rotation = torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)])
        for layer in self.layers:
            x = layer(x, rotation, mask)
        logits: Tensor = self.output(x)
        return logits
