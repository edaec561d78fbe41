"""What is wrong with a split, in words."""

import itertools

import numpy as np

from repdiag.core.errors import some
from repdiag.diagnostics.factors.determined import determined, islands
from repdiag.diagnostics.factors.sides import Sides
from repdiag.diagnostics.factors.values import near_twins


def unfair(sides: Sides) -> list[str]:
    """A sentence for each way in which the split tests something other than recombination."""
    sentences = []
    if sides.leaked.any():
        sentences.append(
            f"Cells with both training and held-out rows: {sides.listed(sides.leaked, 6)}. "
            "Accuracy on them does not test recombination. Move each cell to one side."
        )
    if uncovered := [f"{name} = {value}" for name, value in sides.uncovered]:
        sentences.append(
            f"Values that are held out but never trained on: {some(uncovered)}. "
            "Their cells test new parts, not new combinations. Score them apart."
        )
    return sentences


def split_warnings(sides: Sides) -> list[str]:
    """A sentence for each kind of problem that the split has."""
    sentences = unfair(sides)
    out_of_reach = sides.undetermined.copy()
    for codes in sides.grid.codes.T:  # a cell with a value that is never trained has been named
        out_of_reach &= np.isin(codes, codes[sides.trained])
    if out_of_reach.any():
        sentences.append(
            f"The trained cells do not determine {out_of_reach.sum()} of the {sides.heldout.sum()} held-out "
            f"cells ({sides.listed(out_of_reach)}): {_cause(sides, out_of_reach)}. Even an exactly "
            "additive model can fail there. suggest_combinations names the cells to add."
        )
    for name, levels in zip(sides.grid.names, sides.grid.levels, strict=True):
        for low, high in near_twins(levels)[:1]:
            sentences.append(
                f"{name} has both {low!r} and {high!r}, which count as two values. If they are one, a "
                "held-out cell may also be trained on: round the column."
            )
    return sentences


def _cause(sides: Sides, out_of_reach: np.ndarray) -> str:
    """Why those cells are undetermined: the pairs of factors that training does not tell apart, if any."""
    grid, causes = sides.grid, []
    for first, second in itertools.combinations(range(len(grid.names)), 2):
        pairs = grid.codes[:, [first, second]]
        sizes = [grid.sizes[first], grid.sizes[second]]
        if not determined(pairs[sides.trained], pairs[out_of_reach], sizes).all():
            causes.append(_entanglement(sides, first, second))
    if not causes:
        return "every two factors are joined, but too few cells are trained to tell all of them apart at once"
    return "in training, " + "; ".join(causes[:3])


def _entanglement(sides: Sides, first: int, second: int) -> str:
    """How two factors go together in the trained cells, given that no chain joins all their values."""
    grid = sides.grid
    pairs = np.unique(grid.codes[sides.trained][:, [first, second]], axis=0)
    if len(np.unique(pairs[:, 0])) == len(pairs):
        return f"{grid.names[second]} always follows {grid.names[first]}"
    if len(np.unique(pairs[:, 1])) == len(pairs):
        return f"{grid.names[first]} always follows {grid.names[second]}"

    island_of_pair = islands(pairs, [grid.sizes[first], grid.sizes[second]])[pairs[:, 0]]
    labels, counts = np.unique(island_of_pair, return_counts=True)
    smallest = pairs[island_of_pair == labels[counts.argmin()]]
    described = []
    for factor, codes in zip((first, second), smallest.T, strict=True):
        values = [str(grid.levels[factor][code]) for code in np.unique(codes)]
        described.append(f"{grid.names[factor]} = {some(values, 3)}")
    return f"{described[0]} and {described[1]} occur only with each other"
