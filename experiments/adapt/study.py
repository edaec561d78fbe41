"""Does `adapt` mend answers on new and rare combinations without harm, and say how often the model is right?

    python experiments/adapt/study.py --speech RECORDINGS --verbs FILE --out reports/adapt

docs/guides/adapt.md says where to get the two data sets. Each run is saved as it ends, and a repeated command
goes on from there. With all runs in --out/runs.csv, it only writes the report again, and needs no data.

The settings below were fixed before these seeds ran. The method was developed on seeds 0 to 5.

Primary test: with rare groups at 1% and 5%, does the worst group do better after `adapt` than with the best
rival, which is the one with the highest mean there? A paired t-test over seeds, each averaged over the
families and the two shares. Everything else is exploratory, but is held against these targets:

- In every arm, at most 1 run in 20 is harmed: it loses over 3 points against the model, on all rows.
- On mixed rows without drift, new combinations get at least 58%.
- At most 1 estimate in 20 misses by over 15 points, and two runs in three without drift get one.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path

import arms
import families
import numpy as np
import pandas as pd
import torch
from arms import Trial
from methods import Output, rare_group_rivals, rivals, score
from study_report import BARE, CALIBRATED, LATER, MODEL, PROPOSED, write_report

import repdiag
from repdiag.core.files import write_file

SEEDS = range(600, 608)
# The numbers of trained combinations, of 48, 36, 60, 42 and 40
COVERAGE = {
    "grid": (12, 24, 36),
    "digits": (12, 18, 24),
    "speech": (20, 30, 40),
    "verbs": (16, 24, 32),
    "speakers": (16, 24, 32),
}
RETRAINED = {"recombination": {"recombine": 1.0}, "factored model": {"model": "factored"}}  # on the grid


def scored(trial: Trial, method: str, output: Output, **figures: object) -> dict:
    known = trial.new.answers, trial.truth, trial.trained
    return {"arm": trial.arm, "method": method, **score(output, *known), **figures}


def by_factor(answers: np.ndarray) -> dict[int, np.ndarray]:
    return dict(enumerate(answers.T))


def adapt(trial: Trial, **options: object) -> repdiag.Adaptation:
    groups = trial.ids.astype(object)
    if trial.has_background is not None:
        groups[~trial.has_background, 1] = None
    options = {"answers": by_factor(trial.new.answers)} | options
    return repdiag.adapt(trial.labelled.codes, groups, trial.new.codes, **options)


def scored_adaptation(trial: Trial, method: str, adapted: repdiag.Adaptation) -> dict:
    right = None if adapted.accuracy is None else adapted.by_row["p_right"].to_numpy()
    figures = {"warnings": len(adapted.warnings), "fell_back": int(adapted.fallback is not None)}
    return scored(trial, method, Output(adapted.answers.to_numpy(), right), **figures)


def plain_rows(trial: Trial, **options: object) -> Iterator[dict]:
    """The model, `adapt`, and what that would have answered without its fallback."""
    adapted = adapt(trial, **options)
    yield scored(trial, MODEL, Output(trial.new.answers, trial.new.confidence))
    yield scored_adaptation(trial, "adapt", adapted)
    yield scored(trial, PROPOSED, Output(adapted.proposed.to_numpy()))


def variant_rows(trial: Trial) -> Iterator[dict]:
    """`adapt` without the model's answers, and with those for the labelled rows too."""
    yield scored_adaptation(trial, BARE, adapt(trial, answers=None))
    yield scored_adaptation(
        trial, CALIBRATED, adapt(trial, labelled_answers=by_factor(trial.labelled.answers))
    )


