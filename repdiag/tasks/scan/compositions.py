"""The expressions whose codes are recorded, and how a code is read from the network."""

from collections.abc import Iterable, Sequence
from itertools import chain, product

import numpy as np
import torch

from repdiag.core.codes import Codes
from repdiag.instrument.compositions import Compositions
from repdiag.tasks.scan.grammar import Example, Pair, clauses_of, pairs_of
from repdiag.tasks.scan.model import Transformer
from repdiag.tasks.scan.splits import CommandSplit, stream

Readout = tuple[int, str]  # a layer and a pooling
_FORCED = 5  # the right actions that are fed in, for the pooling "forced"
_AFTER_SEPARATOR = {"separator": [0], "last_word": [-1], "forced": list(range(_FORCED + 1))}  # by pooling
MOST_PAIRS = 150
_SEQUENCE_PAIRS, _SEQUENCE_HELDOUT, _SEQUENCE_BARE = 12, 3, 2  # the clauses that fill each slot
_CONTEXTS = 2


def site_name(layer: int, pooling: str = "separator") -> str:
    return f"layers.{layer}" if pooling == "separator" else f"layers.{layer}.{pooling}"


def compositions(split: CommandSplit, seed: int) -> dict[str, Compositions]:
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
    bare = [clause for clause in clauses if len(clause) == 1 and clause[0] in combining]
    contexts = list(map(" ".join, bare or clauses))
    prefixes = ["", *(f"{clause} {connective} " for clause in sample(contexts, _CONTEXTS))]
    in_context = list(product(prefixes, pairs))
    clause_counts = [2 if before else 1 for before, _ in in_context]

    slots = sample(free, _SEQUENCE_PAIRS) + sample(sorted(heldout), _SEQUENCE_HELDOUT)
    slot_clauses = [*map(" ".join, slots), *sample(contexts, _SEQUENCE_BARE)]
    return {
        "modifier": _modified_verbs([("", pair) for pair in pairs], heldout),
        "sequence": _joined_clauses(list(dict.fromkeys(slot_clauses)), connective, heldout),
        "modifier_in_context": _modified_verbs(in_context, heldout, clauses=clause_counts),
    }


def _modified_verbs(rows: list[tuple[str, Pair]], heldout: set[Pair], **labels: list) -> Compositions:
    """A verb with a modifier. Each row is the text that comes before the verb, and the pair."""
    pairs = [pair for _, pair in rows]
    verbs, modifiers = map(list, zip(*pairs, strict=True))
    return Compositions(
        parts=[[before + verb for before, (verb, _) in rows], modifiers],
        whole=[before + " ".join(pair) for before, pair in rows],
        groups=np.array(pairs),
        labels={"verb": np.array(verbs), "modifier": np.array(modifiers), **labels},
        heldout=[pair in heldout for pair in pairs],
        part_names=("verb", "modifier"),
    )


def _joined_clauses(clauses: list[str], connective: str, heldout: set[Pair]) -> Compositions:
    """Every clause followed by every clause. A row is held out if either has a held-out pair."""
    rows = list(product(clauses, clauses))
    wholes = [f"{first} {connective} {second}" for first, second in rows]
    return Compositions(
        parts=list(map(list, zip(*rows, strict=True))),
        whole=wholes,
        groups=np.array(rows),
        labels={"second_verb": np.array([second.split()[0] for _, second in rows])},
        heldout=[not heldout.isdisjoint(pairs_of(whole.split())) for whole in wholes],
        part_names=("first clause", "second clause"),
    )


def read_codes(
    model: Transformer, split: CommandSplit, data: Compositions, readouts: Iterable[Readout]
) -> Codes:
    """Run each part and each whole alone, followed by its first right actions or else by END."""
    columns = [*(data.parts or ()), data.whole]
    row_of = {text: row for row, text in enumerate(dict.fromkeys(chain(*columns)))}
    examples = [Example(command, actions[:_FORCED]) for command, actions in map(split.example, row_of)]
    tokens = model.vocabulary.rows(examples, model.device, spare=_FORCED).tokens
    states = model.states(tokens, len(model.layers))

    parts, wholes = {}, {}
    for layer, pooling in readouts:
        positions = model.separator(tokens) + torch.tensor(_AFTER_SEPARATOR[pooling], device=model.device)
        codes = states[layer].take_along_dim(positions[..., None], dim=1).flatten(1).cpu()
        site = site_name(layer, pooling)
        *parts[site], wholes[site] = (codes[[row_of[text] for text in column]] for column in columns)
    return Codes(
        parts, wholes, data.groups, labels=data.labels, heldout=data.heldout, part_names=data.part_names
    )
