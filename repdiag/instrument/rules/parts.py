"""Sentences as wholes of two parts, for `diagnose`."""

from collections import Counter

import numpy as np

from repdiag.core.arrays import ArrayLike, same_rows
from repdiag.core.columns import as_table
from repdiag.core.errors import InputError, suggest
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.sequences import Words

Parts = dict[int, tuple[Words, Words]]  # by row


def as_compositions(
    grammar: Grammar, inputs: list[Words], join: str | None, heldout: ArrayLike | None
) -> Compositions:
    by_join = {each.word: _around(each.word, inputs, grammar) for each in grammar.joins if not each.times}
    if join is None:
        join = max(["", *by_join], key=lambda word: len(by_join.get(word, ())))
    if join and join not in by_join:
        raise InputError(f"{join!r} is no join of two parts. {suggest(join, by_join)}")
    parts = by_join[join] if join else _word_and_rest(inputs, grammar)
    if not parts:
        raise InputError(f"No input has {repr(join) if join else 'an interchangeable word'} to be cut at.")

    if heldout is not None:
        mask = as_table(heldout, "heldout")
        same_rows({"inputs": inputs, "heldout": mask})
        heldout = mask[list(parts)]
    columns = [list(map(" ".join, column)) for column in zip(*parts.values(), strict=True)]
    return Compositions(
        columns,
        [" ".join(inputs[row]) for row in parts],
        np.array(columns).T,
        heldout=heldout,
        part_names=(f"before {join}", f"after {join}") if join else ("word", "rest"),
    )


def _around(word: str, inputs: list[Words], grammar: Grammar) -> Parts:
    """What stands before and after a join, in the inputs that it is the first to cut."""
    parts = {}
    for row, words in enumerate(inputs):
        step = grammar.cut(words)
        if step and getattr(step.rule, "word", None) == word:
            position = words.index(word)
            parts[row] = (words[:position], words[position + 1 :])
    return parts


def _word_and_rest(inputs: list[Words], grammar: Grammar) -> Parts:
    """The word that training has least often, and the input with a stand-in that it lacks in its place."""
    frequency = Counter(word for words in grammar.pairs for word in words)
    parts: Parts = {}
    for row, words in enumerate(inputs):
        rarest = min(grammar.frames.fillers(words), key=frequency.__getitem__, default="")
        stand_ins = [word for word in grammar.stand_ins.get(rarest, ()) if word not in words]
        if stand_ins and len(words) > 1:
            parts[row] = ((rarest,), tuple(stand_ins[0] if word == rarest else word for word in words))
    return parts
