"""What the operators have in common."""

from types import ModuleType
from typing import Any, Protocol

import numpy as np

Array = Any  # NumPy's or torch's. An operator predicts with either, if its own arrays are of that kind.


class Fit(Protocol):
    """A fitted operator, in the codes' own units."""

    @property
    def y_mean(self) -> Array:
        """[d] the mean of the wholes that it was fitted on."""

    def predict(self, x: Array) -> Array:
        """[n, d] wholes for the parts side by side, [n, p]."""

    def arrays(self) -> dict[str, Array]:
        """All that it predicts with, under the names that saved operators use."""


def library_of(array: Array) -> ModuleType:
    """NumPy or torch."""
    if isinstance(array, np.ndarray):
        return np
    import torch

    return torch
