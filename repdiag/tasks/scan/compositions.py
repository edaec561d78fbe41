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
_FORCED = 5  # the right actions that are fed in, for the pooling "forced"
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
    if pooling == "separator":
        return f"layers.{layer}"
    return f"layers.{layer}.{pooling}"


def connective_of(split: CommandSplit) -> str:
    """The language's word for joining clauses; one that keeps their order, if it has any."""
    words = {word for example in split.train for word in example.command}
    return next((word for word in CONNECTIVES if word in words), CONNECTIVES[0])


def vocabulary_of(split: CommandSplit) -> Vocabulary:
    """Noise words are always there, so that runs which differ in noise alone start from the same weights."""
    return Vocabulary(split.train + split.test, [*NOISE_WORDS, connective_of(split)])


def compositions(split: CommandSplit, seed: int) -> dict[str, Composition]:
    """The expressions to record, for each kind of composition.

    They depend on the held-out pairs and the seed, but not on which of the others were trained on.
    """
    rng = stream(seed, "compositions")
    connective = connective_of(split)
    pairs = list(split.status)
    if len(pairs) > _MOST_PAIRS:
        pairs = sorted(rng.sample(pairs, _MOST_PAIRS))
    heldout = set(split.pairs("heldout"))

    def sample(items: Sequence, count: int) -> list:
        return rng.sample(items, min(count, len(items)))

    free = [pair for pair in pairs if pair not in heldout]
    # Contexts are bare verbs where the language has them, since those are trained on at any coverage.
    clauses = sorted({clause for example in split.train for clause in clauses_of(example.command)})
    combining = {verb for verb, _ in split.pairs("seen")}  # not "jump", if it is only ever seen alone
    contexts = [clause for clause in clauses if len(clause) == 1 and clause[0] in combining] or clauses
    prefixes: list[Words] = [(), *((*clause, connective) for clause in sample(contexts, _CONTEXTS))]
    in_context = list(product(prefixes, pairs))

    slots = sample(free, _SEQUENCE_PAIRS) + sample(sorted(heldout), _SEQUENCE_HELDOUT)
    slot_clauses = [*map(clause_of, slots), *sample(contexts, _SEQUENCE_BARE)]
    clause_counts = [2 if before else 1 for before, _ in in_context]
    return {
        "modifier": _modified_verbs([((), pair) for pair in pairs], heldout, {}),
        "sequence": _joined_clauses(list(dict.fromkeys(slot_clauses)), connective, heldout),
        "modifier_in_context": _modified_verbs(in_context, heldout, {"clauses": clause_counts}),
    }


def _modified_verbs(
    rows: list[tuple[Words, Pair]], heldout: set[Pair], labels: dict[str, list]
) -> Composition:
    """A verb with a modifier. Each row is the words that come before the verb, and the pair."""
    parts = [((*before, verb), tuple(modifier.split())) for before, (verb, modifier) in rows]
    pairs = [pair for _, pair in rows]
    own_labels = {"verb": [verb for verb, _ in pairs], "modifier": [modifier for _, modifier in pairs]}
    return Composition(
        parts=parts,
        wholes=[first + second for first, second in parts],
        groups=pairs,
        heldout=[pair in heldout for pair in pairs],
        labels=own_labels | labels,
        part_names=("verb", "modifier"),
    )


def _joined_clauses(clauses: list[Words], connective: str, heldout: set[Pair]) -> Composition:
    """Every clause followed by every clause. A row is held out if either has a held-out pair."""
    parts = list(product(clauses, clauses))
    wholes = [joined(both, connective) for both in parts]
    return Composition(
        parts=parts,
        wholes=wholes,
        groups=[(" ".join(first), " ".join(second)) for first, second in parts],
        heldout=[not heldout.isdisjoint(pairs_of(whole)) for whole in wholes],
        labels={"second_verb": [second[0] for _, second in parts]},
        part_names=("first clause", "second clause"),
    )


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
        first = [row[expression] for expression in firsts]
        second = [row[expression] for expression in seconds]
        whole = [row[expression] for expression in composition.wholes]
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
        every_row = torch.arange(len(examples), device=device)[:, None]
        codes = {}
        for layer, pooling in readouts:
            columns = rows.separator[:, None] + torch.tensor(offsets[pooling], device=device)
            codes[site_name(layer, pooling)] = states[f"layers.{layer}"][every_row, columns].flatten(1)
        return codes

    def actions(self, expression: Words) -> Words:
        """The right actions. A lone modifier has none, and END is forced in their place."""
        if not self._mini:
            return self._known.get(expression, ())
        if expression[0] in REPEATS:
            return ()
        return mini_example(clauses_of(expression)).actions
