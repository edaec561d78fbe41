"""How often HE's 95% interval covers its estimand, at 12, 41 and 100 groups.

The estimand is the expected squared error over the expected squared distance from the mean, when the
same experiment is repeated. Each scenario says what a repeat draws afresh. The expectation is taken over
the repeats themselves.

    python experiments/calibration/he_intervals.py [--repeats 200] [--scenarios grid ...]
"""

import argparse
import itertools
import json
import warnings
from dataclasses import dataclass

import numpy as np

import repdiag

SIZES = (12, 41, 100)


@dataclass(frozen=True)
class Scenario:
    """Wholes are linear in the parts, plus a deviation for each combination and noise for each row."""

    crossed: bool = True  # false: no two combinations share a part, and every repeat draws new parts
    new_parts: bool = False
    rows: int = 5
    part_width: int = 16
    width: int = 8
    signal: float = 1.0
    tails: float | None = None  # degrees of freedom of a t distribution for the deviations
    transfer: bool = False
    holdout: str = "combinations"
    operator: str = "linear"


SCENARIOS = {
    "independent": Scenario(crossed=False, rows=1, part_width=2),
    "independent, 5 rows": Scenario(crossed=False, part_width=2, width=32),
    "grid": Scenario(rows=1),
    "grid, 5 rows": Scenario(width=32),
    "grid, one column": Scenario(width=1),
    "grid, heavy tails": Scenario(tails=5),
    "grid, no signal": Scenario(signal=0),
    "grid, new parts": Scenario(new_parts=True),
    "transfer": Scenario(crossed=False, part_width=2, transfer=True),
    "holdout parts": Scenario(new_parts=True, part_width=2, holdout="parts"),
    "bilinear": Scenario(rows=2, operator="bilinear"),
    "mlp": Scenario(rows=2, operator="mlp"),
}


def grid(size):
    """3 × 4, 10 × 10, or the pairs of digits X > Y less four."""
    if size == 41:
        held_out = {(7, 3), (8, 2), (9, 1), (6, 4)}
        return np.array([(a, b) for a in range(10) for b in range(a) if (a, b) not in held_out])
    return np.array(list(itertools.product(*map(range, {12: (3, 4), 100: (10, 10)}[size]))))


def simulate(scenario, size, rng, world):
    """One repeat's arguments. `world` seeds what all repeats share."""
    fixed = np.random.default_rng(world)
    count = 2 * size if scenario.transfer else size
    ids = grid(size) if scenario.crossed else np.tile(np.arange(count)[:, None], 2)
    source = rng if scenario.new_parts or not scenario.crossed else fixed
    weights = fixed.normal(size=(2 * scenario.part_width, scenario.width)) / np.sqrt(2 * scenario.part_width)
    group = np.repeat(np.arange(count), scenario.rows)
    parts = [source.normal(size=(ids.max() + 1, scenario.part_width))[slot[group]] for slot in ids.T]
    shape = (count, scenario.width)
    deviation = rng.standard_t(scenario.tails, shape) if scenario.tails else rng.normal(size=shape)
    noise = 0.4 * deviation[group] + 0.2 * rng.normal(size=(len(group), scenario.width))
    return {
        "parts": parts,
        "whole": scenario.signal * np.hstack(parts) @ weights + noise,
        "groups": ids[group] if scenario.crossed else group,
        "test": group >= size if scenario.transfer else None,
        "holdout": scenario.holdout,
        "operator": scenario.operator,
    }


def coverage(scenario, size, repeats, seed=0):
    rng = np.random.default_rng([seed, size])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", repdiag.RepdiagWarning)
        draws = (simulate(scenario, size, rng, seed) for _ in range(repeats))
        results = [repdiag.homomorphism_error(**draw, controls=False) for draw in draws]
    if results[0].ci is None:
        return None
    error, spread = sum(result.by_group[["squared_error", "squared_spread"]].sum() for result in results)
    low, high = np.array([result.ci for result in results]).T
    truth = error / spread
    return {
        "estimand": round(truth, 3),
        "coverage": float(np.mean((low <= truth) & (truth <= high))),
        "median_high_over_low": round(float(np.median(high / low)), 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=200, help="a quarter as many for bilinear and mlp")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    figures = {}
    for name in options.scenarios:
        repeats = options.repeats if SCENARIOS[name].operator == "linear" else options.repeats // 4
        figures[name] = {size: coverage(SCENARIOS[name], size, repeats, options.seed) for size in SIZES}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
