"""What the primal and dual solvers share.

They are for a language model's widths, where a Cholesky factor costs a twentieth of an eigendecomposition.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan
from repdiag.diagnostics.he.learner import Learner, Predictor, Tuning
from repdiag.diagnostics.he.operators.fit import Fit
from repdiag.diagnostics.he.operators.linear import Linear
from repdiag.diagnostics.he.solvers.search import search
from repdiag.diagnostics.linalg import LARGE, matmul, solver
from repdiag.diagnostics.rows import Rows, batches, side_by_side

TALL = 16  # rows for each column, beyond which a pass over the rows costs more than a decomposition

Map = Callable[[np.ndarray], np.ndarray]


def is_wide(rows: Rows, plan: FoldPlan) -> bool:
    """Whether a search over Cholesky factors is quicker than one eigendecomposition."""
    width = sum(rows.widths)
    _, in_inner_fit = fewest_rows(rows, plan)
    return min(width, in_inner_fit) > LARGE and len(rows.group) <= TALL * width


def fewest_rows(rows: Rows, plan: FoldPlan) -> tuple[int, int]:
    """The fewest training rows that any fit has, and that any inner split has."""
    sizes = np.bincount(rows.group)
    in_fit = min(sizes @ fit.train for fit in plan.fits)
    in_inner_fit = min(sizes @ split.train for fold in plan.folds for split in fold.inner)
    return int(in_fit), int(in_inner_fit)


@dataclass(frozen=True, eq=False)
class System:
    """One training set's equations. The prediction for new rows is design (gram + λ)⁻¹ target + y_mean.

    Attributes:
        gram: The products of the parts' columns (primal), or of the training rows (dual).
        design: From row numbers to their design matrix.
        weights: From a solution to the operator's weights, in the codes' own units.
        as_target: From centred values for the training rows to their target, in the whole's place.
    """

    gram: np.ndarray
    target: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    design: Map
    weights: Map
    as_target: Map

    def minus(self, values: np.ndarray) -> "System":
        """The system for the whole minus `values`, which has a row for each training row."""
        mean = values.mean(axis=0)
        return replace(self, target=self.target - self.as_target(values - mean), y_mean=self.y_mean - mean)

    def predictor(self, penalty: float, rows: int) -> Map:
        """From a design to centred predictions. It solves for whichever are fewer: `rows`, or columns."""
        target, size = ridge.in_precision(self.target, len(self.gram), self.gram.trace(), penalty)
        solve = solver(self.gram, penalty, target.dtype)
        if rows < target.shape[1]:
            return lambda design: size * matmul(solve(design.T.astype(target.dtype)).T, target)
        solution = solve(target)
        return lambda design: size * matmul(design.astype(solution.dtype, copy=False), solution)


@dataclass(frozen=True, eq=False)
class Solution:
    """A linear operator whose weights are worked out only if they are asked for."""

    system: System
    penalty: float

    @property
    def y_mean(self) -> np.ndarray:
        return self.system.y_mean

    @functools.cached_property
    def linear(self) -> Linear:
        system = self.system
        solution = ridge.solve_ridge(system.gram, self.penalty, system.target)
        return Linear(system.x_mean, system.y_mean, system.weights(solution))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.linear.predict(x)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.linear.arrays()


class Wide(Learner):
    """A solver that sets up a System for each training set, and searches for the penalty."""

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int, plan: FoldPlan) -> None:
        super().__init__(rows, penalties, seed)
        self.plan = plan

    def system(self, train: np.ndarray) -> System:
        raise NotImplementedError

    def projected(self, directions: np.ndarray) -> "Wide":
        """The same learner for the whole times `directions`."""
        rows = self.rows
        pieces = batches(np.arange(len(rows.group)), len(directions))
        whole = np.vstack([side_by_side([rows.whole], piece) @ directions for piece in pieces])
        other = copy.copy(self)
        other.rows = Rows(rows.parts, whole, rows.group)
        return other

    def tune(self, plan: FoldPlan, refits: bool) -> Tuning:
        return search(self, plan, refits)

    def column_errors(
        self, train: np.ndarray, validation: list[np.ndarray], settings: Sequence[int]
    ) -> np.ndarray:
        """[validation sets, settings + 1, columns] squared errors. The last setting is the training mean."""
        system = self.system(train)
        sets = [self.rows.index(mask) for mask in validation]
        predictors = [system.predictor(self.penalties[setting], sum(map(len, sets))) for setting in settings]
        errors = np.zeros((len(sets), len(settings) + 1, len(system.y_mean)))
        for table, index in zip(errors, sets, strict=True):
            for piece in batches(index, len(system.gram)):
                design, y = system.design(piece), self.rows.whole[piece] - system.y_mean
                for number, predict in enumerate(predictors):
                    residuals = predict(design) - y
                    table[number] += np.einsum("ij,ij->j", residuals, residuals)
                table[-1] += np.einsum("ij,ij->j", y, y)
        return errors

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return Solution(self.system(train), self.penalties[setting])

    def predictor(self, model: Fit, rows: int) -> Predictor:
        assert isinstance(model, Solution)
        predict = model.system.predictor(model.penalty, rows)
        return lambda index: predict(model.system.design(index)) + model.y_mean
