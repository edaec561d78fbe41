"""The regression behind HE: checked codes, the folds that keep groups apart, and out-of-group predictions."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from repdiag.core.arrays import ArrayLike, as_matrix, as_parts, index_warnings, same_rows
from repdiag.core.columns import as_heldout
from repdiag.core.errors import InputError, require_choice, require_seed
from repdiag.core.progress import working
from repdiag.diagnostics.effective_rank import principal_variances
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he import warnings
from repdiag.diagnostics.he.cross_validation import plan_combinations, plan_parts, plan_transfer
from repdiag.diagnostics.he.learner import CrossValidation, Learner
from repdiag.diagnostics.he.learners import make_learner
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.operators.fit import Fit
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.diagnostics.rows import Rows, compact
from repdiag.diagnostics.threads import threads_for

HOLDOUTS = ("combinations", "parts")


class Predictions(NamedTuple):
    """Each row's prediction by fits that have not seen its group.

    Attributes:
        whole, mean: [n, d] from the operator, and from the mean of the wholes that it was fitted on.
        scored: [n] booleans, true for the rows that have them. The other rows hold zeros.
    """

    whole: np.ndarray
    mean: np.ndarray
    scored: np.ndarray


class Problem:
    """The arguments of `homomorphism_error`, checked and divided into folds.

    Attributes:
        parts, whole: Matrices.
        groups: As given, but cut in two where they straddle `test`.
        plan: The folds.
        fitting: The indices of the rows outside `test`.
        variances: The whole's principal ones, over those rows.
        warnings: About how the rows were paired and divided into folds.
    """

    def __init__(
        self,
        parts: Sequence[ArrayLike],
        whole: ArrayLike,
        groups: ArrayLike,
        *,
        operator: str = "linear",
        holdout: str = "combinations",
        test: ArrayLike | None = None,
        seed: int = 0,
        device: Any = None,
    ) -> None:
        require_choice("operator", operator, OPERATORS)
        require_choice("holdout", holdout, HOLDOUTS)
        require_seed(seed)
        self.operator, self.seed = operator, seed
        self.device = choose_device(device, whole, parts)
        self.parts, self.whole = as_parts(parts, "parts"), as_matrix(whole, "whole")
        rows = same_rows({"parts[0]": self.parts[0], "whole": self.whole})
        self.groups = undivided = read_groups(groups, rows, len(self.parts))
        self.fitting = np.arange(rows)
        test_groups = None
        if test is not None:
            mask = _test_rows(test, groups, rows)
            self.fitting = np.flatnonzero(~mask)
            self.groups, test_groups = undivided.divide(mask)
        self.warnings = index_warnings(parts=parts, whole=whole, groups=groups, test=test)
        self.warnings += undivided.copy_warnings(self.parts, "parts", "a memorised table can get a low HE")
        if holdout == "parts" and len(self.parts) > 1:
            self.plan = plan_parts(self.groups, test_groups, seed)
        elif test_groups is None:
            self.plan = plan_combinations(self.groups, seed)
        else:
            self.plan = plan_transfer(self.groups, test_groups, seed)
            straddling = len(self.groups) - len(undivided)
            self.warnings += warnings.transfer(self.groups, self.plan, straddling)
        with self.computing():
            self.variances = principal_variances(self.whole, self.fitting, "whole")

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """The context to fit in."""
        values = self.whole.size + sum(part.size for part in self.parts)
        with computing_on(self.device), threads_for(values), working("HE"):
            yield

    @property
    def is_ridge(self) -> bool:
        """Whether no shift or rotation of the codes can change the fit, so that they may be compacted."""
        return self.operator in ("linear", "bilinear")

    def learner(self, whole: Any) -> Learner:
        """The operator from the parts to `whole`, which is this problem's, in any coordinates."""
        parts = list(map(compact, self.parts)) if self.is_ridge else self.parts
        return make_learner(self.operator, Rows(parts, whole, self.groups.of_row), self.plan, self.seed)

    def predictions(self) -> Predictions:
        """Each scored row's prediction, in the whole's own coordinates."""
        predicted, mean = np.zeros((2, *self.whole.shape))

        def predict(fit: Fit, scored: np.ndarray) -> None:
            index = learner.rows.index(scored)
            predicted[index] = learner.predictor(fit, len(index))(index)
            mean[index] = fit.y_mean

        with self.computing():
            learner = self.learner(self.whole)
            CrossValidation(learner, self.plan).each_fit(predict)
        return Predictions(predicted, mean, self.plan.scored[self.groups.of_row])


def _test_rows(test: ArrayLike, groups: ArrayLike, rows: int) -> np.ndarray:
    mask = as_heldout(test, "test", groups, rows)
    if not 0 < mask.sum() < rows:
        raise InputError(
            f"test marks {mask.sum()} of {rows} rows. Some must be scored, and some left to fit on."
        )
    return mask
