"""The linear classifier of a probe. Codes with over 512 rows and columns are *large*."""

import numpy as np

from repdiag.diagnostics.linalg import LARGE, matmul
from repdiag.diagnostics.probes.kernel import OnRows, products_for
from repdiag.diagnostics.probes.models import fit_classifier
from repdiag.diagnostics.probes.principal_axes import OnAxes, along, axes_of
from repdiag.diagnostics.probes.scaling import SharedScales, scaler
from repdiag.diagnostics.probes.softmax import Form, descend

# Tolerances are shares of the loss that a step may still promise.
_TOLERANCE = 1e-7
_DEAR_TOLERANCE = 2e-4
_ROUGHEST = 0.2
_MANY_LOGITS = 1 << 20
_CLEAR = 10  # the logits are off by about twice the promise's root
_TIE = 0.004  # logits: about how exact `fit_classifier` is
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
        control is left rough: its answers are right only by chance, settled or not. The more classes there
        are, the less an unsettled answer can change its score.
        """
        present, index = np.unique(y[train], return_inverse=True)
        if len(present) == 1:
            return present.repeat(np.count_nonzero(~train))
        form = self._form(train, len(present))
        is_dear = self.is_large or len(present) * len(index) > _MANY_LOGITS
        tolerance = _DEAR_TOLERANCE if is_dear else _TOLERANCE
        if is_dear and is_control:
            tolerance = min(tolerance * len(present) ** 2, _ROUGHEST)
        lead = 0.0  # the least of any answer, in logits
        for weights, promise in descend(form, index):
            if promise <= _ROUGHEST:
                second, first = np.sort(form.scored_logits(weights), axis=0)[-2:]
                lead = (first - second).min()
                if promise <= tolerance or lead > _CLEAR * promise**0.5:
                    break
        if lead < _TIE and not is_dear:  # ties fall differently with each solver, so one breaks them all
            model = fit_classifier(self._x[train], index, len(present), "linear", seed=0)
            return present[model(self._x[~train]).argmax(axis=1)]
        return present[form.scored_logits(weights).argmax(axis=0)]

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
