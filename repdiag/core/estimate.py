"""The one form of a figure with its interval."""

from typing import NamedTuple


class Estimate(NamedTuple):
    """A figure, with the two ends of its 95% interval."""

    value: float
    ci: tuple[float, float]
