"""The interval of a share, in closed form, since the libraries that have it take a second to import."""

import math
from statistics import NormalDist


def wilson(hits: float, trials: float) -> tuple[float, float]:
    """The 95% score interval for a share."""
    z = NormalDist().inv_cdf(0.975)
    centre = (hits + z**2 / 2) / (trials + z**2)
    half_width = z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4) / (trials + z**2)
    return 0.0 if hits == 0 else centre - half_width, 1.0 if hits == trials else centre + half_width
