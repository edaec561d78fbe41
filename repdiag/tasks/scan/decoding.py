"""Batched greedy decoding with a key-value cache."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from repdiag.tasks.scan.grammar import Example, Words
from repdiag.tasks.scan.model import Cache, Transformer
from repdiag.tasks.scan.tokens import END, Vocabulary

_BATCH = 512


class Answer(NamedTuple):
    """The actions that the model generated for a command, beside the right ones."""

    command: Words
    expected: Words
    generated: Words
    confidence: float = 1.0  # the product of the generated actions' probabilities, the end's included

    @property
    def exact(self) -> bool:
        return self.generated == self.expected

    @property
    def token_accuracy(self) -> float:
        """The share of positions that agree. Missing and surplus actions both count as wrong."""
        agreeing = sum(a == b for a, b in zip(self.expected, self.generated, strict=False))
        return agreeing / max(len(self.expected), len(self.generated))


class Decoder:
    """A model's answers, cut off after `limit` actions. Each command is decoded once."""

    def __init__(self, model: Transformer, vocabulary: Vocabulary, limit: int) -> None:
        self._model, self._vocabulary, self._limit = model, vocabulary, limit
        self._decoded: dict[Words, tuple[Words, float]] = {}

    def answers(self, examples: Sequence[Example]) -> list[Answer]:
        self.predict([example.command for example in examples])
        return [Answer(command, actions, *self._decoded[command]) for command, actions in examples]

    def predict(self, commands: Sequence[Sequence[str]]) -> list[Words]:
        new = [command for command in map(tuple, commands) if command not in self._decoded]
        decoded = decode_with_confidence(self._model, self._vocabulary, new, self._limit)
        self._decoded.update(zip(new, decoded, strict=True))
        return [self._decoded[tuple(command)][0] for command in commands]


def decode(model: Transformer, vocabulary: Vocabulary, commands: Sequence[Words], limit: int) -> list[Words]:
    """Each command's actions, cut off after `limit`."""
    return [actions for actions, _ in decode_with_confidence(model, vocabulary, commands, limit)]


def decode_with_confidence(
    model: Transformer, vocabulary: Vocabulary, commands: Sequence[Words], limit: int
) -> list[tuple[Words, float]]:
    """Commands of one length go together, without padding."""
    by_length: dict[int, list[Words]] = defaultdict(list)
    for command in dict.fromkeys(commands):
        by_length[len(command)].append(command)
    answers = {}
    for group in by_length.values():
        for start in range(0, len(group), _BATCH):
            batch = group[start : start + _BATCH]
            prompts = torch.tensor(list(map(vocabulary.prompt, batch)), device=model.frequencies.device)
            generated, confidence = _generate(model, prompts, limit)
            for command, ids, sure in zip(batch, generated.tolist(), confidence.tolist(), strict=True):
                answers[command] = (
                    tuple(vocabulary.actions[k] for k in takewhile(lambda k: k != END, ids)),
                    sure,
                )
    return [answers[command] for command in commands]


def _generate(model: Transformer, tokens: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    rows, length = tokens.shape
    caches = [Cache(length + limit) for _ in model.layers]
    positions = torch.arange(length, device=tokens.device) % max(1, length - 1)  # the separator's is 0
    ended = torch.zeros(rows, 1, dtype=torch.bool, device=tokens.device)
    generated, confidence = [], torch.ones(rows, 1, device=tokens.device)
    for step in range(1, limit + 1):
        logits = model(tokens, positions, first=tokens.shape[1] - 1, caches=caches)
        tokens = logits.argmax(dim=-1)
        confidence *= torch.where(ended, 1, logits.detach().float().softmax(dim=-1).amax(dim=-1))
        generated.append(tokens)
        ended |= tokens == END
        if ended.all():
            break
        positions = positions.new_full((1,), step)
    return torch.cat(generated, dim=1), confidence[:, 0]
