"""From examples to tensors, and the training batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repdiag.tasks.scan.grammar import Example, Words

END = 0  # it also pads, on the right, where causal attention keeps it from every real token
IGNORED = -100
_BUCKETS = 8


@dataclass(frozen=True)
class TokenRows:
    """Examples laid out as `command separator actions`."""

    tokens: Tensor  # [n, length]
    positions: Tensor  # [n, length]; the count starts again at the separator
    targets: Tensor  # [n, length]; the next action or END, and IGNORED elsewhere
    separator: Tensor  # [n], its column
    first: int  # the least of those columns, known without asking the device


class Vocabulary:
    """The token ids of actions and words. END and the actions come first, as only they are generated."""

    def __init__(self, examples: Sequence[Example], extra_words: Iterable[str] = ()) -> None:
        self.actions = ["end", *sorted({action for example in examples for action in example.actions})]
        self.words = words = sorted(
            {word for example in examples for word in example.command}.union(extra_words)
        )
        self.separator = len(self.actions)
        self._action_ids = {action: k for k, action in enumerate(self.actions) if k != END}
        self._word_ids = {word: k for k, word in enumerate(words, start=self.separator + 1)}
        self.size = self.separator + 1 + len(words)

    def prompt(self, command: Words) -> list[int]:
        return [*(self._word_ids[word] for word in command), self.separator]

    def rows(self, examples: Sequence[Example], device: torch.device, *, spare: int = 0) -> TokenRows:
        """`spare` is the least number of columns after each separator."""
        separator = np.array([len(example.command) for example in examples])
        length = max(len(command) + 1 + max(len(actions), spare) for command, actions in examples)
        tokens = np.full((len(examples), length), END)
        targets = np.full_like(tokens, IGNORED)
        for row, (command, actions) in enumerate(examples):
            ids = [self._action_ids[action] for action in actions]
            end = len(command) + 1 + len(ids)
            tokens[row, :end] = self.prompt(command) + ids
            targets[row, len(command) : end] = [*ids, END]
        columns = np.arange(length)
        positions = columns - separator[:, None] * (columns >= separator[:, None])
        return TokenRows(
            tokens=torch.from_numpy(tokens).to(device),
            positions=torch.from_numpy(positions).to(device),
            targets=torch.from_numpy(targets).to(device),
            separator=torch.from_numpy(separator).to(device),
            first=int(separator.min()),
        )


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
        return TokenRows(
            tokens=bucket.tokens.index_select(0, rows),
            positions=bucket.positions.index_select(0, rows),
            targets=bucket.targets.index_select(0, rows),
            separator=bucket.separator.index_select(0, rows),
            first=bucket.first,
        )
