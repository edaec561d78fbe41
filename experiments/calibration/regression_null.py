"""How often do `regress` and `compare`, at their defaults, find an effect where there is none?

Each simulated study has two teachers and five coverage levels for each seed. Accuracy rises with coverage
along a curve, and the diagnostic falls along another. Seeds shift both, and have slopes of their own.
Unless a scenario plants an effect, the diagnostic says nothing more, and `he_reg` changes nothing.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import repdiag
from repdiag.stats.study.defaults import default_design
from repdiag.stats.study.design import Columns
from repdiag.stats.study.findings import find

COVERAGE = [12, 16, 22, 30, 41]


@dataclass(frozen=True)
class Scenario:
    """One kind of study."""

    seeds: int = 10
    steps: int = 1  # rows for each run
    interaction: float = 0  # by how much the second teacher shrinks the coverage curve
    unbalanced: bool = False  # runs are lost: at low coverage with the loss, and at high coverage without
    continuous: bool = False  # each run draws its own coverage
    effect: float = 0  # of the diagnostic's own noise, and a fiftieth as much of he_reg


SCENARIOS = {
    "A full grid": Scenario(),
    "Six seeds": Scenario(seeds=6),
    "Four rows for a run": Scenario(steps=4),
    "Settings that interact": Scenario(interaction=0.4),
    "An unbalanced grid": Scenario(unbalanced=True),
    "All three": Scenario(steps=4, interaction=0.4, unbalanced=True),
    "A real effect": Scenario(effect=-1),
}


def simulate(rng: np.random.Generator, scenario: Scenario) -> pd.DataFrame:
    """The table of one study."""
    grid = {"seed": range(scenario.seeds), "teacher": [0, 1], "pairs": COVERAGE, "he_reg": [0, 1]}
    runs = pd.MultiIndex.from_product(grid.values(), names=grid).to_frame(index=False)
    if scenario.continuous:
        runs["pairs"] = rng.uniform(12, 41, len(runs))
    curve = 1 - np.exp(-(runs.pairs - 10) / 8)
    curve *= 1 - scenario.interaction * runs.teacher
    of_seed = rng.normal(0, [[0.02], [0.03], [0.03]], (3, scenario.seeds))[:, runs.seed]
    own = of_seed[0] + rng.normal(0, 0.03, len(runs))
    noise = of_seed[1] + of_seed[2] * curve + rng.normal(0, 0.06 - 0.04 * curve)
    planted = scenario.effect * (own + runs.he_reg / 50)
    runs["he"] = 0.6 - 0.4 * curve**2 + 0.05 * runs.teacher + own
    runs["accuracy"] = 0.2 + 0.6 * curve - 0.1 * runs.teacher + planted + noise
    if scenario.unbalanced:
        at_risk = np.where(runs.he_reg == 1, runs.pairs < 22, runs.pairs > 22)
        runs = runs[rng.random(len(runs)) > np.where(at_risk, 0.7, 0.1)]
    return with_steps(rng, runs, scenario.steps)


def with_steps(rng: np.random.Generator, runs: pd.DataFrame, steps: int) -> pd.DataFrame:
    """Several rows for each run, which differ little."""
    table = runs.rename_axis("run").reset_index().merge(pd.DataFrame({"step": range(steps)}), how="cross")
    table[["he", "accuracy"]] += rng.normal(0, 0.005, (len(table), 2))
    return table


def regress(table: pd.DataFrame) -> float:
    controls = ["teacher", "pairs", "he_reg"]
    return repdiag.regress(table, outcome="accuracy", predictors="he", controls=controls)["he"].p


def regress_without_seeds(table: pd.DataFrame) -> float:
    """On ten runs that share nothing, with twenty rows each."""
    alike = table.query("teacher == 0 and pairs == 22 and he_reg == 0 and step == 0")[["he", "accuracy"]]
    rng = np.random.default_rng(alike.he.to_numpy().view(np.uint32))
    return repdiag.regress(with_steps(rng, alike, 20), outcome="accuracy", predictors="he")["he"].p


def compare(table: pd.DataFrame) -> float:
    return repdiag.compare(table, outcome="accuracy", by="he_reg", unit="seed").p


def default_analysis(table: pd.DataFrame) -> float:
    """The regression of a folder of runs that has no study file."""
    columns = Columns(config=["seed", "teacher", "pairs", "he_reg"], outcomes="accuracy", diagnostics="he")
    design = default_design(table, columns).model_copy(update={"comparisons": (), "conditions": ()})
    return find(table, design, columns).effects[0].p


def rate(test, scenario: Scenario, studies: int, seed: int = 0) -> float:
    """The share of studies with p < 0.05."""
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore", category=repdiag.RepdiagWarning):
        return np.mean([test(simulate(rng, scenario)) < 0.05 for _ in range(studies)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--studies", type=int, default=1000, help="For each rate; a real effect gets a tenth."
    )
    studies = parser.parse_args().studies
    cases = [(name, test, scenario) for name, scenario in SCENARIOS.items() for test in (regress, compare)]
    cases += [
        ("Ten runs of twenty rows", regress_without_seeds, Scenario()),
        ("Coverage drawn for each run", regress, Scenario(interaction=0.4, continuous=True)),
        ("Interacting and unbalanced", default_analysis, Scenario(interaction=0.4, unbalanced=True)),
    ]
    for seed, (name, test, scenario) in enumerate(cases, start=100):
        count = studies // 10 if scenario.effect else studies
        if test is regress_without_seeds:  # its rate is the nearest to 7%, so it takes more to place
            count *= 4
        print(f"{name:<30}{test.__name__:<24}{rate(test, scenario, count, seed):.1%}", flush=True)


if __name__ == "__main__":
    main()
