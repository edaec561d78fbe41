"""The worst group: the combination in which the lowest share of answers is right."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from repdiag.diagnostics.factors.cell_accuracy import wilson
from repdiag.diagnostics.factors.table import cell_name

FEWEST_ROWS = 5  # to say anything of a group
_FEWEST_SCORED = 10  # in every group. With fewer, the lowest share says more about luck than about the group


@dataclass(frozen=True)
class WorstGroup:
    """A group's name, its accuracy with a 95% interval if it was measured, and where that comes from."""

    group: str
    accuracy: float
    ci: tuple[float, float] | None
    source: str


def worst_groups(
    groups: np.ndarray, scores: dict[str, np.ndarray], weights: np.ndarray, source: str
) -> dict[str, WorstGroup]:
    """The worst group by each of the [n] scores of 0 or 1. There is none if a group has too few rows.

    groups: [n, k] the rows' values. weights: [n] how many rows each stands for.
    """
    rows = pd.DataFrame({"rows": 1, "weight": weights, "square": weights**2})
    rows = rows.assign(**{when: weights * is_right for when, is_right in scores.items()})
    sums = rows.groupby(np.array([cell_name(group) for group in groups.tolist()])).sum()
    if sums["rows"].min() < _FEWEST_SCORED:
        return {}
    effective_rows = sums["weight"] ** 2 / sums["square"]  # Kish's
    worst = {}
    for when in scores:
        accuracies = sums[when] / sums["weight"]
        # A small group that did well by luck may still be the worst, so each end is the lowest of any group
        low, high = np.min(list(map(wilson, accuracies * effective_rows, effective_rows)), axis=0).tolist()
        worst[when] = WorstGroup(str(accuracies.idxmin()), float(accuracies.min()), (low, high), source)
    return worst
