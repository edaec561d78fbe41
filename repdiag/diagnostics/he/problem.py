"""The regression behind HE: checked codes, the folds that keep groups apart, and out-of-group predictions."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from repdiag.core.arrays import ArrayLike, as_matrix, as_parts, require_same_order, same_rows
from repdiag.core.columns import as_heldout
from repdiag.core.errors import InputError, require_choice, require_seed
from repdiag.core.progress import working
from repdiag.diagnostics.effective_rank import rank_of_rows
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he import cross_validation, reach, warnings
from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan
from repdiag.diagnostics.he.learner import Learner, squared_errors
from repdiag.diagnostics.he.operators import OPERATORS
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
        groups: As given, but joined where they hold the same parts, and cut where they straddle `test`.
        plan: The folds.
        unsupported: The groups that were to be scored, but that their fitting rows cannot tell of.
        fitting: The indices of the rows outside `test`.
        rank: The whole's effective rank, over those rows.
        warnings: About the test rows that are not scored.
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
        with_undetermined: bool = False,
    ) -> None:
        """with_undetermined: whether to predict even the groups that their fitting ones do not determine."""
        require_choice("operator", operator, OPERATORS)
        require_choice("holdout", holdout, HOLDOUTS)
        require_seed(seed)
        self.operator, self.holdout, self.seed = operator, holdout, seed
        self.device = choose_device(device, whole, parts)
        self.parts, self.whole = as_parts(parts, "parts"), as_matrix(whole, "whole")
        rows = same_rows({"parts[0]": self.parts[0], "whole": self.whole})
        self.groups = read_groups(groups, rows, len(self.parts)).joining_copies(self.parts)
        undivided = self.groups.of_row
        self.fitting = np.arange(rows)
        test_groups = None
        if test is not None:
            mask = as_heldout(test, "test", groups, rows)
            if not 0 < mask.sum() < rows:
                raise InputError(
                    f"test marks {mask.sum()} of {rows} rows. Some must be scored, and some left to fit on."
                )
            self.fitting = np.flatnonzero(~mask)
            self.groups, test_groups = self.groups.divide(mask)
        require_same_order(parts=parts, whole=whole, groups=groups, test=test)
        self.warnings: list[str] = []
        if holdout == "parts" and len(self.parts) > 1:
            self.plan = cross_validation.plan_parts(self.groups, test_groups, seed)
        elif test_groups is None:
            plan = cross_validation.plan_combinations(self.groups, seed)
            self.plan = plan if with_undetermined else self._determined(plan)
        else:
            is_fitted_on = np.zeros(len(self.groups), bool)
            is_fitted_on[self.groups.of_row] = np.isin(undivided, undivided[self.fitting])
            self.plan = self._transfer(test_groups, seen=test_groups & is_fitted_on)
        self.unsupported = ~self.plan.scored if test_groups is None else test_groups & ~self.plan.scored
        with self.computing():
            self.rank = rank_of_rows(self.whole, self.fitting, "whole")

    def _transfer(self, test: np.ndarray, seen: np.ndarray) -> FoldPlan:
        """The plan that scores the `test` groups, other than those `seen` among the fitting rows too."""
        if not (test & ~seen).any():
            raise InputError(
                "Every combination in test has rows outside it too, so the operator has seen them all. "
                "Hold out whole combinations."
            )
        plan = self._determined(cross_validation.plan_transfer(self.groups, test, self.seed).without(seen))
        for unscored, reason in (
            (seen, "have rows outside test too"),
            (test & ~seen & ~plan.scored, "do not follow from the fitting ones"),
        ):
            if unscored.any():
                self.warnings.append(
                    f"{unscored.sum()} of {test.sum()} test combinations {reason}, and are not scored: "
                    f"{self.groups.listed(unscored)}."
                )
        return plan

    def _determined(self, plan: FoldPlan) -> FoldPlan:
        """The plan without the groups that no linear map could work out. A sum needs no chain of them."""
        if self.operator == "additive":
            return plan
        loose = reach.undetermined(self.groups, self.parts, plan)
        if not (plan.scored & ~loose).any():
            raise InputError(
                f"The fitting combinations do not determine {self.groups.listed(loose)}, so nothing can be "
                "scored: a part is new, or no chain joins the parts. suggest_combinations says what to add."
            )
        return plan.without(loose) if loose.any() else plan

    @functools.cached_property
    def crowding(self) -> str | None:
        """A warning, if the distinct fitting rows are few for this operator."""
        return None if self.operator == "additive" else warnings.crowding(self._rows, self.plan)

    def linear_code_he(self) -> float:
        """The HE that even an exactly linear code would get here, for want of fitting rows."""
        ids_suffice = self.groups.has_parts and self.holdout == "combinations" and self.crowding is None
        if self.operator == "additive" or ids_suffice:
            return 0.0  # every scored group is known to be determined
        return reach.linear_code_he(self._rows, self.plan)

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

    def learner(self, whole: Any, parts: list[Any] | None = None) -> Learner:
        """The operator to this problem's `whole`, in any coordinates, from its own parts or from others."""
        rows = Rows(parts or self._rows.parts, whole, self.groups.of_row)
        return OPERATORS[self.operator].learner(rows, self.plan, self.seed)

    @functools.cached_property
    def _rows(self) -> Rows:
        parts = list(map(compact, self.parts)) if self.is_ridge else self.parts
        return Rows(parts, self.whole, self.groups.of_row)

    def sound_predictions(self) -> Predictions:
        """`predictions`, or an InputError if their errors would say more of the data than of the code."""
        predictions = self.predictions()
        predicted, mean, scored = predictions
        error, spread = squared_errors(self.whole[scored], predicted[scored], mean[scored])
        if spread > 0 and (reason := warnings.why_unknown(error / spread, self.linear_code_he())):
            raise InputError(reason)
        return predictions

    def predictions(self) -> Predictions:
        """Each scored row's prediction, in the whole's own coordinates."""
        predicted, mean = np.zeros((2, *self.whole.shape))

        def predict(fold: Fold, setting: int) -> None:
            for rows, by_operator, by_mean in learner.predictions(fold, setting):
                predicted[rows], mean[rows] = by_operator, by_mean

        with self.computing():
            learner = self.learner(self.whole)
            learner.each_fold(predict, learner.tune())
        return Predictions(predicted, mean, self.plan.scored[self.groups.of_row])
