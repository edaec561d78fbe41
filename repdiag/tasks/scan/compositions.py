"""The expressions whose codes are recorded, and how a code is read from the network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.instrument.capture import capture
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.grammar import (
    CONNECTIVES,
    NOISE_WORDS,
    REPEATS,
    Example,
    Pair,
    Words,
    clause_of,
    clauses_of,
    joined,
    mini_example,
    pairs_of,
)
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.splits import CommandSplit, stream
from repdiag.tasks.scan.tokens import Vocabulary

Readout = tuple[int, str]  # a layer and a pooling
_FORCED = 5
_MOST_PAIRS = 150
_SEQUENCE_PAIRS, _SEQUENCE_HELDOUT, _SEQUENCE_BARE = 12, 3, 2  # the clauses that fill each slot
_CONTEXTS = 2


@dataclass(frozen=True)
class Composition:
    """Row by row: two parts, the whole that they make, and the parts' ids."""

    parts: list[tuple[Words, Words]]
    wholes: list[Words]
    groups: list[tuple[str, str]]
    heldout: list[bool]
    labels: dict[str, list]
    part_names: tuple[str, str]


def site_name(layer: int, pooling: str) -> str:
    return f"layers.{layer}" + ("" if pooling == "separator" else f".{pooling}")


def connective_of(split: CommandSplit) -> str:
    """The language's word for joining clauses; one that keeps their order, if it has any."""
    words = {word for example in split.train for word in example.command}
    return next((word for word in CONNECTIVES if word in words), CONNECTIVES[0])


def vocabulary_of(split: CommandSplit) -> Vocabulary:
    """Noise words are always there, so that runs which differ in noise alone start from the same weights."""
    return Vocabulary(split.train + split.test, [*NOISE_WORDS, connective_of(split)])


def compositions(split: CommandSplit, seed: int) -> dict[str, Composition]:
    """They depend on the held-out pairs and the seed, but not on which of the others were trained on."""
    rng = stream(seed, "compositions")
    connective = connective_of(split)
    pairs = list(split.status)
    if len(pairs) > _MOST_PAIRS:
        pairs = sorted(rng.sample(pairs, _MOST_PAIRS))
    heldout = set(split.pairs("heldout"))

    def some(items: Sequence, count: int) -> list:
        return rng.sample(items, min(count, len(items)))

    def modified(rows: list[tuple[Words, Pair]], labels: dict[str, list]) -> Composition:
        parts = [((*before, verb), tuple(modifier.split())) for before, (verb, modifier) in rows]
        groups = [pair for _, pair in rows]
        labels = {"verb": [pair[0] for pair in groups], "modifier": [pair[1] for pair in groups]} | labels
        mask = [pair in heldout for pair in groups]
        return Composition(parts, [a + b for a, b in parts], groups, mask, labels, ("verb", "modifier"))

    free = [pair for pair in pairs if pair not in heldout]
    # Contexts are bare verbs where the language has them, since those are trained on at any coverage.
    clauses = sorted({clause for example in split.train for clause in clauses_of(example.command)})
    combining = {verb for verb, _ in split.pairs("seen")}  # not "jump", if it is only ever seen alone
    contexts = [clause for clause in clauses if len(clause) == 1 and clause[0] in combining] or clauses
    befores: list[Words] = [(), *((*clause, connective) for clause in some(contexts, _CONTEXTS))]
    in_context = list(product(befores, pairs))

    slots = some(free, _SEQUENCE_PAIRS) + some(sorted(heldout), _SEQUENCE_HELDOUT)
    slot_clauses = [*map(clause_of, slots), *some(contexts, _SEQUENCE_BARE)]
    sequences = list(product(dict.fromkeys(slot_clauses), dict.fromkeys(slot_clauses)))
    wholes = [joined(both, connective) for both in sequences]
    return {
        "modifier": modified([((), pair) for pair in pairs], {}),
        "sequence": Composition(
            sequences,
            wholes,
            [(" ".join(first), " ".join(second)) for first, second in sequences],
            [not heldout.isdisjoint(pairs_of(whole)) for whole in wholes],
            {"second_verb": [second[0] for _, second in sequences]},
            ("first clause", "second clause"),
        ),
        "modifier_in_context": modified(
            in_context, {"clauses": [2 if before else 1 for before, _ in in_context]}
        ),
    }


class CodeReader:
    """Runs expressions alone, and reads their codes."""

    def __init__(
        self, config: Config, split: CommandSplit, vocabulary: Vocabulary, model: Transformer
    ) -> None:
        self._vocabulary, self._model = vocabulary, model
        self._mini = config.grammar == "mini"
        self._known = {} if self._mini else dict(split.train + split.test + split.unused)

    def codes(self, composition: Composition, readouts: Iterable[Readout]) -> Codes:
        firsts, seconds = zip(*composition.parts, strict=True)
        distinct = list(dict.fromkeys([*firsts, *seconds, *composition.wholes]))
        row = {expression: k for k, expression in enumerate(distinct)}
        first, second, whole = ([row[e] for e in column] for column in (firsts, seconds, composition.wholes))
        states = {site: state.cpu() for site, state in self._states(distinct, readouts).items()}
        return Codes(
            {site: [state[first], state[second]] for site, state in states.items()},
            {site: state[whole] for site, state in states.items()},
            np.array(composition.groups),
            labels={name: np.array(values) for name, values in composition.labels.items()},
            heldout=np.array(composition.heldout),
            part_names=composition.part_names,
        )

    def _states(self, expressions: list[Words], readouts: Iterable[Readout]) -> dict[str, Tensor]:
        device = self._model.frequencies.device
        examples = [Example(expression, self.actions(expression)[:_FORCED]) for expression in expressions]
        rows = self._vocabulary.rows(examples, device, spare=_FORCED)
        with capture(self._model, ["layers.*"], detach=False) as states:
            self._model(rows.tokens, rows.positions)
        offsets = {"separator": [0], "last_word": [-1], "forced": list(range(_FORCED + 1))}
        every = torch.arange(len(examples), device=device)[:, None]
        return {
            site_name(layer, pooling): states[f"layers.{layer}"][
                every, rows.separator[:, None] + torch.tensor(offsets[pooling], device=device)
            ].flatten(1)
            for layer, pooling in readouts
        }

    def actions(self, expression: Words) -> Words:
        """The right actions. A lone modifier has none, and END is forced in their place."""
        if not self._mini:
            return self._known.get(expression, ())
        return () if expression[0] in REPEATS else mini_example(clauses_of(expression)).actions
