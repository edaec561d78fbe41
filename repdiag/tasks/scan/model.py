"""A small pre-norm, decoder-only Transformer, and the tokens that it reads."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from repdiag.tasks.scan.config import Config, heads_of
from repdiag.tasks.scan.grammar import NOISE_WORDS, Example, Words
from repdiag.tasks.scan.splits import CommandSplit

END = 0  # it also pads, on the right, where causal attention keeps it from every real token
IGNORED = -100
_LONGEST_WAVE = 100.0  # sequences here have tens of tokens, not thousands


class TokenRows(NamedTuple):
    """Examples laid out as `command separator actions`."""

    tokens: Tensor  # [n, length]
    targets: Tensor  # [n, length]; the next action or END, and IGNORED elsewhere
    first: int  # the first column that has a target, known without asking the device


class Vocabulary:
    """The token ids of actions and words. END and the actions come first, as only they are generated."""

    def __init__(self, words: Iterable[str], actions: Iterable[str]) -> None:
        self.words, self.actions = sorted(words), ["end", *sorted(actions)]
        self.separator = len(self.actions)
        self._action_ids = {action: k for k, action in enumerate(self.actions) if k != END}
        self._word_ids = {word: k for k, word in enumerate(self.words, start=self.separator + 1)}
        self.size = self.separator + 1 + len(self.words)

    @classmethod
    def of(cls, split: CommandSplit) -> "Vocabulary":
        """Noise words are always there, so runs that differ in noise alone start from the same weights."""
        commands, answers = zip(*split.train, *split.test, strict=True)
        return cls({*NOISE_WORDS, split.connective}.union(*commands), set().union(*answers))

    def prompt(self, command: Words) -> list[int]:
        return [*(self._word_ids[word] for word in command), self.separator]

    def rows(self, examples: Sequence[Example], device: torch.device, *, spare: int = 0) -> TokenRows:
        """`spare` is the least number of columns after each separator."""
        length = max(len(command) + 1 + max(len(actions), spare) for command, actions in examples)
        tokens = np.full((len(examples), length), END)
        targets = np.full_like(tokens, IGNORED)
        for row, (command, actions) in enumerate(examples):
            ids = [self._action_ids[action] for action in actions]
            end = len(command) + 1 + len(ids)
            tokens[row, :end] = self.prompt(command) + ids
            targets[row, len(command) : end] = [*ids, END]
        first = min(len(example.command) for example in examples)
        return TokenRows(torch.from_numpy(tokens).to(device), torch.from_numpy(targets).to(device), first)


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

    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        ablated = heads_of(index, config.ablate)
        gate = torch.tensor([float(head not in ablated) for head in range(self.heads)])
        self.register_buffer("gate", gate[:, None, None], persistent=False)
        self.gated, self.skipped = bool(ablated), None in ablated
        self.ablate_in_training = config.ablate_when == "always"

    def forward(self, x: Tensor, cache: Cache | None = None, first: int = 0) -> Tensor:
        """The states from column `first` on. With a cache, x is a whole prompt or one further token."""
        ablating = self.ablate_in_training or not self.training
        kept = x[:, first:] if first else x
        if self.skipped and ablating:
            return kept
        queries, keys, values = self._project(x)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=x.shape[1] > 1)
        if self.gated and ablating:
            mixed = mixed * self.gate
        x = kept + self.merge((mixed[:, :, first:] if first else mixed).transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))

    def attention(self, x: Tensor) -> Tensor:
        """The [rows, heads, from, to] weights. The fused kernel in `forward` keeps none."""
        queries, keys, _ = self._project(x)
        scores = queries @ keys.mT / queries.shape[-1] ** 0.5
        causal_mask = torch.full_like(scores, -torch.inf).triu(1)
        return (scores + causal_mask).softmax(-1) * self.gate

    def _project(self, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [rows, heads, length, size]."""
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        return tuple(part.transpose(1, 2) for part in qkv.unbind(2))

    def freeze(self, head: int | None) -> None:
        """Keep one head's weights, or with None all of them. Call this once the layer is on its device."""
        if head is None or not self.qkv.weight.requires_grad:
            self.requires_grad_(False)
            return
        # Zero gradients keep a weight as it is, because the optimizer has no weight decay.
        width = self.merge.in_features
        learns = torch.arange(width, device=self.gate.device) // (width // self.heads) != head
        rows = learns.repeat(3)[:, None]
        self.qkv.weight.register_hook(lambda gradient: gradient * rows)
        self.merge.weight.register_hook(lambda gradient: gradient * learns)


class Transformer(nn.Module):
    """A decoder-only Transformer that reads a command and gives the logits of each next action."""

    frequencies: Tensor

    def __init__(self, vocabulary: Vocabulary, config: Config) -> None:
        super().__init__()
        self.vocabulary, width = vocabulary, config.width
        self.embedding = nn.Embedding(vocabulary.size, width)
        self.layers = nn.ModuleList(Layer(config, index) for index in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, len(vocabulary.actions))
        frequencies = torch.logspace(math.log10(math.pi / 2), -math.log10(_LONGEST_WAVE), width // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.frequencies.device

    def forward(
        self, tokens: Tensor, positions: Tensor | None = None, *, first: int = 0, caches: Sequence[Cache] = ()
    ) -> Tensor:
        """Logits from column `first` on; the last layer skips its work on the columns before."""
        x = self.embed(tokens, positions)
        for k, layer in enumerate(self.layers, start=1):
            x = layer(x, caches[k - 1] if caches else None, first if k == len(self.layers) else 0)
        return self.head(self.norm(x))

    def states(self, tokens: Tensor, depth: int) -> list[Tensor]:
        """The [rows, length, width] states after each of the first `depth` layers."""
        x, states = self.embed(tokens), []
        for k in range(depth):
            x = self.layers[k](x)
            states.append(x)
        return states

    def embed(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """By default, positions count from 0, and again from 0 at the separator."""
        if positions is None:
            columns, separator = torch.arange(tokens.shape[1], device=tokens.device), self.separator(tokens)
            positions = torch.where(columns < separator, columns, columns - separator)
        angles = positions[..., None] * self.frequencies
        return self.embedding(tokens) + torch.cat([angles.sin(), angles.cos()], dim=-1)

    def separator(self, tokens: Tensor) -> Tensor:
        """[rows, 1], the column of each row's separator."""
        return (tokens == self.vocabulary.separator).long().argmax(dim=1, keepdim=True)

    def layer(self, index: int) -> Layer:
        return self.layers[index]  # type: ignore[return-value]
