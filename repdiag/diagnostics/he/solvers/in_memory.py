"""Ridge on rows that are held in memory."""

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fold
from repdiag.diagnostics.he.learner import Learner
from repdiag.diagnostics.he.operators.fit import Fit
from repdiag.diagnostics.he.operators.linear import Linear


class InMemory(Learner):
    """Reads each training set's rows, and tries every penalty from one eigendecomposition."""

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        sets = [self.rows.read(mask) for mask in validation]
        return ridge.row_errors(self.rows.read(train), sets, self.rows.widths, self.penalties)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        x, y = self.rows.read(train)
        return Linear.fit(x, y, self.rows.widths, self.penalties[setting])
