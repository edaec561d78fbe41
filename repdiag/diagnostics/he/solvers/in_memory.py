"""Ridge on rows that are held in memory: from the rows themselves, or from their products."""

import numpy as np

from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan, TrainTest
from repdiag.diagnostics.he.learner import Fit, Learner, Tuning
from repdiag.diagnostics.he.ridge import Path, System, part_scale, system_of_rows
from repdiag.diagnostics.he.solvers.search import search
from repdiag.diagnostics.linalg import LARGE, matmul
from repdiag.diagnostics.rows import Rows, middle, side_by_side

_ROWS_IN_CACHE = 32


class Ridge(Learner):
    """The linear operator's learner, and the base of its other solvers. A setting is a penalty."""

    def system(self, train: np.ndarray) -> System:
        """The equations of the groups in `train`."""
        fitted = self.rows.index(train)
        return system_of_rows(self.rows.x, fitted, self.rows.whole[fitted], self.rows.widths)

    def searches(self) -> bool:
        """Whether a search over Cholesky factors is quicker than an eigendecomposition."""
        return is_large(self.rows, self.plan)

    def tune(self, refits: bool = False) -> Tuning:
        return search(self, self.system, refits) if self.searches() else super().tune(refits)

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        path = Path(self.system(train), self.penalties)
        return np.array([path.errors_of_rows(self.rows, mask) for mask in validation])

    def fit(self, split: TrainTest, setting: int, fold: Fold) -> Fit:
        return self.system(split.train).fit(self.penalties[setting], len(self.rows.index(split.scored)))


def is_large(rows: Rows, plan: FoldPlan) -> bool:
    """Whether the width and every fit's rows are large."""
    return sum(rows.widths) > LARGE and fewest_rows(rows, plan.inner) > LARGE


def fewest_rows(rows: Rows, splits: list[TrainTest]) -> int:
    """The fewest training rows that any of the splits has."""
    sizes = np.bincount(rows.group)
    return int(min(sizes @ split.train for split in splits))


class Kernel:
    """The products of one part's rows with each other, about the middle of those at `fitting`."""

    def __init__(self, part: np.ndarray, fitting: np.ndarray) -> None:
        self.centre = middle([part], fitting)
        self.x = side_by_side([part], slice(None))
        self.x -= self.centre
        self.products = matmul(self.x, self.x.T)

    def mean_and_scale(self, index: np.ndarray) -> tuple[np.ndarray, float]:
        """Over the rows at `index`: their mean, and what makes their mean squared norm about it 1."""
        offset = np.bincount(index, minlength=len(self.x)) @ self.x / len(index)
        mean, mean_square = offset + self.centre, self.products.diagonal()[index].mean()
        return mean, part_scale(mean_square - offset @ offset, mean, mean_square)


class Dual(Ridge):
    """Sets up each system from one kernel for each part, since each training set scales the parts anew.

    Args:
        kernels: The parts', or None to compute them.
    """

    def __init__(self, rows: Rows, plan: FoldPlan, seed: int, kernels: list[Kernel] | None = None) -> None:
        super().__init__(rows, plan, seed)
        self.kernels = kernels or [Kernel(part, rows.index(plan.fitting)) for part in rows.parts]

    def system(self, train: np.ndarray) -> System:
        fitted = self.rows.index(train)
        means, scales = zip(*(kernel.mean_and_scale(fitted) for kernel in self.kernels), strict=True)
        scaled_kernels = list(zip(self.kernels, scales, strict=True))

        def products(index: np.ndarray) -> np.ndarray:
            """Of the rows at `index` with the centred training rows."""
            result = np.zeros((len(index), len(fitted)))
            for start in range(0, len(index), _ROWS_IN_CACHE):
                piece = slice(start, start + _ROWS_IN_CACHE)
                for kernel, scale in scaled_kernels:
                    result[piece] += scale**2 * kernel.products[index[piece]].take(fitted, axis=1)
                result[piece] -= result[piece].mean(axis=1, keepdims=True)
            return result

        gram = products(fitted)
        products_of_mean = gram.mean(axis=0)
        gram -= products_of_mean
        y = side_by_side([self.rows.whole], fitted)
        y_mean = y.mean(axis=0)
        y -= y_mean

        def design(index: np.ndarray) -> np.ndarray:
            return gram if np.array_equal(index, fitted) else products(index) - products_of_mean

        def weights(solution: np.ndarray) -> np.ndarray:
            centred = solution - solution.mean(axis=0)
            by_part = [scale**2 * matmul(kernel.x[fitted].T, centred) for kernel, scale in scaled_kernels]
            return np.vstack(by_part)

        return System(gram, y, np.concatenate(means), y_mean, design, weights, as_target=np.asarray)

    def without(self, part: int) -> Ridge:
        """The solver is chosen again, as fewer columns may suit another."""
        from repdiag.diagnostics.he.solvers import choose_solver

        kernels = self.kernels[:part] + self.kernels[part + 1 :]
        return choose_solver(self.rows.without(part), self.plan, self.seed, kernels)
