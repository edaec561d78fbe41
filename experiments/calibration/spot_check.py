"""How often the spot check's 95% intervals hold the true accuracy and gain.

    python experiments/calibration/spot_check.py [--worlds 40] [--draws 50]

A world is 1,500 new rows of a 6 × 6 grid with planted codes, and a model that is often wrong on untrained
combinations. `adapt` runs once on each. Its rows to check are then drawn again and again, and labelled.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import repdiag
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.spot_check import checking_order, spot_check

VALUES, WIDTH, ROWS = 6, 24, 1500
ROUNDING = 1e-9  # an interval can end exactly at the truth, as when every changed answer is mended
# name: the size of the interaction, of the noise and of the drift, where each value's effect has size 1
KINDS = {
    "additive": (0.3, 1.3, 0),
    "far from additive": (1.5, 1, 0),
    "unrelated": (10, 5, 0),
    "drift": (0.3, 1, 2),
}


def make_world(rng, interaction, noise, drift):
    """The true values, the model's answers and the adapted ones, each [ROWS, 2]."""
    effects = rng.normal(size=(2, VALUES, WIDTH))
    means = effects[0][:, None] + effects[1] + interaction * rng.normal(size=(VALUES, VALUES, WIDTH))
    labelled, truth = rng.integers(VALUES, size=(2, ROWS, 2))
    labelled = labelled[(labelled[:, 1] - labelled[:, 0]) % VALUES < 3]
    codes = means[*labelled.T] + noise * rng.normal(size=(len(labelled), WIDTH))
    new_codes = means[*truth.T] + noise * rng.normal(size=(ROWS, WIDTH)) + drift * rng.normal(size=WIDTH)

    trained = (truth[:, 1] - truth[:, 0]) % VALUES < 3
    right = rng.random(ROWS) < np.where(trained, rng.uniform(0.85, 1), rng.uniform(0.05, 0.5))
    mistaken = np.stack([truth[:, 0], (truth[:, 0] + rng.integers(3, size=ROWS)) % VALUES], axis=1)
    answers = np.where(right[:, None], truth, mistaken)
    return truth, answers, repdiag.adapt(codes, labelled, new_codes, answers).proposed.to_numpy()


def coverage(truth, answers, adapted, count, seeds):
    """For each seed's draw of `count` rows, whether each interval holds its true figure."""
    factors, everywhere = np.arange(2), np.ones(ROWS, bool)
    accuracy, adapted_accuracy = ((given == truth).all(axis=1).mean() for given in (answers, adapted))
    true = {"accuracy": accuracy, "adapted_accuracy": adapted_accuracy, "gain": adapted_accuracy - accuracy}
    changed = (answers != adapted).any(axis=1)
    for seed in seeds:
        order = checking_order(changed, seed)
        labelled = np.isin(np.arange(ROWS), order[:count])
        labels = Values(factors, truth, truth, labelled)
        check, _ = spot_check(labels, Values(factors, answers, answers, everywhere), adapted, changed, order)
        intervals = {name: getattr(check, name).ci for name in true}
        covers = {
            name: low - ROUNDING <= true[name] <= high + ROUNDING for name, (low, high) in intervals.items()
        }
        yield covers | {"half width": np.ptp(intervals["accuracy"]) / 2}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--worlds", type=int, default=40)
    parser.add_argument("--draws", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    rows = []
    for kind, sizes in KINDS.items():
        for number in range(options.worlds):
            world = make_world(np.random.default_rng(1000 + number), *sizes)
            seeds = range(number * options.draws, (number + 1) * options.draws)
            for count in (30, 100):
                rows += [{"codes": kind, "labels": count, **row} for row in coverage(*world, count, seeds)]
    print((100 * pd.DataFrame(rows).groupby(["codes", "labels"], sort=False).mean()).round(1))
