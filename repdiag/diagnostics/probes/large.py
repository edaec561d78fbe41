"""The linear classifier for codes with over 512 rows and columns, whose fits share most of their work."""

import numpy as np

from repdiag.diagnostics.linalg import LARGE
from repdiag.diagnostics.probes.kernel import KernelClassifier
from repdiag.diagnostics.probes.principal_axes import PrincipalAxesClassifier

# Shares of the loss. The rougher one leaves up to a tenth of the answers unsettled. It serves the control,
# whose answers are right only by chance, settled or not.
TOLERANCE = 2e-4
ROUGH_TOLERANCE = 1e-2
_MOST_KERNEL_ROWS = 8192


def is_large(x: np.ndarray) -> bool:
    return min(x.shape) > LARGE


class LargeClassifier:
    """Classifies the rows of one matrix of codes, for any labels and folds. It is set up on first use."""

    def __init__(self) -> None:
        self._form: KernelClassifier | PrincipalAxesClassifier | None = None

    def prepare(self, x: np.ndarray) -> None:
        """Set up for the codes x [n, d], unless that has been done. They must be the same each time."""
        if self._form is None:
            rows, columns = x.shape
            few_rows = rows <= max(columns, min(1.5 * columns, _MOST_KERNEL_ROWS))
            self._form = KernelClassifier(x) if few_rows else PrincipalAxesClassifier(x)

    def classify(self, y: np.ndarray, train: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
        """The classes of the rows outside the mask `train`, by a fit to the classes y [n] of those inside."""
        assert self._form is not None
        present, index = np.unique(y[train], return_inverse=True)
        if len(present) == 1:
            return present.repeat(np.count_nonzero(~train))
        return present[self._form.scores(index, len(present), train, tolerance).argmax(axis=0)]
