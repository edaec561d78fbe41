"""How often binding's interval covers, and how often a code is called at chance.

    python experiments/calibration/binding_intervals.py [--draws 300] [--seed 1000]

Each draw has new vectors for the values. The truth is chance for a bag and for a table of unrelated codes,
and otherwise the mean over the draws.
"""

import argparse
import itertools

import numpy as np
import pandas as pd

from repdiag.core.errors import collecting
from repdiag.diagnostics.binding import binding

WIDTH = 16
# Values, slots, rows for each combination, and the share of the sets of values that occur
DESIGNS = [(4, 2, 4, 1), (6, 2, 1, 1), (6, 2, 10, 1), (12, 2, 3, 1), (20, 2, 2, 0.3), (6, 3, 2, 1)]
# The sizes of: a value's own vector, its vector for each slot, a combination's own vector, and a row's noise
CODES = {
    "bag": (1, 0, 0, 0.3),
    "table": (0, 0, 1, 0.3),
    "weak roles": (1, 0.15, 0.2, 0.3),
    "uneven roles": (1, 0.2, 0.2, 0.3),
    "strong roles": (1, 0.4, 0.2, 0.3),
}


def draw(design: tuple, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Codes and their groups."""
    values, slots, rows, share = design
    own, role, combination, noise = CODES[kind]
    sets = rng.permutation(list(itertools.combinations(range(values), slots)))
    sets = sets[: round(share * len(sets))]
    cells = np.array([order for members in sets for order in itertools.permutations(members)])

    strength = role * (rng.exponential(size=(values, 1)) if kind == "uneven roles" else 1)
    vectors = own * rng.normal(size=(values, WIDTH)) + strength * rng.normal(size=(slots, values, WIDTH))
    means = vectors[np.arange(slots), cells].sum(axis=1) + combination * rng.normal(size=(len(cells), WIDTH))
    codes = means.repeat(rows, axis=0)
    return codes + noise * rng.normal(size=codes.shape), cells.repeat(rows, axis=0)


def simulate(design: tuple, kind: str, draws: int, rng: np.random.Generator) -> dict:
    with collecting():
        results = [binding(*draw(design, kind, rng)) for _ in range(draws)]
    mean = np.mean([result.value for result in results])
    truth = results[0].chance if kind in ("bag", "table") else mean
    low, high = np.array([result.ci for result in results]).T
    return dict(zip(("values", "slots", "rows", "share"), design, strict=True)) | {
        "code": kind,
        "chance": results[0].chance,
        "mean": mean,
        "covers": np.mean((low <= truth) & (truth <= high)),
        "width": np.mean(high - low),
        "at_chance": np.mean([result.at_chance for result in results]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    rows = [simulate(design, kind, options.draws, rng) for design in DESIGNS for kind in CODES]
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