def one_network(name: str, family: families.Family, count: int, seed: int) -> Iterator[dict]:
    """A row of figures for each arm and method, for one network trained on `count` combinations."""
    cells = families.random_cells(family.cells, count, seed)
    model = family.train(cells)
    mixed = arms.mixed_trial(model, family, cells)
    if name == "speakers":
        yield from plain_rows(dataclasses.replace(mixed, arm="new speakers"))
        yield from plain_rows(mixed.only(mixed.trained, "new speakers, trained only"))
        return

    outputs = rivals(model, family, mixed.labelled, mixed.ids, mixed.new)
    for method, options in RETRAINED.items() if name == "grid" else ():
        better = arms.mixed_trial(family.train(cells, **options), family, cells)
        outputs[method] = Output(better.new.answers)
        yield from plain_rows(dataclasses.replace(better, arm="a better network"))
        yield from plain_rows(better.only(~better.trained, "a better network, told new"), all_new=True)

    one_hots = [np.eye(column.max() + 1)[column] for column in mixed.ids.T]
    he = repdiag.homomorphism_error(one_hots, mixed.labelled.codes, groups=mixed.ids).value
    adapted = adapt(mixed)
    everything = np.ones(len(mixed.truth), bool)
    for arm, rows in {"mixed": everything, "new only": ~mixed.trained, "trained only": mixed.trained}.items():
        trial = mixed.only(rows, arm)
        for method, output in outputs.items():
            yield scored(trial, method, output.of(rows))
        yield scored_adaptation(trial, "adapt", adapted if arm == "mixed" else adapt(trial)) | {"he": he}
        if arm != "new only":
            yield from variant_rows(trial)
    yield from plain_rows(mixed.only(~mixed.trained, "told new"), all_new=True)

    for trial in [*arms.other_trials(mixed, seed), *arms.disturbed_trials(model, family, mixed, seed)]:
        yield from plain_rows(trial)
        if trial.labelled is mixed.labelled:
            later = adapted.predict(trial.new.codes, trial.new.answers)
            yield scored(trial, LATER, Output(later.to_numpy()))


def rare_groups(family: families.Family, seed: int) -> Iterator[dict]:
    for trial in arms.rare_trials(family, seed):
        yield from plain_rows(trial)
        yield from variant_rows(trial)
        rows = np.ones(len(trial.ids), bool) if trial.has_background is None else trial.has_background
        for method, output in rare_group_rivals(trial.labelled, trial.ids, trial.new, rows).items():
            yield scored(trial, method, output)


def make_family(name: str, seed: int, options: argparse.Namespace) -> families.Family:
    source = "speech" if name == "speakers" else name
    if source in ("speech", "verbs") and getattr(options, source) is None:
        raise SystemExit(f"The runs on {name} need its data. Pass --{source}.")
    if source == "speech":
        make = families.speech if name == "speech" else families.new_speakers
        return make(families.read_recordings(options.speech), seed)
    if name == "verbs":
        return families.verbs(options.verbs, seed)
    return getattr(families, name)(seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speech", type=Path, help="The Free Spoken Digit Dataset's recordings folder.")
    parser.add_argument("--verbs", type=Path, help="A TSV file with form, tense, person and number.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for runs.csv and the report.")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS, help="Other seeds, for development.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    torch.set_num_threads(1)

    file = options.out / "runs.csv"
    table = pd.read_csv(file) if file.exists() else pd.DataFrame(columns=["seed", "family"])
    for seed in options.seeds:
        for name, levels in COVERAGE.items():
            if ((table["seed"] == seed) & (table["family"] == name)).any():
                continue
            family = make_family(name, seed, options)
            rows = table.to_dict("records")
            for count in levels:
                setting = {"seed": seed, "family": name, "cells": count}
                rows += [setting | figures for figures in one_network(name, family, count, seed)]
            if name in ("digits", "speech", "verbs"):
                setting = {"seed": seed, "family": name, "cells": 4}
                rows += [setting | figures for figures in rare_groups(family, seed)]
            table = pd.DataFrame(rows)
            write_file(file, table.to_csv(index=False, float_format="%.4f", lineterminator="\n"))
            print(f"Seed {seed}: {name}", flush=True)
    write_report(pd.read_csv(file), options.out)


if __name__ == "__main__":
    main()
