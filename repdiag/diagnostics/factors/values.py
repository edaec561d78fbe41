"""Find the value that a user names. A float may be named as it prints: 0.3 for 0.30000000000000004."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

_PRINTED = 5e-7  # pandas prints six decimals
_FLOAT32 = float(np.finfo(np.float32).eps)
_CLEARLY_NEARER = 100


def value_positions(known: Sequence[Any], named: Sequence[Any]) -> np.ndarray:
    """Each named value's position among the distinct `known` values, or -1 where it names none.

    A number that equals no known value names the float that it is a rounding of, if there is clearly one.

    Example:
        >>> from repdiag.diagnostics.factors.values import value_positions
        >>> value_positions([0.1, 0.1 + 0.2, 1 / 3], [0.3, 0.333333, 0.33]).tolist()
        [1, 2, -1]
    """
    position = {value: number for number, value in enumerate(known)}
    if any(isinstance(value, float) for value in known):
        floats = np.array([value if isinstance(value, float) else np.inf for value in known])
        for value in set(named) - position.keys():
            if isinstance(value, numbers.Real) and math.isfinite(value):
                position[value] = _rounded_from(floats, float(value))
    return np.array([position.get(value, -1) for value in named], dtype=np.intp)


def near_twins(values: Sequence[Any]) -> list[tuple[float, float]]:
    """The neighbours among sorted values that seem to be one number, rounded in two ways."""
    if len(values) < 2 or not all(isinstance(value, float) for value in values):
        return []
    floats = np.array(values)
    finite = floats[np.isfinite(floats)]
    gaps = np.diff(finite)
    twins = gaps <= _FLOAT32 * np.abs(finite[1:])
    twins &= finite[1:] % 1 + finite[:-1] % 1 > 0  # whole numbers are ids, however large
    return [(float(finite[k]), float(finite[k + 1])) for k in np.flatnonzero(twins)]


def _rounded_from(floats: np.ndarray, value: float) -> int:
    distances = np.abs(floats - value)
    nearest = int(distances.argmin())
    next_distance = np.delete(distances, nearest).min(initial=np.inf)
    is_rounding = distances[nearest] <= _PRINTED + _FLOAT32 * abs(value)
    return nearest if is_rounding and _CLEARLY_NEARER * distances[nearest] < next_distance else -1
