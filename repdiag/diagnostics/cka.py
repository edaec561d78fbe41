"""Debiased linear centred kernel alignment: do two sets of codes arrange the same inputs alike?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_matrix, require_same_order, same_rows
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.groups import read_groups

_FEWEST = 4  # the unbiased estimator divides by n − 3
_NOISY_BELOW = 20


@dataclass(frozen=True, repr=False, eq=False)
class CKA(Result):
    """How alike two sets of codes arrange the same inputs.

    Attributes:
        value: 1 for codes that are equal up to rotation, shift and scale. Around 0 for unrelated ones.
        items: The number of rows, or of groups, that were compared.
        warnings: Reasons to doubt the value.

    Example:
        >>> import numpy as np, repdiag
        >>> codes = np.random.default_rng(0).normal(size=(500, 4))
        >>> repdiag.cka(codes, 3 * codes)
        CKA(value=1, items=500)
    """

    value: float
    items: int
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the value and the number of items compared."""
        return pd.DataFrame([{"value": self.value, "items": self.items}])

    def _draw(self, ax: Axes) -> None:
        bars(ax, ["CKA"], [self.value], xlabel="debiased linear CKA")
        ax.set_xlim(min(0.0, self.value), 1)


def cka(x: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> CKA:
    """Linear centred kernel alignment (CKA), from the unbiased estimator of HSIC.

    Args:
        x: [n, d_x] codes. Further axes are flattened.
        y: [n, d_y] codes of the same inputs, in the same order.
        groups: [n] or [n, k] ids of rows that repeat one input. Each group then counts once, by its mean.

    Returns:
        A `CKA`.

    Example:
        >>> import numpy as np, repdiag
        >>> codes = np.random.default_rng(0).normal(size=(500, 4))
        >>> abs(repdiag.cka(codes[:, :2], codes[:, 2:]).value) < 0.02
        True
    """
    sides = {"x": as_matrix(x, "x"), "y": as_matrix(y, "y")}
    require_same_order(x=x, y=y, groups=groups)
    grouping = read_groups("rows" if groups is None else groups, same_rows(sides), None, "x")
    grouping = grouping.joining_copies(list(sides.values()))
    for name, side in sides.items():
        if groups is None and (side != side[0]).any() and grouping.originals([side]) is not None:
            raise InputError(
                f"Many rows of {name} are exact copies. If they repeat an input, unrelated codes would look "
                'alike: pass groups with an id for each input. If the inputs differ, pass groups="rows".'
            )
    if len(grouping) < len(sides["x"]):
        sides = {name: grouping.means(side) for name, side in sides.items()}
    items, unit = len(sides["x"]), "distinct rows" if groups is None else "groups"
    if items < _FEWEST:
        raise InputError(f"x and y have {items} {unit}, but debiased CKA needs at least {_FEWEST}.")
    notes = []
    if items < _NOISY_BELOW:
        notes.append(f"With only {items} {unit}, CKA is noisy: unrelated codes can land far from 0.")
    (a, own_a), (b, own_b) = (_prepare(side, name, unit) for name, side in sides.items())
    return CKA(float(np.clip(_hsic(a, b) / np.sqrt(own_a * own_b), -1, 1)), items, warn(notes))


def _prepare(x: np.ndarray, name: str, unit: str) -> tuple[np.ndarray, float]:
    """x centred and at unit norm, which keeps HSIC's terms from cancelling, and its HSIC with itself."""
    if (x == x[0]).all():
        raise InputError(f"{name} is the same in all {len(x)} {unit}, so its CKA is undefined.")
    centred = x - x.mean(axis=0, dtype=np.float64)
    centred /= np.linalg.norm(centred)
    own = _hsic(centred, centred)
    if own < 1e-12:
        raise InputError(
            f"{name} has no pattern of similarity among its {len(x)} {unit}: they are all equally far apart, "
            "or all but one are equal. Debiased CKA is undefined there."
        )
    return centred, own


def _hsic(x: np.ndarray, y: np.ndarray) -> float:
    """n(n − 3) times the unbiased HSIC of centred x and y, without an n × n matrix where rows are many."""
    n = len(x)
    cross = np.vdot(x @ x.T, y @ y.T) if n * n < x.shape[1] * y.shape[1] else ((x.T @ y) ** 2).sum()
    norms_x, norms_y = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
    return float(cross - n / (n - 2) * norms_x @ norms_y + norms_x.sum() * norms_y.sum() / (n - 1) / (n - 2))
