"""How often does a linear probe's 95% interval cover its true score? Prints JSON.

The true score is that of the probe fitted to all the simulated groups, on 2,000 new groups. Rows of a group
share a label and most of their noise, and groups hold 2 to 10 rows, so rows are far from independent.
"""

import argparse
import json

import numpy as np

import repdiag
from repdiag.diagnostics.probes.models import fit_classifier, fit_regressor

GROUPS = (12, 41, 100)
SIGNALS = {"none": 0.0, "moderate": 1.5, "strong": 4.0}
CLASSES, COLUMNS = 3, 8


def draw(rng, count, signal, target):
    groups = np.repeat(np.arange(count), rng.integers(2, 11, count))
    x = rng.normal(size=(count, COLUMNS))[groups] + 0.5 * rng.normal(size=(len(groups), COLUMNS))
    if target == "classes":
        y = (np.arange(count) % CLASSES)[groups]
        x[np.arange(len(y)), y] += signal
    else:
        y = rng.normal(size=count)[groups]
        x[:, 0] += signal * y
    return x, y, groups


def coverage(count, signal, target, trials, seed):
    """The share of `trials` intervals that cover the true score, and their median width."""
    rng = np.random.default_rng([seed, count, int(10 * signal), target == "classes"])
    covered, widths = [], []
    for _ in range(trials):
        x, y, groups = draw(rng, count, signal, target)
        new_x, new_y, _ = draw(rng, 2000, signal, target)
        low, high = repdiag.probe(x, y, groups, target=target).ci
        if target == "classes":
            truth = np.mean(fit_classifier(x, y, CLASSES, "linear", 0)(new_x).argmax(axis=1) == new_y)
        else:
            truth = 1 - np.mean((fit_regressor(x, y, groups, "linear", 0)(new_x) - new_y) ** 2) / new_y.var()
        covered.append(low <= truth <= high)
        widths.append(high - low)
    return {"coverage": float(np.mean(covered)), "median_width": round(float(np.median(widths)), 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    results = {
        f"{target}, {name} signal, {count} groups": coverage(
            count, signal, target, options.trials, options.seed
        )
        for target in ("classes", "numbers")
        for name, signal in SIGNALS.items()
        for count in GROUPS
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
