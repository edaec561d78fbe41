"""The expressions whose codes are recorded, and how a code is read from the network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from repdiag.core.codes import Codes
from repdiag.tasks.scan.grammar import Example, Pair, Words, clause_of, clauses_of, joined, pairs_of
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.splits import CommandSplit, stream

Readout = tuple[int, str]  # a layer and a pooling
_FORCED = 5  # the right actions that are fed in, for the pooling "forced"
_AFTER_SEPARATOR = {"separator": [0], "last_word": [-1], "forced": list(range(_FORCED + 1))}  # by pooling
MOST_PAIRS = 150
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


def site_name(layer: int, pooling: str = "separator") -> str:
    return f"layers.{layer}" if pooling == "separator" else f"layers.{layer}.{pooling}"


def compositions(split: CommandSplit, seed: int) -> dict[str, Composition]:
    """The expressions to record, for each kind of composition.

    They depend on the held-out pairs and the seed, but not on which of the others were trained on.
    """
    rng, connective = stream(seed, "compositions"), split.connective
    pairs = list(split.status)
    if len(pairs) > MOST_PAIRS:
        pairs = sorted(rng.sample(pairs, MOST_PAIRS))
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


def read_codes(
    model: Transformer, split: CommandSplit, composition: Composition, readouts: Iterable[Readout]
) -> Codes:
    """Run each part and each whole alone, followed by its first right actions or else by END."""
    firsts, seconds = zip(*composition.parts, strict=True)
    row_of = {words: row for row, words in enumerate(dict.fromkeys([*firsts, *seconds, *composition.wholes]))}
    examples = [Example(words, split.example(words).actions[:_FORCED]) for words in row_of]
    tokens = model.vocabulary.rows(examples, model.device, spare=_FORCED).tokens
    states = model.states(tokens, len(model.layers))

    parts, wholes = {}, {}
    for layer, pooling in readouts:
        columns = model.separator(tokens) + torch.tensor(_AFTER_SEPARATOR[pooling], device=model.device)
        codes = states[layer].take_along_dim(columns[..., None], dim=1).flatten(1).cpu()
        site = site_name(layer, pooling)
        parts[site] = [codes[[row_of[words] for words in slot]] for slot in (firsts, seconds)]
        wholes[site] = codes[[row_of[words] for words in composition.wholes]]
    return Codes(
        parts,
        wholes,
        np.array(composition.groups),
        labels={name: np.array(values) for name, values in composition.labels.items()},
        heldout=np.array(composition.heldout),
        part_names=composition.part_names,
    )
