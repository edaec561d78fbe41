"""At the same budget, do suggested cells teach a network more than random cells, or the rarest values?

    python experiments/collecting.py RECORDINGS [--out reports/collecting]

RECORDINGS is the recordings folder of the Free Spoken Digit Dataset. Each run is saved as it finishes, and
repeating the command goes on from there.

Each seed draws a thin training set. Each method adds the same number of cells to it, and a network is trained
afresh. There are two goals: all cells that stay untrained, and four named cells that nobody may collect.

The primary test is the paired t-test, over seeds, of suggested minus rarest in accuracy after `adapt`,
averaged over the families and goals. It supports the claim if its 95% interval lies above 0. The model's own
accuracy is reported too, but at this coverage it is near 0 on two families, with little room to differ.
"""

import argparse
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from adapt import families
from collecting_report import GOALS, METHODS, write_report

import repdiag
from repdiag.core.errors import collecting
from repdiag.core.files import write_file
from repdiag.diagnostics.factors.determined import determined

SEEDS = range(700, 716)  # seeds under 10 were for development
CELLS = {"grid": (12, 6), "digits": (8, 4), "speech": (20, 10)}  # trained at the start, and added
NAMED_TARGETS = 4


def rarest(trained: np.ndarray, candidates: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` candidates, each the one whose values occur least in the cells so far."""
    cells, left = trained, rng.permutation(candidates)
    for _ in range(count):
        uses = (left[:, None] == cells).sum(axis=(1, 2))
        cells = np.vstack([cells, left[uses.argmin()]])
        left = np.delete(left, uses.argmin(), axis=0)
    return cells[len(trained) :]


def additions(
    method: str, trained: np.ndarray, candidates: np.ndarray, targets: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """The cells that `method` adds."""
    rng = np.random.default_rng([seed, 2])
    if method == "suggested":
        return np.array(repdiag.suggest_combinations(trained, count, targets, candidates, seed=seed).cells)
    if method == "rarest":
        return rarest(trained, candidates, count, rng)
    return rng.permutation(candidates)[: count if method == "random" else 0]


def score(family: families.Family, trained: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Train on those cells, and give the share of the targets' test rows with every factor right."""
    model = family.train(trained)
    labelled = (family.roles == "labelled") & families.within(family.ids, trained)
    test = family.roles == "test"
    with torch.no_grad():
        answers = np.stack([logits.argmax(dim=1) for logits in model(family.inputs[test])], axis=1)
    codes, new_codes = (
        repdiag.encode(model, family.inputs[rows], family.site)[family.site] for rows in (labelled, test)
    )
    adapted = repdiag.adapt(codes, family.ids[labelled], new_codes, answers).answers.to_numpy()

    truth = family.ids[test]
    scored = families.within(truth, targets)
    return {
        "undetermined": 1 - determined(trained, targets, family.ids.max(axis=0) + 1).mean(),
        "accuracy": (answers == truth).all(axis=1)[scored].mean(),
        "adapted": (adapted == truth).all(axis=1)[scored].mean(),
    }


def run(family: families.Family, start: int, budget: int, seed: int, goal: str, method: str) -> dict:
    """One row of runs.csv, less its keys."""
    trained = families.random_cells(family.cells, start, seed)
    targets = candidates = _without(family.cells, trained)
    if goal == "named":
        targets = np.random.default_rng([seed, 1]).permutation(candidates)[:NAMED_TARGETS]
        candidates = _without(candidates, targets)
    trained = np.vstack([trained, additions(method, trained, candidates, targets, budget, seed)])
    targets = _without(targets, trained)
    return {"trained_cells": len(trained), "scored_cells": len(targets)} | score(family, trained, targets)


def _without(cells: np.ndarray, others: np.ndarray) -> np.ndarray:
    return cells[~families.within(cells, others)]


def missing_runs(recordings: Path, seeds: list[int], done: set[tuple]) -> Iterator[dict]:
    makers = {
        "grid": families.grid,
        "digits": families.digits,
        "speech": functools.partial(families.speech, families.read_recordings(recordings)),
    }
    for seed, (name, make) in itertools.product(seeds, makers.items()):
        arms = [arm for arm in itertools.product(GOALS, METHODS) if (seed, name, *arm) not in done]
        if not arms:
            continue
        family = make(seed)
        for goal, method in arms:
            with collecting():  # thin training sets draw warnings by design
                results = run(family, *CELLS[name], seed, goal, method)
            yield {"seed": seed, "family": name, "goal": goal, "method": method} | results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path, help="The Free Spoken Digit Dataset's recordings folder.")
    parser.add_argument("--out", type=Path, default=Path("reports/collecting"), help="The report's folder.")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(SEEDS), help="Two or more.")
    options = parser.parse_args()
    torch.set_num_threads(1)

    table = options.out / "runs.csv"
    rows = pd.read_csv(table).to_dict("records") if table.exists() else []
    done = {(row["seed"], row["family"], row["goal"], row["method"]) for row in rows}
    try:
        for row in missing_runs(options.recordings, options.seeds, done):
            rows.append(row)
            write_file(
                table, pd.DataFrame(rows).to_csv(index=False, float_format="%.4f", lineterminator="\n")
            )
        write_report(pd.read_csv(table), options.out)
    except repdiag.InputError as error:
        parser.exit(2, f"error: {error}\n")
    print(options.out / "README.md")


if __name__ == "__main__":
    main()
