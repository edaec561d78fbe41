"""The operators by name."""

import numpy as np

from repdiag.diagnostics.bilinear import Bilinear
from repdiag.diagnostics.folds import Plan
from repdiag.diagnostics.learners import Additive, Learner, Linear, StreamedLinear
from repdiag.diagnostics.network import Perceptron
from repdiag.diagnostics.ridge import PENALTIES
from repdiag.diagnostics.rows import Rows

OPERATORS: dict[str, type[Learner]] = {
    "linear": Linear,
    "bilinear": Bilinear,
    "mlp": Perceptron,
    "additive": Additive,
}


def make_learner(operator: str, rows: Rows, plan: Plan, seed: int) -> Learner:
    fitting = np.any([fit.train for fit in plan.fits], axis=0) | ~plan.scored
    sizes = np.bincount(rows.group)
    count = int(sizes[fitting].sum())
    if operator == "linear" and sum(rows.widths) <= min(sizes[fit.train].sum() for fit in plan.fits):
        return StreamedLinear(rows, PENALTIES * count, plan.block)
    return OPERATORS[operator](rows, PENALTIES * count, seed)
