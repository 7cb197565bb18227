"""What the examples share: a small GPT, and the choice of device."""

import os

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def best_device() -> torch.device:
    """This rank's GPU, or the CPU. Ranks share cards if there are too few."""
    for kind in ("xpu", "cuda"):
        module = getattr(torch, kind)
        if module.is_available():
            index = int(os.environ.get("LOCAL_RANK", "0")) % module.device_count()
            module.set_device(index)
            return torch.device(kind, index)
    return torch.device("cpu")


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv: nn.Module = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        attended = F.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True
        )
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    """Gives the loss of predicting each byte from those before it."""

    def __init__(self, width: int, layers: int, heads: int, context: int) -> None:
        super().__init__()
        self.bytes = nn.Embedding(256, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, text: Tensor) -> Tensor:
        x = self.bytes(text[:, :-1])
        x = x + self.positions(torch.arange(x.size(1), device=x.device))
        return F.cross_entropy(self.head(self.blocks(x)).flatten(0, 1), text[:, 1:].flatten())
