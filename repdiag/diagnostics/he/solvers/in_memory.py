"""Ridge on rows that are held in memory, and the base of the other solvers."""

import numpy as np

from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan, TrainTest
from repdiag.diagnostics.he.learner import Fit, Learner, Tuning
from repdiag.diagnostics.he.ridge import Path, System, system_of_rows
from repdiag.diagnostics.he.solvers.search import search
from repdiag.diagnostics.linalg import LARGE
from repdiag.diagnostics.rows import Rows


class Ridge(Learner):
    """The linear operator's learner. A setting is a penalty."""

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
