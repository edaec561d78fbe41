"""Does the number of seeds that an undecided verdict suggests give the power that it states?

Each trial does what a user does. It runs a pilot until one is undecided, reads the suggested number of seeds
and the stated effect from the verdict's own words, and runs that many fresh seeds. In the fresh study the
true effect is the stated one, so the share that is significant should be about 80%.
"""

import argparse
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import repdiag
from repdiag.report.effects import comparison_answer, regression_answer

SUGGESTION = re.compile(
    r"needs about (\d+) seeds, for an 80% chance of detecting a true difference of (\S+) point"
)
STEP = re.compile(r"Where HE is (\S+) higher")


@dataclass(frozen=True)
class Scenario:
    """One kind of pilot."""

    seeds: int
    effect: float = 0  # in the pilot
    spread: float = 0.05  # of a run's accuracy about its seed's
    collapses: float = 0  # the share of runs that lose 25 points more, as a failed training does
    regression: bool = False


SCENARIOS = {
    "3 seeds": Scenario(3),
    "5 seeds": Scenario(5),
    "10 seeds": Scenario(10),
    "30 seeds": Scenario(30),
    "5 seeds, a real effect of 5 points": Scenario(5, effect=0.05),
    "10 seeds, a real effect of 5 points": Scenario(10, effect=0.05),
    "5 seeds, one run in ten collapses": Scenario(5, collapses=0.1),
    "10 seeds, one run in ten collapses": Scenario(10, collapses=0.1),
    "A regression on 5 seeds": Scenario(5, regression=True),
    "A regression on 10 seeds": Scenario(10, regression=True),
}


def study(rng: np.random.Generator, scenario: Scenario, seeds: int, effect: float) -> tuple[float, str]:
    """The p-value and the verdict of one study. For a regression, `effect` is the slope."""
    settings = 4 if scenario.regression else 2
    runs = pd.DataFrame({"seed": np.repeat(range(seeds), settings), "setting": [*range(settings)] * seeds})
    noise = rng.normal(0, 0.03, seeds)[runs.seed] + rng.normal(0, scenario.spread, len(runs))
    noise -= 0.25 * (rng.random(len(runs)) < scenario.collapses)
    if scenario.regression:
        runs["he"] = rng.normal(0, 0.03, len(runs))
        runs["accuracy"] = np.clip(0.5 + 0.03 * runs.setting + effect * runs.he + noise, 0, 1)
        fit = repdiag.regress(runs, outcome="accuracy", predictors="he", controls="setting", cluster="seed")
        return fit["he"].p, regression_answer(fit["he"], fit.controls, fit.cluster)
    runs["accuracy"] = np.clip(0.55 + effect * runs.setting + noise, 0, 1)
    (test,) = repdiag.compare(runs, outcome="accuracy", by="setting", unit="seed", controls=[]).levels
    return test.p, comparison_answer([({}, test)], "accuracy", "setting", "seed")


def trial(rng: np.random.Generator, scenario: Scenario) -> tuple[int, bool]:
    """The number of seeds that a pilot suggested, and whether a study of that size found the effect."""
    suggestion = None
    while suggestion is None:
        _, verdict = study(rng, scenario, scenario.seeds, scenario.effect)
        suggestion = SUGGESTION.search(verdict)
    seeds, effect = int(suggestion[1]), float(suggestion[2]) / 100
    if scenario.regression:
        effect /= float(STEP.search(verdict)[1])
    return seeds, study(rng, scenario, seeds, effect)[0] < 0.05


def power(scenario: Scenario, trials: int, seed: int = 0) -> tuple[float, float]:
    """The share of fresh studies that were significant, and their median number of seeds."""
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore", category=repdiag.RepdiagWarning):
        seeds, found = zip(*(trial(rng, scenario) for _ in range(trials)), strict=True)
    return float(np.mean(found)), float(np.median(seeds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="For each scenario.")
    trials = parser.parse_args().trials
    print("| Pilot | Median seeds suggested | Power |\n|---|---|---|")
    for seed, (name, scenario) in enumerate(SCENARIOS.items(), start=100):
        found, seeds = power(scenario, trials, seed)
        print(f"| {name} | {seeds:.0f} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main()
