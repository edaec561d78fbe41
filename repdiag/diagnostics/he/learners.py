"""The learner of each operator. The linear one's are in `solvers/`."""

import math

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan
from repdiag.diagnostics.he.learner import Learner, Predictor, Tuning
from repdiag.diagnostics.he.operators.additive import Additive
from repdiag.diagnostics.he.operators.bilinear import Bilinear, Products
from repdiag.diagnostics.he.operators.fit import Fit
from repdiag.diagnostics.he.operators.mlp import MLP, Correction
from repdiag.diagnostics.he.solvers import choose_solver
from repdiag.diagnostics.he.solvers.in_memory import InMemory
from repdiag.diagnostics.he.solvers.wide import Solution, Wide, is_wide
from repdiag.diagnostics.rows import Rows, side_by_side

MOST_PRODUCTS = 256
FEW_COMPONENTS = 4
VALIDATION_SHARE = 0.2  # of the groups, on which the MLP stops early


def make_learner(operator: str, rows: Rows, plan: FoldPlan, seed: int) -> Learner:
    """The learner of the operator with this name, with penalties in proportion to the rows to fit on."""
    fitting = np.any([fit.train for fit in plan.fits], axis=0)
    penalties = ridge.PENALTIES * int(np.bincount(rows.group)[fitting].sum())
    if operator == "linear":
        return choose_solver(rows, penalties, seed, plan)
    learners = {"additive": AdditiveLearner, "bilinear": BilinearLearner, "mlp": MLPLearner}
    return learners[operator](rows, penalties, seed)


class AdditiveLearner(Learner):
    """It has no setting to choose."""

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        if set(rows.widths) != {rows.whole.shape[1]}:
            raise InputError(
                f'operator="additive" needs parts as wide as the whole, but parts have {rows.widths} columns '
                f'and whole has {rows.whole.shape[1]}. Use operator="linear".'
            )
        super().__init__(rows, penalties, seed)

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        model = Additive.fit(*self.rows.read(train), self.rows.widths)
        return np.array([self.total_error(model, mask) for mask in validation])

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return Additive.fit(*self.rows.read(train), self.rows.widths)


class BilinearLearner(Learner):
    """A setting is a number of principal components and a penalty.

    No components is one of the choices. On a small grid the products can memorise every training
    combination, and would otherwise make an exactly additive code look as if it did not compose.
    """

    @property
    def component_counts(self) -> list[int]:
        pairs = math.comb(len(self.rows.widths), 2)
        if not pairs:
            return [0]
        affordable = max(1, math.isqrt(MOST_PRODUCTS // pairs))
        most = min(affordable, max(self.rows.widths))
        return sorted({0, min(FEW_COMPONENTS, most), most})

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        x, y = self.rows.read(train)
        sets = [self.rows.read(mask) for mask in validation]
        by_count = []
        for components in self.component_counts:
            products = Products.fit(x, self.rows.widths, components)
            expanded = [(products(new_x), new_y) for new_x, new_y in sets]
            by_count.append(ridge.row_errors((products(x), y), expanded, products.widths, self.penalties))
        of_mean = by_count[0][:, -1:]
        return np.hstack([*(errors[:, :-1] for errors in by_count), of_mean])

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        count, penalty = divmod(setting, len(self.penalties))
        x, y = self.rows.read(train)
        return Bilinear.fit(x, y, self.rows.widths, self.component_counts[count], self.penalties[penalty])


class MLPLearner(InMemory):
    """It takes the linear operator's penalty. The fits of one fold share a network.

    That is trained on the groups that none of them scores. Each fit then solves its own linear map for what
    the network does not explain. For wide codes, it does so with the solver that chose the penalty.
    """

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        super().__init__(rows, penalties, seed)
        self._corrections: dict[Fold, Correction] = {}
        self._wide: Wide | None = None

    def tune(self, plan: FoldPlan, refits: bool) -> Tuning:
        if not is_wide(self.rows, plan):
            return super().tune(plan, refits)
        solver = choose_solver(self.rows, self.penalties, self.seed, plan)
        self._wide = solver if isinstance(solver, Wide) else None
        return solver.tune(plan, refits)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        if fold not in self._corrections:
            self._corrections[fold] = self._train_network(setting, fold)
        correction, penalty = self._corrections[fold], self.penalties[setting]
        if self._wide is None:
            return MLP.fit(*self.rows.read(train), self.rows.widths, correction, penalty)
        system = unexplained = self._wide.system(train)
        if not correction.is_zero:
            unexplained = system.minus(correction(side_by_side(self.rows.parts, self.rows.index(train))))
        return MLP(correction, Solution(unexplained, penalty), system.y_mean)

    def predictor(self, model: Fit, rows: int) -> Predictor:
        if self._wide is None:
            return super().predictor(model, rows)
        assert isinstance(model, MLP)
        linear = self._wide.predictor(model.linear, rows)
        if model.correction.is_zero:
            return linear
        return lambda index: linear(index) + model.correction(side_by_side(self.rows.parts, index))

    def _train_network(self, setting: int, fold: Fold) -> Correction:
        available = np.all([fit.train for fit in fold.fits], axis=0)
        validation = np.zeros_like(available)
        for split in fold.inner[: max(1, len(fold.inner) // 2)]:
            if validation.sum() < VALIDATION_SHARE * available.sum() - 1 or not validation.any():
                validation |= split.scored
        train = available & ~validation

        solver = self._wide or InMemory(self.rows, self.penalties, self.seed)
        train_rows, validation_rows = self.rows.index(train), self.rows.index(validation)
        predict = solver.predictor(solver.fit(train, setting, fold), len(train_rows) + len(validation_rows))

        def parts_and_residuals(index: np.ndarray) -> ridge.Pair:
            return side_by_side(self.rows.parts, index), self.rows.whole[index] - predict(index)

        pairs = parts_and_residuals(train_rows), parts_and_residuals(validation_rows)
        return Correction.train(*pairs, self.rows.widths, self.seed)
