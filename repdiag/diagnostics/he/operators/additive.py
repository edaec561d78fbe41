"""The additive operator: a sum of the parts, each times a scalar, plus a bias."""

from collections.abc import Sequence

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.he.cross_validation import Fold, TrainTest
from repdiag.diagnostics.he.learner import Array, Arrays, Fit, Learner, squared_errors
from repdiag.diagnostics.he.ridge import standardize


def predict(x: Array, arrays: Arrays, widths: Sequence[int]) -> Array:
    parts = (x - arrays["x_mean"]).reshape(len(x), len(widths), -1)
    return arrays["scalars"] @ parts + arrays["y_mean"]


class Additive(Learner):
    """It has no setting to choose."""

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        fit = self._fit(train)
        sets = map(self.rows.index, validation)
        return np.array(
            [squared_errors(self.rows.whole[index], fit.predict(index), fit.y_mean) for index in sets]
        )

    def fit(self, split: TrainTest, setting: int, fold: Fold) -> Fit:
        return self._fit(split.train)

    def _fit(self, train: np.ndarray) -> Fit:
        """Least squares, in which each entry of each whole is one observation."""
        rows, widths, width = self.rows, self.rows.widths, self.rows.whole.shape[1]
        if set(widths) != {width}:
            raise InputError(
                f'operator="additive" needs parts as wide as the whole, but parts have {widths} columns '
                f'and whole has {width}. Use operator="linear".'
            )
        fitted = rows.index(train)
        scaled, x_mean, scale = standardize(rows.x(fitted), widths)
        y = rows.whole[fitted]
        y_mean = y.mean(axis=0, dtype=np.float64)
        design = scaled.reshape(len(y), len(widths), width).transpose(1, 0, 2).reshape(len(widths), -1)
        scalars = np.linalg.lstsq(design @ design.T, design @ (y - y_mean).ravel(), rcond=1e-12)[0]
        arrays = {"x_mean": x_mean, "y_mean": y_mean, "scalars": scalars * scale[::width]}
        return Fit(y_mean, lambda index: predict(rows.x(index), arrays, widths), lambda: arrays)
