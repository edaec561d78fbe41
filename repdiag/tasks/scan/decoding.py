"""Batched greedy decoding with a key-value cache."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import torch

from repdiag.core.progress import counted
from repdiag.tasks.scan.grammar import Example, Words
from repdiag.tasks.scan.model import END, Cache, Transformer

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

    def __init__(self, model: Transformer, limit: int) -> None:
        self._model, self._limit = model, limit
        self._decoded: dict[Words, tuple[Words, float]] = {}

    def answers(self, examples: Sequence[Example]) -> list[Answer]:
        self.predict([example.command for example in examples])
        return [Answer(command, actions, *self._decoded[command]) for command, actions in examples]

    def predict(self, commands: Sequence[Sequence[str]]) -> list[Words]:
        by_length = defaultdict(list)  # commands of one length go together, without padding
        for command in dict.fromkeys(map(tuple, commands)):
            if command not in self._decoded:
                by_length[len(command)].append(command)
        for group in by_length.values():
            for start in counted(range(0, len(group), _BATCH)):
                self._decode(group[start : start + _BATCH])
        return [self._decoded[tuple(command)][0] for command in commands]

    def _decode(self, commands: list[Words]) -> None:
        model, vocabulary = self._model, self._model.vocabulary
        tokens = torch.tensor(list(map(vocabulary.prompt, commands)), device=model.device)
        caches = [Cache(tokens.shape[1] + self._limit) for _ in model.layers]
        ended = torch.zeros(len(commands), 1, dtype=torch.bool, device=model.device)
        generated, confidence, positions = [], torch.ones(len(commands), 1, device=model.device), None
        for step in range(1, self._limit + 1):
            logits = model(tokens, positions, first=tokens.shape[1] - 1, caches=caches)
            tokens = logits.argmax(dim=-1)
            confidence *= torch.where(ended, 1, logits.detach().float().softmax(dim=-1).amax(dim=-1))
            generated.append(tokens)
            ended |= tokens == END
            if ended.all():
                break
            positions = tokens.new_full((1,), step)
        rows = zip(commands, torch.cat(generated, dim=1).tolist(), confidence[:, 0].tolist(), strict=True)
        for command, ids, probability in rows:
            actions = tuple(vocabulary.actions[k] for k in takewhile(lambda k: k != END, ids))
            self._decoded[command] = actions, probability
