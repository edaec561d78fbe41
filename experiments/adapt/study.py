"""Does `adapt` mend answers on new combinations, and say how often the model is right?

    python experiments/adapt/study.py --speech RECORDINGS --verbs FILE --out reports/adapt

docs/guides/adapt.md says where to get the two data sets.
Each run is saved as it ends, and a repeated command goes
on from there. With all runs in --out/runs.csv, it only writes the report again, and needs no data.

The settings below were fixed before these seeds ran. The method was developed on seeds 0 to 5.

Primary test: on mixed new rows, is `adapt` more accurate on new combinations than the nearest predicted
code, which was the best rival that repdiag had? A paired t-test over seeds, each averaged over the families
and the levels of coverage. Everything else is exploratory.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import families
import numpy as np
import pandas as pd
import torch
from methods import Output, rivals, run, score
from study_report import write_report

import repdiag
from repdiag.core.files import write_file

SEEDS = range(500, 508)
# The numbers of trained combinations, of 48, 36, 60 and 42
COVERAGE = {"grid": (12, 24, 36), "digits": (12, 18, 24), "speech": (20, 30, 40), "verbs": (16, 24, 32)}
DRIFT = 0.5  # standard deviations of the inputs, added to every value of every new input
RETRAINED = {"recombination": {"recombine": 1.0}, "factored model": {"model": "factored"}}  # on the grid


def one_run(name: str, family: families.Family, count: int, seed: int) -> Iterator[dict]:
    """A row of figures for each arm and method, for one network trained on `count` combinations."""
    cells = families.random_cells(family.cells, count, seed)
    model = family.train(cells)
    in_trained = families.within(family.ids, cells)
    is_labelled, is_test = in_trained & (family.roles == "labelled"), family.roles == "test"
    ids, truth, trained = family.ids[is_labelled], family.ids[is_test], in_trained[is_test]
    labelled, test_inputs = run(model, family, family.inputs[is_labelled]), family.inputs[is_test]
    one_hots = [np.eye(column.max() + 1)[column] for column in ids.T]
    he = repdiag.homomorphism_error(one_hots, labelled.codes, groups=ids).value

    everything = np.ones(len(truth), bool)
    arms_by_shift = {
        0.0: {"mixed": everything, "new only": ~trained, "trained only": trained},
        DRIFT: {"drift": everything},
    }
    for shift, arms in arms_by_shift.items():
        new = run(model, family, test_inputs + shift * family.inputs.std())
        outputs = rivals(model, family, labelled, ids, new)
        if name == "grid" and not shift:
            for method, options in RETRAINED.items():
                outputs[method] = Output(run(family.train(cells, **options), family, test_inputs).answers)
        for arm, rows in arms.items():
            known = new.answers[rows], truth[rows], trained[rows]
            for method, output in outputs.items():
                yield {"arm": arm, "method": method, **score(output.of(rows), *known)}
            adapted = repdiag.adapt(labelled.codes, ids, new.codes[rows], new.answers[rows])
            output = Output(adapted.answers.to_numpy(), adapted.by_row["p_right"].to_numpy())
            figures = score(output, *known) | {"warnings": len(adapted.warnings), "he": he}
            yield {"arm": arm, "method": "adapt", **figures, **adapted.checks}


def make_family(name: str, seed: int, options: argparse.Namespace) -> families.Family:
    if name in ("speech", "verbs") and getattr(options, name) is None:
        raise SystemExit(f"The runs on {name} need its data. Pass --{name}.")
    if name == "speech":
        return families.speech(families.read_recordings(options.speech), seed)
    if name == "verbs":
        return families.verbs(options.verbs, seed)
    return getattr(families, name)(seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speech", type=Path, help="The Free Spoken Digit Dataset's recordings folder.")
    parser.add_argument("--verbs", type=Path, help="A TSV file with form, tense, person and number.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for runs.csv and the report.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    torch.set_num_threads(1)

    file = options.out / "runs.csv"
    table = pd.read_csv(file) if file.exists() else pd.DataFrame(columns=["seed", "family"])
    for seed in SEEDS:
        for name, levels in COVERAGE.items():
            if ((table["seed"] == seed) & (table["family"] == name)).any():
                continue
            family = make_family(name, seed, options)
            rows = table.to_dict("records")
            for count in levels:
                setting = {"seed": seed, "family": name, "cells": count}
                rows += [setting | figures for figures in one_run(name, family, count, seed)]
            table = pd.DataFrame(rows)
            write_file(file, table.to_csv(index=False, float_format="%.4f", lineterminator="\n"))
            print(f"Seed {seed}: {name}", flush=True)
    write_report(pd.read_csv(file), options.out)


if __name__ == "__main__":
    main()
