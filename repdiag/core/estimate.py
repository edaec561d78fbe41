"""The one form of a figure with its interval, and the interval of a share."""

import math
from statistics import NormalDist
from typing import NamedTuple


class Estimate(NamedTuple):
    """A figure, with the two ends of its 95% interval."""

    value: float
    ci: tuple[float, float]


def wilson(hits: float, trials: float) -> tuple[float, float]:
    """The 95% score interval for a share. The libraries that have it take a second to import."""
    z = NormalDist().inv_cdf(0.975)
    centre = (hits + z**2 / 2) / (trials + z**2)
    half_width = z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4) / (trials + z**2)
    return 0.0 if hits == 0 else centre - half_width, 1.0 if hits == trials else centre + half_width
