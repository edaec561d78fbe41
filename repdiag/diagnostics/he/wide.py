"""Ridge for a language model's widths, where a Cholesky factor costs a twentieth of an eigendecomposition.

A training set gives a system, whose prediction for new rows is design (gram + λ)⁻¹ target. In the primal
form gram holds the products of the parts' columns, and in the dual form those of the training rows.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fit, Fold, FoldPlan, Learner, Tuning
from repdiag.diagnostics.he.linear import Linear, StreamedLinear
from repdiag.diagnostics.he.search import search
from repdiag.diagnostics.linalg import LARGE, matmul, solver
from repdiag.diagnostics.rows import Rows, batches, side_by_side

TALL = 16  # rows for each column, beyond which a pass over the rows costs more than a decomposition
KERNEL_VALUES = 1 << 27  # a gigabyte
MOMENT_VALUES = 1 << 26
_FEW_BLOCKS = 25
_ROWS_IN_CACHE = 32

Map = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class System:
    """design: of row numbers. weights: of a solution, in the codes' own units.

    as_target: of other centred values for the training rows, in the whole's place.
    """

    gram: np.ndarray
    target: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    design: Map
    weights: Map
    as_target: Map

    def less(self, values: np.ndarray) -> "System":
        """The system for the whole minus `values`, which has a row for each training row."""
        mean = values.mean(axis=0)
        return replace(self, target=self.target - self.as_target(values - mean), y_mean=self.y_mean - mean)

    def predictor(self, penalty: float, rows: int) -> Map:
        """From a design to centred predictions, by way of whichever are fewer: `rows` in all, or columns."""
        target, size = ridge.in_precision(self.target, len(self.gram), self.gram.trace(), penalty)
        solve = solver(self.gram, penalty, target.dtype)
        if rows < target.shape[1]:
            return lambda design: size * matmul(solve(design.T.astype(target.dtype)).T, target)
        solution = solve(target)
        return lambda design: size * matmul(design.astype(solution.dtype, copy=False), solution)


@dataclass(frozen=True, eq=False)
class Solution:
    """A fit whose weights are worked out only if they are asked for."""

    system: System
    penalty: float

    @property
    def y_mean(self) -> np.ndarray:
        return self.system.y_mean

    @functools.cached_property
    def linear(self) -> ridge.Ridge:
        system = self.system
        weights = system.weights(ridge.solve_ridge(system.gram, self.penalty, system.target))
        return ridge.Ridge(system.x_mean, system.y_mean, weights)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.linear.predict(x)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.linear.arrays()


class Wide(Learner):
    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int, plan: FoldPlan) -> None:
        super().__init__(rows, penalties, seed)
        self.plan = plan

    def system(self, train: np.ndarray) -> System:
        raise NotImplementedError

    def projected(self, directions: np.ndarray) -> "Wide":
        """The same learner for the whole times `directions`."""
        rows, other = self.rows, copy.copy(self)
        pieces = batches(np.arange(len(rows.group)), len(directions))
        whole = np.vstack([side_by_side([rows.whole], piece) @ directions for piece in pieces])
        other.rows = Rows(rows.parts, whole, rows.group)
        return other

    def tune(self, plan: FoldPlan, refits: bool) -> Tuning:
        return search(self, plan, refits)

    def column_errors(
        self, train: np.ndarray, validation: list[np.ndarray], settings: Sequence[int]
    ) -> np.ndarray:
        """[validation sets, settings + 1, columns] squared errors; the last setting is the training mean."""
        system, sets = self.system(train), [self.rows.index(mask) for mask in validation]
        predictors = [system.predictor(self.penalties[s], sum(map(len, sets))) for s in settings]
        errors = np.zeros((len(sets), len(settings) + 1, len(system.y_mean)))
        for table, index in zip(errors, sets, strict=True):
            for piece in batches(index, len(system.gram)):
                design, y = system.design(piece), self.rows.whole[piece] - system.y_mean
                for row, predict in zip(table, predictors, strict=False):
                    missed = predict(design) - y
                    row += np.einsum("ij,ij->j", missed, missed)
                table[-1] += np.einsum("ij,ij->j", y, y)
        return errors

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return Solution(self.system(train), self.penalties[setting])

    def predictor(self, model: Fit, rows: int) -> Map:
        assert isinstance(model, Solution)
        predict = model.system.predictor(model.penalty, rows)
        return lambda index: predict(model.system.design(index)) + model.y_mean


class Primal(Wide):
    def __init__(self, streamed: StreamedLinear, seed: int, plan: FoldPlan) -> None:
        super().__init__(streamed.rows, streamed.penalties, seed, plan)
        self.streamed = streamed

    def system(self, train: np.ndarray) -> System:
        moments = self.streamed.moments(train)
        scale, gram = ridge.scaled_gram(moments, self.rows.widths)
        x_mean = moments.x_mean

        def design(index: np.ndarray) -> np.ndarray:
            x = side_by_side(self.rows.parts, index)
            x -= x_mean
            x *= scale
            return x

        def as_target(values: np.ndarray) -> np.ndarray:
            return matmul(design(self.rows.index(train)).T, values)

        column, y_mean = scale[:, None], moments.y_mean
        return System(gram, moments.xy * column, x_mean, y_mean, design, lambda w: w * column, as_target)

    def projected(self, directions: np.ndarray) -> Wide:
        rows, sums = super().projected(directions).rows, self.streamed.sums
        # The systems do not use yy.
        sums = {b: m._replace(y_mean=m.y_mean @ directions, xy=m.xy @ directions) for b, m in sums.items()}
        return Primal(StreamedLinear(rows, self.penalties, self.plan.block, sums), self.seed, self.plan)

    def without(self, part: int) -> Learner:
        return _from_moments(self.streamed.without(part), self.seed, self.plan)


class Kernel:
    """The products of one part's rows with each other, about a centre that no wild row can move."""

    def __init__(self, part: np.ndarray) -> None:
        self.x = side_by_side([part], slice(None))
        self.centre = np.median(self.x[:: 1 + len(self.x) // 64], axis=0)
        self.x -= self.centre
        self.products = matmul(self.x, self.x.T)

    def mean_and_scale(self, index: np.ndarray) -> tuple[np.ndarray, float]:
        """Over the rows at `index`: their mean, and what makes their mean squared norm about it 1."""
        mean = np.bincount(index, minlength=len(self.x)) @ self.x / len(index)
        square = self.products.diagonal()[index].mean()
        spread, mean = square - mean @ mean, mean + self.centre
        return mean, spread**-0.5 if spread > max(1e-12 * square, ridge.ROUNDING * mean @ mean) else 0.0


class Dual(Wide):
    def __init__(
        self,
        rows: Rows,
        penalties: np.ndarray,
        seed: int,
        plan: FoldPlan,
        kernels: list[Kernel] | None = None,
    ) -> None:
        super().__init__(rows, penalties, seed, plan)
        self.kernels = kernels or [Kernel(part) for part in rows.parts]

    def system(self, train: np.ndarray) -> System:
        fitted = self.rows.index(train)
        means, scales = zip(*(kernel.mean_and_scale(fitted) for kernel in self.kernels), strict=True)

        def products(index: np.ndarray) -> np.ndarray:
            """Of the rows at `index` with the centred training rows."""
            found = np.zeros((len(index), len(fitted)))
            for start in range(0, len(index), _ROWS_IN_CACHE):
                piece, into = index[start : start + _ROWS_IN_CACHE], found[start : start + _ROWS_IN_CACHE]
                for kernel, scale in zip(self.kernels, scales, strict=True):
                    into += scale**2 * kernel.products[piece].take(fitted, axis=1)
                into -= into.mean(axis=1, keepdims=True)
            return found

        def weights(solution: np.ndarray) -> np.ndarray:
            solution = solution - solution.mean(axis=0)
            pairs = zip(self.kernels, scales, strict=True)
            return np.vstack([scale**2 * matmul(kernel.x[fitted].T, solution) for kernel, scale in pairs])

        def design(index: np.ndarray) -> np.ndarray:
            return gram if np.array_equal(index, fitted) else products(index) - of_mean

        gram, y = products(fitted), side_by_side([self.rows.whole], fitted)
        gram -= (of_mean := gram.mean(axis=0))
        y -= (y_mean := y.mean(axis=0))
        return System(gram, y, np.concatenate(means), y_mean, design, weights, np.asarray)

    def without(self, part: int) -> Learner:
        kernels = self.kernels[:part] + self.kernels[part + 1 :]
        return linear_learner(self.rows.without(part), self.penalties, self.seed, self.plan, kernels)


def linear_learner(
    rows: Rows, penalties: np.ndarray, seed: int, plan: FoldPlan, kernels: list[Kernel] | None = None
) -> Learner:
    """The form of ridge that suits the sizes. All fit the same operator."""
    count, width, blocks = len(rows.group), sum(rows.widths), len(np.unique(plan.block))
    fitted, tuned = _fewest_rows(rows, plan)
    moments = blocks * width * rows.columns
    affordable = len(rows.widths) * count**2 <= KERNEL_VALUES or count <= 2 * width
    if min(width, tuned) > LARGE and affordable and (width > tuned or moments > MOMENT_VALUES):
        return Dual(rows, penalties, seed, plan, kernels)
    if width > fitted or (blocks > _FEW_BLOCKS and moments > MOMENT_VALUES and tuned <= LARGE):
        return Linear(rows, penalties, seed)
    # Without each block's moments, every training set is read from the rows.
    kept = blocks <= _FEW_BLOCKS or moments <= 2 * KERNEL_VALUES
    return _from_moments(StreamedLinear(rows, penalties, plan.block, None if kept else {}), seed, plan)


def is_wide(rows: Rows, plan: FoldPlan) -> bool:
    width = sum(rows.widths)
    return width > LARGE and _fewest_rows(rows, plan)[1] > LARGE and len(rows.group) <= TALL * width


def _from_moments(streamed: StreamedLinear, seed: int, plan: FoldPlan) -> Learner:
    return Primal(streamed, seed, plan) if is_wide(streamed.rows, plan) else streamed


def _fewest_rows(rows: Rows, plan: FoldPlan) -> tuple[int, int]:
    """In a fit's training set, and in an inner split's."""
    sizes, inner = np.bincount(rows.group), [split for fold in plan.folds for split in fold.inner]
    fitted, tuned = (min(int(sizes @ split.train) for split in splits) for splits in (plan.fits, inner))
    return fitted, tuned
