"""The report of collecting.py, from its runs.csv alone."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import repdiag
from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import Canvas, canvas
from repdiag.report.document import Bullets, Command, Document, Section, Tabular, write_markdown
from repdiag.stats.compare import Difference

FAMILIES = {"grid": "The grid", "digits": "Tinted digits", "speech": "Spoken digits"}
GOALS = {"all": "All untrained", "named": "Four named"}
METHODS = {"none": GREY, "random": COLOURS[4], "rarest": COLOURS[2], "suggested": COLOURS[0]}
OUTCOMES = {"accuracy": "The model", "adapted": "After adapt"}
RIVALS = ("rarest", "random")


def gain(runs: pd.DataFrame, outcome: str, rival: str) -> Difference:
    """Suggested minus `rival`, paired by seed, after averaging each seed's runs."""
    means = runs.groupby(["seed", "method"], as_index=False)[outcome].mean()
    pair = means[means["method"].isin(["suggested", rival])]
    return repdiag.compare(pair, outcome=outcome, by="method", unit="seed", reference=rival)["suggested"]


def write_report(runs: pd.DataFrame, out: Path) -> None:
    """Write README.md and its figure."""
    runs = runs.assign(**{name: 100 * runs[name] for name in (*OUTCOMES, "undetermined")})
    caption = "Dots are seeds. Bars are 95% intervals of the mean; the tables above have the paired ones."
    sections = [
        Section("Gains of the suggestions", _gains(runs)),
        Section("Accuracy", [_figure(runs).picture("accuracy", caption), _means(runs)]),
        Section("Method", _method(runs)),
    ]
    write_markdown(Document("Which cells to collect", _opening(runs), sections), out / "README.md")


def _opening(runs: pd.DataFrame) -> list[str]:
    primary = gain(runs, "adapted", "rarest")
    low, high = primary.ci
    by_goal = {goal: _points(gain(runs[runs["goal"] == goal], "adapted", "rarest")) for goal in GOALS}
    verdict = "beat" if low > 0 else "did worse than" if high < 0 else "were not shown to differ from"
    return [
        f"The primary test: at the same budget, the suggested cells {verdict} those with the rarest values. "
        f"Accuracy on new combinations after adapt differed by {_points(primary)} points, averaged over "
        f"three families of data and two goals (p = {primary.p:.2g}, {primary.n_units} seeds). It was "
        f"{by_goal['named']} for named targets, and {by_goal['all']} for all untrained cells.",
        f"Against random cells, the difference was {_points(gain(runs, 'adapted', 'random'))}. In the "
        f"model's own accuracy, it was {_points(gain(runs, 'accuracy', 'rarest'))} against the rarest values "
        f"and {_points(gain(runs, 'accuracy', 'random'))} against random cells.",
        "Brackets hold 95% intervals over seeds, which are not corrected for their number.",
    ]


def _points(difference: Difference) -> str:
    low, high = difference.ci
    return f"{difference.difference:+z.1f} ({low:z.1f} to {high:z.1f})".replace("-", "−")


def _gains(runs: pd.DataFrame) -> list[Tabular]:
    tables = []
    for goal, targets in GOALS.items():
        rows = []
        for family, name in (FAMILIES | {None: "Mean"}).items():
            own = runs[(runs["goal"] == goal) & runs["family"].isin([family] if family else FAMILIES)]
            row = {f"{targets} cells": name}
            for (outcome, label), rival in itertools.product(OUTCOMES.items(), RIVALS):
                row[f"{label}, over {rival}"] = _points(gain(own, outcome, rival))
            rows.append(row)
        tables.append(Tabular(rows, f"Points of accuracy on {targets.lower()} cells, paired by seed."))
    return tables


def _means(runs: pd.DataFrame) -> Tabular:
    means = runs.groupby(["goal", "family", "method"]).mean()
    rows = []
    for goal, family in itertools.product(GOALS, FAMILIES):
        own = means.loc[goal, family]
        start, end = own.loc[["none", "suggested"], "trained_cells"]
        row = {
            "Targets": GOALS[goal],
            "Family": FAMILIES[family],
            "Cells": f"{start:.0f} + {end - start:.0f}",
        }
        for method in METHODS:
            row[method.title()] = "{accuracy:.0f} → {adapted:.0f} ({undetermined:.0f})".format(
                **own.loc[method]
            )
        rows.append(row)
    return Tabular(
        rows,
        "Mean accuracy in percent: the model → after adapt. In brackets, the percent of targets "
        "undetermined.",
    )


def _figure(runs: pd.DataFrame) -> Canvas:
    with canvas(9.5, 5.6) as drawing:
        panels = drawing.panels(len(GOALS) * len(FAMILIES), len(FAMILIES))
        for ax, (goal, family) in zip(panels, itertools.product(GOALS, FAMILIES), strict=True):
            own = runs[(runs["goal"] == goal) & (runs["family"] == family)]
            for (place, outcome), (k, method) in itertools.product(enumerate(OUTCOMES), enumerate(METHODS)):
                values = own.loc[own["method"] == method, outcome]
                x = place + 0.2 * (k - 1.5)
                spread = np.linspace(-0.05, 0.05, len(values))
                ax.plot(x + spread, values, ".", color=METHODS[method], alpha=0.35, markersize=4)
                half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
                label = None if place else method
                ax.errorbar(
                    x, values.mean(), half, fmt="osD^"[k], color=METHODS[method], capsize=3, label=label
                )
            ax.set_xticks(range(len(OUTCOMES)), OUTCOMES.values())
            ax.set(title=f"{FAMILIES[family]}: {GOALS[goal].lower()} cells", ylim=(-3, 103))
            ax.grid(axis="x", visible=False)
        drawing.figure.supylabel("Accuracy on the targets (%)", fontsize="medium")
        handles, labels = panels[0].get_legend_handles_labels()
        drawing.figure.legend(handles, labels, title="Cells added", loc="outside lower center", ncols=4)
    return drawing


def _method(runs: pd.DataFrame) -> list[Bullets | Command]:
    notes = [
        "A cell is a combination of factor values. The grid has 48 (shape, colour and texture), the "
        "tutorial's tinted digits 36, and spoken digits 60 (digit and speaker). A row is right if every "
        "factor is.",
        "Each seed draws cells that show every value. Each method adds the same number to them, and the "
        "network is trained afresh, from the same weights and for the same steps.",
        "Suggested is suggest_combinations. Rarest adds, one at a time, the cell whose values are in the "
        "fewest trained cells; it ignores the targets. None adds nothing.",
        "With all untrained cells as targets, each run is scored on the cells that it leaves untrained, so "
        "the methods are scored on partly different cells. Named targets are drawn at random, are the same "
        "for every method, and cannot be collected.",
        "adapt gets labelled rows of the trained cells, and unlabelled test rows of every cell, at the layer "
        "before the last hidden one.",
        f"The settings and the primary test were committed before seeds {runs['seed'].min()} to "
        f"{runs['seed'].max()} ran. The numbers of cells and the primary outcome were chosen on other seeds, "
        "by the accuracy with random cells. Up to five sizes were tried for each family. One rule for "
        "suggesting was tried here; it comes from an earlier prototype.",
        "The spoken digits are the Free Spoken Digit Dataset (Jakobovski/free-spoken-digit-dataset at "
        "26eb9aa, CC BY-SA 4.0). runs.csv has every run. This command makes it and this page again:",
    ]
    return [Bullets(notes), Command("python experiments/collecting.py RECORDINGS --out runs/collecting")]
