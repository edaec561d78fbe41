"""From examples to tensors, and the training batches."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from repdiag.tasks.scan.grammar import NOISE_WORDS, Example, Words
from repdiag.tasks.scan.splits import CommandSplit

END = 0  # it also pads, on the right, where causal attention keeps it from every real token
IGNORED = -100
_BUCKETS = 8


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


class Batches:
    """The training examples, on the device, in equal buckets of similar length.

    A batch comes from one bucket, so it has little padding, and the step number alone gives its shape.
    Buckets take turns in an order that alternates short and long, which Adam's momentum averages over.
    """

    def __init__(self, examples: Sequence[Example], vocabulary: Vocabulary, device: torch.device) -> None:
        ordered = sorted(examples, key=lambda example: len(example.command) + len(example.actions))
        count = min(_BUCKETS, len(ordered))
        edges = [len(ordered) * k // count for k in range(count + 1)]
        self.buckets = [vocabulary.rows(ordered[edges[k] : edges[k + 1]], device) for k in range(count)]

    def draw(self, step: int, size: int, share: float = 1.0) -> TokenRows:
        """A batch from the shortest `share` of the buckets."""
        admitted = min(len(self.buckets), int(share * len(self.buckets)) + 1)
        turn = step % admitted
        # Even turns count up from the shortest bucket, and odd ones down from the longest admitted.
        from_end = turn // 2
        bucket = self.buckets[admitted - 1 - from_end if turn % 2 else from_end]
        rows = torch.randint(len(bucket.tokens), (size,), device=bucket.tokens.device)
        return TokenRows(bucket.tokens[rows], bucket.targets[rows], bucket.first)
