"""The result of `homomorphism_error`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class HomomorphismError(Result):
    """HE, and what is needed to read it. This is a result, not an exception.

    value: 0 if unseen combinations are predicted exactly, 1 if no better than by the mean.
    ci: the 95% interval; None with `interval=False`, or under eight scored groups (or held-out ids a slot).
    without: HE with each part dropped in turn; empty with one part or `controls=False`.
    random_parts: HE with a random code for each part id; None without part ids or with `controls=False`.
    effective_rank: of the whole, before any whitening.
    unsupported: the groups with a part that their fitting rows lack. Only transfer HE scores them.
    by_group: a row for each scored group: `group`, `rows`, `squared_error`, `squared_spread` (the distance
        from the mean) and `error`, their ratio. `value` is the ratio of the two columns' sums.
    """

    value: float
    ci: tuple[float, float] | None
    without: tuple[float, ...]
    random_parts: float | None
    effective_rank: float
    operator: str
    holdout: str
    unsupported: tuple[Any, ...]
    by_group: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pd.DataFrame:
        """HE and each control, one to a row."""
        rows: list[tuple[Any, ...]] = [(f"HE ({self.operator})", self.value, *(self.ci or (None, None)))]
        rows += [(f"without part {k}", value, None, None) for k, value in enumerate(self.without)]
        if self.random_parts is not None:
            rows.append(("random parts", self.random_parts, None, None))
        frame = pd.DataFrame(rows, columns=["measure", "value", "ci_low", "ci_high"])
        return frame.astype({"ci_low": float, "ci_high": float})

    def _draw(self, ax: "Axes") -> None:
        frame = self.to_frame()
        colours = [COLOURS[0]] + [GREY] * (len(frame) - 1)
        label = "Homomorphism Error (1: no better than the mean)"
        bars(ax, list(frame["measure"]), list(frame["value"]), [self.ci], xlabel=label, colours=colours)
        ax.axvline(1, color="black", linestyle=":")
