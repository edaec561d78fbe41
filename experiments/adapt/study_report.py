"""The report of study.py, made from its table of runs."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import repdiag
from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import canvas
from repdiag.report.document import Command, Document, Paragraph, Picture, Section, Tabular, write_markdown

MODEL, RIVAL = "the model, and its confidence", "nearest predicted code"
PROPOSED, LATER = "adapt without its fallback", "predict"
BARE, CALIBRATED = "adapt without the model's answers", "adapt with labelled_answers"
BY_COVERAGE = {"the model": MODEL, "nearest code": RIVAL, "step 1": "step 1 alone", "adapt": "adapt"}
FAR_OFF = 0.15
CLOSE = 0.05
FAMILIES = {
    "grid": "The grid",
    "digits": "Tinted digits",
    "speech": "Spoken digits",
    "verbs": "Spanish verbs",
}
ARMS = {
    "mixed": "The new rows are of every combination, in equal shares.",
    "new only": "The new rows are of untrained combinations only. Only the restricted answer is told so.",
    "trained only": "The new rows are of trained combinations only, so any change can only do harm.",
    "drift": "As mixed, with half a standard deviation added to every value of every new input.",
}
NOTES = [
    "Each network is small, with a head for each factor, and is trained on random combinations that show "
    "every value. The methods get its validation rows with their labels, and other rows without. They read "
    "the layer before the last hidden one, except for the refitted last layer. Accuracy is exact, in "
    "percent. A miss is the absolute difference between an estimate and the model's accuracy on the same "
    "rows. Row AUC is the chance that a row which the model gets wrong is ranked below one that it gets "
    "right.",
    "Recombination and the factored model train a new network, on the grid only. Recombination moves codes "
    "into every untrained combination, so it trains on their labels. Only adapt's warnings are counted: "
    "the forecast has warnings too, and the other rivals have none.",
    "About 15 variants of the method were tried in a prototype, and about 45 more, with some 35 signs of "
    "failure, on seeds 0 to 5 of these four families and of tinted MNIST. So the seeds here are fresh, but "
    "the families and the kind of drift are not.",
]


def write_report(runs: pd.DataFrame, out: Path) -> None:
    runs = runs.assign(miss=runs["error"].abs())
    mixed = runs[runs["arm"] == "mixed"]
    adapted = runs[runs["method"] == "adapt"]
    sections = [
        Section(title, [_methods(mixed[mixed["family"] == name], ARMS["mixed"])])
        for name, title in FAMILIES.items()
    ]
    sections += [
        Section(f"All families: {arm}", [_methods(_shared(runs[runs["arm"] == arm]), text)])
        for arm, text in ARMS.items()
    ]
    sections += [
        Section("Warnings", [_warnings(adapted)]),
        Section("By coverage, with mixed rows", [_by_coverage(mixed)]),
        Section("Does HE predict accuracy after adapting?", [_he(adapted[adapted["arm"] == "mixed"])]),
        Section(
            "Method",
            [*map(Paragraph, NOTES), Command("python experiments/adapt/study.py --out reports/adapt")],
        ),
    ]
    document = Document(
        "Adapting to new combinations",
        [_primary(mixed), _estimates(adapted)],
        sections,
        question="Without labels, can answers on new combinations be mended, and their accuracy be told?",
        evidence=[_picture(mixed)],
    )
    write_markdown(document, out / "README.md")


def _shared(runs: pd.DataFrame) -> pd.DataFrame:
    """The methods that every family has."""
    return runs[runs.groupby("method")["family"].transform("nunique") == len(FAMILIES)]


def _primary(mixed: pd.DataFrame) -> str:
    new, trained = (
        mixed.pivot_table(index="seed", columns="method", values=name) for name in ("new", "trained")
    )
    test = stats.ttest_rel(new["adapt"], new[RIVAL])
    low, high = 100 * np.array(test.confidence_interval())
    return (
        f"Primary test: on new combinations, adapt is right on {new['adapt'].mean():.1%} of rows, and the "
        f"{RIVAL} on {new[RIVAL].mean():.1%}. The difference is {(low + high) / 2:.1f} points (95% interval "
        f"{low:.1f} to {high:.1f}; p = {test.pvalue:.2g}, paired over {len(new)} seeds). The model itself "
        f"has {new[MODEL].mean():.1%}. On trained combinations, adapting takes accuracy from "
        f"{trained[MODEL].mean():.1%} to {trained['adapt'].mean():.1%}."
    )


def _estimates(adapted: pd.DataFrame) -> str:
    far_off, close = adapted[adapted["miss"] > FAR_OFF], adapted.query("miss <= @CLOSE and arm != 'drift'")
    return (
        f"Over all four arms, the estimate missed by more than 15 points in {len(far_off)} of "
        f"{len(adapted)} fits, and {(far_off['warnings'] == 0).sum()} of those came with no warning. Of the "
        f"{len(close)} fits without drift that came within 5 points, {(close['warnings'] > 0).sum()} had a "
        "warning all the same."
    )


def _percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{100 * share:.1f}"


def _methods(runs: pd.DataFrame, caption: str) -> Tabular:
    rows = []
    for method, own in runs.groupby("method", sort=False):
        estimates = own.dropna(subset="miss")
        silent = (estimates["miss"] > FAR_OFF) & ~(estimates["warnings"] > 0)
        rows.append(
            {
                "method": method,
                "new": _percent(own["new"].mean()),
                "trained": _percent(own["trained"].mean()),
                "miss": _percent(own["miss"].mean()),
                "row AUC": "–" if own["auc"].isna().all() else f"{own['auc'].mean():.2f}",
                "miss over 15, unwarned": f"{silent.sum()} of {len(estimates)}" if len(estimates) else "–",
            }
        )
    return Tabular(rows, f"{caption} The columns new and trained give the accuracy on such combinations.")


def _warnings(adapted: pd.DataFrame) -> Tabular:
    rows = []
    for (arm, family), own in adapted.groupby(["arm", "family"], sort=False):
        warned, far_off = own["warnings"] > 0, own["miss"] > FAR_OFF
        rows.append(
            {
                "arm": arm,
                "family": FAMILIES[family],
                "mean error": f"{100 * own['error'].mean():+.1f}",
                "warned": f"{warned.sum()} of {len(own)}",
                "miss over 15": int(far_off.sum()),
                "of those, unwarned": int((far_off & ~warned).sum()),
            }
        )
    rows.sort(key=lambda row: list(ARMS).index(row["arm"]))
    return Tabular(rows, "The fits of adapt. A positive error is an estimate that is too high.")


def _by_coverage(mixed: pd.DataFrame) -> Tabular:
    rows = []
    for (family, cells), own in mixed.groupby(["family", "cells"], sort=False):
        means = own.groupby("method")[["new", "miss"]].mean()
        row = {"family": FAMILIES[family], "trained combinations": int(cells)}
        row |= {name: _percent(means.loc[method, "new"]) for name, method in BY_COVERAGE.items()}
        rows.append(row | {"adapt's miss": _percent(means.loc["adapt", "miss"])})
    return Tabular(rows, "Accuracy on new combinations.")


def _he(adapted: pd.DataFrame) -> Paragraph:
    table = adapted[["seed", "new", "he"]].assign(setting=adapted["family"] + adapted["cells"].astype(str))
    effect = repdiag.regress(table, outcome="new", predictors="he", controls="setting", cluster="seed")["he"]
    return Paragraph(
        f"An exploratory test, on {len(table)} networks. Given the family and the coverage, HE at the same "
        f"layer has a slope of {effect.slope:.2f} on adapted accuracy (p = {effect.p:.2g}), and a partial "
        f"R², cross-validated by seed, of {effect.r2_partial:.2f}."
    )


def _picture(mixed: pd.DataFrame) -> Picture:
    styles = {MODEL: (-0.2, GREY), "adapt": (0.2, COLOURS[0])}
    with canvas(9, 3.4) as drawing:
        found, mended = drawing.figure.subplots(1, 2, sharey=True)
        means = mixed.pivot_table(index="family", columns="method", values="new").loc[list(FAMILIES)]
        places = np.arange(len(means))
        for method, (shift, colour) in styles.items():
            drawn = mended.barh(places + shift, 100 * means[method], 0.4, color=colour)
            mended.bar_label(drawn, fmt="%.0f", padding=2)
        mended.set_yticks(places, FAMILIES.values())
        mended.set(xlabel="Accuracy on new combinations (%)", xlim=(0, 100), title="Mended")
        mended.invert_yaxis()

        for method, (shift, colour) in styles.items():
            own = mixed[mixed["method"] == method]
            heights = own["family"].map(list(FAMILIES).index) + shift
            found.scatter(100 * own["error"], heights, s=14, color=colour, alpha=0.6)
        found.axvline(0, color="black", linewidth=0.8)
        found.set(xlabel="Estimated minus true accuracy of the model (points)", title="Found")
        drawing.legend(mended.containers, ["the model, and its confidence", "adapt"])
    return drawing.picture("primary", "Left: a dot for each network. Right: means over seeds and coverage.")
