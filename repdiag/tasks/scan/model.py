"""A small pre-norm, decoder-only Transformer."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Piece = tuple[int, int | None]  # a layer and one of its heads, or None for all of the layer
_LONGEST_WAVE = 100.0  # sequences here have tens of tokens, not thousands


class Cache:
    """One layer's keys and values so far."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._length = 0

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        rows, heads, new, size = keys.shape
        if not self._length:
            self._store = keys.new_empty(2, rows, heads, self._capacity, size)
        start, self._length = self._length, self._length + new
        self._store[0, :, :, start : self._length] = keys
        self._store[1, :, :, start : self._length] = values
        return self._store[0, :, :, : self._length], self._store[1, :, :, : self._length]


class Layer(nn.Module):
    """One Transformer layer: causal self-attention, then an MLP. `gate` turns heads off for ablations."""

    gate: Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.register_buffer("gate", torch.ones(heads, 1, 1), persistent=False)
        self.gated = self.skipped = self.ablate_in_training = False

    def forward(self, x: Tensor, cache: Cache | None = None, first: int = 0) -> Tensor:
        """The states from column `first` on. With a cache, x is a whole prompt or one further token."""
        ablating = self.ablate_in_training or not self.training
        kept = x[:, first:] if first else x
        if self.skipped and ablating:
            return kept
        queries, keys, values = self.split_heads(self.qkv(self.attention_norm(x)))
        if cache is not None:
            keys, values = cache.extend(keys, values)
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=x.shape[1] > 1)
        if self.gated and ablating:
            mixed = mixed * self.gate
        x = kept + self.merge((mixed[:, :, first:] if first else mixed).transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))

    def split_heads(self, qkv: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [rows, heads, length, size]."""
        return tuple(part.transpose(1, 2) for part in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))

    def freeze_head(self, head: int) -> None:
        """Zero gradients keep a weight as it is, because the optimizer has no weight decay."""
        width = self.merge.in_features
        learns = torch.arange(width, device=self.gate.device) // (width // self.heads) != head
        rows = learns.repeat(3)[:, None]
        self.qkv.weight.register_hook(lambda gradient: gradient * rows)
        self.merge.weight.register_hook(lambda gradient: gradient * learns)


class Transformer(nn.Module):
    """A decoder-only Transformer that reads a command and gives the logits of each next action."""

    frequencies: Tensor

    def __init__(self, tokens: int, outputs: int, *, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs)
        frequencies = torch.logspace(math.log10(math.pi / 2), -math.log10(_LONGEST_WAVE), width // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        *,
        first: int = 0,
        caches: Sequence[Cache] | None = None,
    ) -> Tensor:
        """Logits from column `first` on; the last layer skips its work on the columns before."""
        x = self.embed(tokens, positions)
        for k, layer in enumerate(self.layers, start=1):
            x = layer(x, caches[k - 1] if caches else None, first if k == len(self.layers) else 0)
        return self.head(self.norm(x))

    def run_layers(self, tokens: Tensor, positions: Tensor, last: int) -> None:
        """Run up to layer `last` and no further, for a caller who captures states."""
        x = self.embed(tokens, positions)
        for k in range(last + 1):
            x = self.layers[k](x)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        angles = positions[..., None] * self.frequencies
        return self.embedding(tokens) + torch.cat([angles.sin(), angles.cos()], dim=-1)

    def layer(self, index: int) -> Layer:
        return self.layers[index]  # type: ignore[return-value]

    def freeze(self, pieces: Sequence[Piece]) -> None:
        """Call this once the model is on its device."""
        for index, head in pieces:
            if head is None:
                self.layer(index).requires_grad_(False)
            elif self.layer(index).qkv.weight.requires_grad:
                self.layer(index).freeze_head(head)

    def ablate(self, pieces: Sequence[Piece], *, in_training: bool) -> None:
        for index, head in pieces:
            layer = self.layer(index)
            layer.ablate_in_training = in_training
            if head is None:
                layer.skipped = True
            else:
                layer.gated = True
                layer.gate[head] = 0
