"""The linear classifier of a probe. Codes with over 512 rows and columns are *large*."""

import numpy as np

from repdiag.diagnostics.linalg import LARGE, matmul
from repdiag.diagnostics.probes.kernel import OnRows, products_for
from repdiag.diagnostics.probes.principal_axes import OnAxes, along, axes_of
from repdiag.diagnostics.probes.scaling import SharedScales, scaler
from repdiag.diagnostics.probes.softmax import TOLERANCE, Form, descend

# Tolerances are shares of the loss that a step may still promise.
_DEAR_TOLERANCE = 1e-5
_ROUGHEST = 0.2
_FEWEST_STEPS = 2  # where there is little to learn, even zero weights promise little
_MANY_LOGITS = 1 << 20
_CLEAR = 10  # the logits are off by about twice the promise's root
_TIE = 2e-4  # logits that are no further apart tie, and the first class wins
_MOST_KERNEL_ROWS = 8192
_FEW_ROWS = 2048  # with no more, finding the axes takes about as long as the fit


class LinearClassifier:
    """Classifies the rows of the codes x [n, d], for any labels and folds."""

    def __init__(self, x: np.ndarray) -> None:
        self._x = x
        rows, columns = x.shape
        self.is_large = min(rows, columns) > LARGE
        self.has_kernel = self.is_large and rows <= max(columns, min(1.5 * columns, _MOST_KERNEL_ROWS))
        self._axes = None  # any full set gives the same answers, so one can serve every fold
        if self.is_large:
            self._scales = SharedScales(x)
            z = self._scales.z
            self._shared = matmul(z, z.T) if self.has_kernel else along(axes_of(z), z)
        elif columns <= rows <= _FEW_ROWS:
            self._axes = axes_of(scaler(x)(x))

    def classify(self, y: np.ndarray, train: np.ndarray, is_control: bool = False) -> np.ndarray:
        """The classes of the rows outside the mask `train`, by a fit to the classes y [n] of those inside.

        The fit stops once every answer's lead is clear of what is left to gain. Where steps are dear, a
        control is left rough: its answers are right only by chance, settled or not.
        """
        present, index = np.unique(y[train], return_inverse=True)
        if len(present) == 1:
            return present.repeat(np.count_nonzero(~train))
        form = self._form(train, len(present))
        tolerance = TOLERANCE
        if self.is_large or len(present) * len(index) > _MANY_LOGITS:
            tolerance = _control_tolerance(np.bincount(index)) if is_control else _DEAR_TOLERANCE
        for step, (weights, promise) in enumerate(descend(form, index)):
            if promise <= (TOLERANCE if step < _FEWEST_STEPS else tolerance):
                break
            if promise <= _ROUGHEST and _least_lead(form.scored_logits(weights)) > _CLEAR * promise**0.5:
                break
        logits = form.scored_logits(weights)
        return present[np.argmax(logits >= logits.max(axis=0) - _TIE, axis=0)]

    def _form(self, train: np.ndarray, classes: int) -> Form:
        if self.has_kernel:
            return OnRows(products_for(self._scales, self._shared, train), train, classes)
        if not self.is_large:
            z = scaler(self._x[train])(self._x)
        elif (unlike := self._scales.unlike_in(train)).any():
            z = np.hstack([self._scales.z[:, ~unlike], self._scales.rescaled(unlike, train)])
        else:
            return OnAxes(self._shared, train, classes)
        return OnAxes(along(axes_of(z[train]) if self._axes is None else self._axes, z), train, classes)


def _control_tolerance(counts: np.ndarray) -> float:
    """The more classes there are, the less an unsettled answer can change a control's score.

    But a very rough fit names the commonest class too often, which is harmless only if all are as common.
    """
    is_balanced = np.ptp(counts) <= 0.005 * counts.sum()
    return min(2e-4 * len(counts) ** 2, _ROUGHEST if is_balanced else 0.01)


def _least_lead(logits: np.ndarray) -> float:
    """The smallest margin by which any row's best class beats its second. logits: [classes, rows]."""
    second, first = np.sort(logits, axis=0)[-2:]
    return (first - second).min()
