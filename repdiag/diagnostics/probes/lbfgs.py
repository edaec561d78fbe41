"""L-BFGS with a preconditioner, for a convex loss. SciPy's takes none, and is slow on small problems."""

from collections import deque
from collections.abc import Callable

import numpy as np

_MEMORY = 5
_MOST_STEPS = 2000
_SHORTEST = 1e-6  # of a step; no shorter one lowers the loss by more than its rounding


def minimize(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    precondition: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """From `point`, until a further step promises to lower the loss by less than `tolerance`.

    objective: gives the loss and its gradient. precondition: multiplies by a guess at the inverse Hessian.
    """
    loss, gradient = objective(point)
    scale = max(1.0, float(np.vdot(gradient, precondition(gradient)))) ** -0.5  # a short first step
    pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        way, shares = -gradient, []
        for step, change, product in reversed(pairs):
            shares.append(np.vdot(step, way) / product)
            way -= shares[-1] * change
        way = scale * precondition(way)
        for step, change, product in pairs:
            way += (shares.pop() - np.vdot(change, way) / product) * step
        slope, length = float(np.vdot(gradient, way)), 1.0
        if -slope / 2 <= tolerance:
            break
        while (found := objective(point + length * way))[0] > loss + 1e-4 * length * slope:
            # The minimum of a parabola through both ends, within bounds
            length *= max(0.1, min(0.5, -slope * length / (2 * (found[0] - loss - slope * length))))
            if length < _SHORTEST:
                return point
        step, change = length * way, found[1] - gradient
        if (product := float(np.vdot(step, change))) > 0:
            pairs.append((step, change, product))
            scale = product / float(np.vdot(change, precondition(change)))
        point, (loss, gradient) = point + step, found
    return point
