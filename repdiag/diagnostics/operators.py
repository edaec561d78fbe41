"""The operators by name, and fitting one to use it rather than to score it."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError, require_choice
from repdiag.diagnostics.bilinear import Bilinear
from repdiag.diagnostics.folds import Plan, plan_transfer
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.learners import Additive, Learner, Linear, Model, StreamedLinear
from repdiag.diagnostics.network import Perceptron
from repdiag.diagnostics.ridge import PENALTIES
from repdiag.diagnostics.rows import Rows, read_codes, read_parts, side_by_side
from repdiag.diagnostics.threads import threads_for
from repdiag.diagnostics.validation import CrossValidation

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


def require_seed(seed: int) -> None:
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, but is {seed!r}.")


@dataclass(frozen=True, eq=False)
class FittedOperator:
    model: Model
    widths: list[int]

    def predict(self, parts: Sequence[ArrayLike]) -> np.ndarray:
        """[n, d] float64 predictions of the wholes, in their own units."""
        matrices = read_parts(parts)
        if (widths := [part.shape[1] for part in matrices]) != self.widths:
            raise InputError(f"parts have {widths} columns, but the operator was fitted on {self.widths}.")
        return self.model.predict(side_by_side(matrices, slice(None)))


def fit_operator(
    parts: Sequence[ArrayLike],
    whole: ArrayLike,
    *,
    groups: ArrayLike,
    operator: str = "linear",
    seed: int = 0,
) -> FittedOperator:
    """Fit on all these rows, with the penalty chosen by grouped folds: the fit that transfer HE scores."""
    require_choice("operator", operator, OPERATORS)
    require_seed(seed)
    matrices, target = read_codes(parts, whole)
    grouping = read_groups(groups, len(target), len(matrices))
    plan = plan_transfer(grouping, np.zeros(len(grouping), bool), seed)
    rows = Rows(matrices, target, grouping.of_row)
    with threads_for(len(target) * rows.columns):
        [model] = CrossValidation(make_learner(operator, rows, plan, seed), plan).each_fit(lambda fit, _: fit)
    return FittedOperator(model, rows.widths)
