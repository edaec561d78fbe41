"""How often does `regress` call a diagnostic significant, with and without a real effect?

Each simulated study has two teachers and five coverage levels for each seed. Accuracy rises with coverage
along a curve, and the diagnostic falls along another. Seeds shift both, and have slopes of their own.
"""

import argparse
import json
import warnings

import numpy as np
import pandas as pd

import repdiag

COVERAGE = np.array([12, 16, 22, 30, 41])


def simulate(rng: np.random.Generator, seeds: int, slope: float = 0, interaction: float = 0) -> pd.DataFrame:
    """`slope` is HE's own effect. With `interaction`, the teacher scales the coverage curve."""
    seed, teacher, pairs = (a.ravel() for a in np.meshgrid(np.arange(seeds), [0, 1], COVERAGE, indexing="ij"))
    curve = 1 - np.exp(-(pairs - 10) / 8)
    curve *= 1 - interaction * teacher
    own = rng.normal(0, 0.02, seeds)[seed] + rng.normal(0, 0.03, len(seed))
    noise = rng.normal(0, 0.03, seeds)[seed] + rng.normal(0, 0.03, seeds)[seed] * curve
    noise += rng.normal(0, 0.06 - 0.04 * curve)
    he = 0.6 - 0.4 * curve**2 + 0.05 * teacher + own
    accuracy = 0.2 + 0.6 * curve - 0.1 * teacher + slope * own + noise
    return pd.DataFrame({"seed": seed, "teacher": teacher, "pairs": pairs, "he": he, "accuracy": accuracy})


def rate(
    studies: int, seeds: int, *, slope: float = 0, interaction: float = 0, rng_seed: int = 0, **options
) -> float:
    """The share of studies with p < 0.05."""
    rng = np.random.default_rng(rng_seed)
    options = {"controls": ["teacher", "pairs"], "cluster": "seed"} | options
    found = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", repdiag.RepdiagWarning)
        for _ in range(studies):
            table = simulate(rng, seeds, slope, interaction)
            found += repdiag.regress(table, outcome="accuracy", predictors=["he"], **options)["he"].p < 0.05
    return found / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--studies", type=int, default=1000, help="For the rates near 5%%; the others get a quarter."
    )
    many = parser.parse_args().studies
    some = max(1, many // 4)
    rates = {
        "no effect, 10 seeds": rate(many, 10, rng_seed=100),
        "no effect, 6 seeds": rate(many, 6, rng_seed=101),
        "planted slope of -1, 10 seeds": rate(some, 10, slope=-1, rng_seed=102),
        "no effect, coverage not controlled": rate(some, 10, rng_seed=103, controls=["teacher"]),
        "no effect, controls interact, additive": rate(some, 10, interaction=0.4, rng_seed=104),
        "no effect, controls interact, crossed": rate(many, 10, interaction=0.4, rng_seed=104, crossed=True),
    }
    print(json.dumps(rates, indent=2))


if __name__ == "__main__":
    main()
