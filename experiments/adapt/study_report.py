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
HARM = 0.03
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
}
RARE = ("rare 1%", "rare 5%")
NOTES = [
    "Each network is small, with a head for each factor, and is trained on random combinations that show "
    "every value. The methods get its validation rows with their labels, and other rows without. They read "
    "the layer before the last hidden one, except for the refitted last layer. Accuracy is exact, in "
    "percent. A miss is the absolute difference between an estimate and the model's accuracy on the same "
    "rows. Row AUC is the chance that a row which the model gets wrong is ranked below one that it gets "
    "right.",
    "Recombination and the factored model train a new network, on the grid only. Recombination moves codes "
    "into every untrained combination, so it trains on their labels. Those two networks are also the better "
    "ones that adapt is tried on. A perfect model is simulated, by giving the true values as its answers. In "
    "the arms that are told new, adapt gets rows of untrained combinations only, and all_new=True.",
    "Each network's drift has one strength s, drawn from 0.25 to 1.5. Shifted codes get one random vector of "
    "s standard deviations, scaled codes a factor of exp(s z / 2) for each column, where z is standard "
    "normal, and noisy codes s standard deviations of noise. In those three the model's answers stay as they "
    "were. Brighter and noisy inputs get s / 2 standard deviations, and pass through the network. Subjects "
    "are five noisy copies of one input, among labelled and new rows alike. New speakers are real: ten "
    "spoken digits pass through four filters, and the new rows are by two people who speak no other row.",
    "For rare groups, the lower and upper halves of two factors' values become a class and a background, in "
    "the digits, the speech and the verbs. The two agree in all but 1% or 5% of the training and labelled "
    "rows, and the network has one head, for the class. The last layer is refitted on ten balanced "
    "subsamples of the labelled rows, after Kirichenko and others (arXiv 2204.02937). No rival is tuned. "
    "Where the background is partly labelled, a third of the rows have it, and the rivals use only those.",
    "About 60 variants of the decoder and 35 signs of failure were tried when adapt was first written. About "
    "60 more variants, and some 130 settings of the rules for falling back and for withholding the estimate, "
    "were tried for drift and rare groups. All of that was on seeds 0 to 5 of these families and arms. So "
    "the seeds here are fresh, but the data sets and the kinds of drift are not. A first start on these "
    "seeds was stopped in its second seed, and discarded unread, to mend two faults that unit tests found.",
]


def write_report(runs: pd.DataFrame, out: Path) -> None:
    runs = runs.assign(miss=runs["error"].abs(), harmed=(runs["gain"] < -HARM).where(runs["gain"].notna()))
    mixed = runs[runs["arm"] == "mixed"]
    adapted = runs[runs["method"] == "adapt"]
    sections = [
        Section("Harm, in every arm", [_harm(runs)]),
        Section("Estimates, in every arm", [_estimates_by_arm(runs)]),
        Section("Rare groups", [_rare_groups(runs)]),
    ]
    for name, title in FAMILIES.items():
        sections.append(Section(title, [_methods(mixed[mixed["family"] == name], ARMS["mixed"])]))
    sections += [
        Section(f"All families: {arm}", [_methods(_shared(runs[runs["arm"] == arm]), text)])
        for arm, text in ARMS.items()
    ]
    sections += [
        Section("By coverage, with mixed rows", [_by_coverage(mixed)]),
        Section("Does HE predict accuracy after adapting?", [_he(adapted[adapted["arm"] == "mixed"])]),
        Section(
            "Method",
            [*map(Paragraph, NOTES), Command("python experiments/adapt/study.py --out reports/adapt")],
        ),
    ]
    document = Document(
        "Adapting to new and rare combinations",
        [_primary(runs), _new_combinations(mixed), _harmed(adapted), _estimates(adapted)],
        sections,
        question="Without labels, can answers be mended without harm, and their accuracy be told?",
        evidence=[_picture(mixed)],
    )
    write_markdown(document, out / "README.md")


def _shared(runs: pd.DataFrame) -> pd.DataFrame:
    """The methods that every family has."""
    return runs[runs.groupby("method")["family"].transform("nunique") == len(FAMILIES)]


def _primary(runs: pd.DataFrame) -> str:
    worst = runs[runs["arm"].isin(RARE)].pivot_table(index="seed", columns="method", values="worst")
    rival = worst.filter(regex="^reweighted|^last layer").mean().idxmax()
    test = stats.ttest_rel(worst["adapt"], worst[rival])
    low, high = 100 * np.array(test.confidence_interval())
    return (
        f"Primary test: with rare groups at 1% and 5%, the worst group is {worst['adapt'].mean():.1%} right "
        f"after adapt, and {worst[rival].mean():.1%} with the best rival ({rival}). The difference is "
        f"{(low + high) / 2:.1f} points (95% interval {low:.1f} to {high:.1f}; p = {test.pvalue:.2g}, paired "
        f"over {len(worst)} seeds). The model itself has {worst[MODEL].mean():.1%}."
    )


def _new_combinations(mixed: pd.DataFrame) -> str:
    means = mixed.groupby("method")[["new", "trained"]].mean()
    return (
        f"On mixed rows without drift, adapting takes new combinations from {means['new'][MODEL]:.1%} to "
        f"{means['new']['adapt']:.1%}, and trained ones from {means['trained'][MODEL]:.1%} to "
        f"{means['trained']['adapt']:.1%}."
    )


def _harmed(adapted: pd.DataFrame) -> str:
    by_arm = adapted.groupby("arm", sort=False)["harmed"]
    over = [f"{arm} ({_count(harmed)})" for arm, harmed in by_arm if harmed.mean() > 1 / 20]
    return (
        f"A run is harmed if it loses over 3 points against the model, on all rows. Over all "
        f"{by_arm.ngroups} arms, {_count(adapted['harmed'])} runs were harmed, and the greatest loss was "
        f"{-100 * adapted['gain'].min():.0f} points. Arms with more than 1 in 20: "
        f"{'; '.join(over) or 'none'}."
    )


def _estimates(adapted: pd.DataFrame) -> str:
    given = adapted["miss"].dropna()
    without_drift = adapted[adapted["arm"].isin(ARMS)]
    return (
        f"Over all arms, {_count(given > FAR_OFF)} estimates missed by more than 15 points, and the mean "
        f"miss was {100 * given.mean():.1f}. In the arms mixed, new only and trained only, "
        f"{_count(without_drift['miss'].notna())} runs got an estimate."
    )


def _count(flags: pd.Series) -> str:
    flags = flags.dropna()
    return f"{int(flags.sum())} of {len(flags)}" if len(flags) else "–"


def _percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{100 * share:.1f}"


def _methods(runs: pd.DataFrame, caption: str) -> Tabular:
    rows = []
    for method, own in runs.groupby("method", sort=False):
        rows.append(
            {
                "method": method,
                "new": _percent(own["new"].mean()),
                "trained": _percent(own["trained"].mean()),
                "harmed": _count(own["harmed"]),
                "miss": _percent(own["miss"].mean()),
                "row AUC": "–" if own["auc"].isna().all() else f"{own['auc'].mean():.2f}",
                "miss over 15": _count(own["miss"].dropna() > FAR_OFF),
            }
        )
    columns = "The columns new and trained are accuracies. Misses are of the estimates that were given."
    return Tabular(rows, f"{caption} {columns}")


def _harm(runs: pd.DataFrame) -> Tabular:
    rows = []
    for arm, own in runs.groupby("arm", sort=False):
        adapted, proposed, later = (own[own["method"] == method] for method in ("adapt", PROPOSED, LATER))
        rows.append(
            {
                "arm": arm,
                "harmed": _count(adapted["harmed"]),
                "gain": f"{100 * adapted['gain'].mean():+z.1f}",
                "fell back": _count(adapted["fell_back"]),
                "harmed without the fallback": _count(proposed["harmed"]),
                "gain without it": "–" if proposed.empty else f"{100 * proposed['gain'].mean():+z.1f}",
                "harmed by predict": _count(later["harmed"]),
            }
        )
    caption = (
        "Gain is in points over the model, on all rows. For predict, adapt was fitted on the mixed rows."
    )
    return Tabular(rows, caption)


def _estimates_by_arm(runs: pd.DataFrame) -> Tabular:
    rows = []
    for arm, own in runs.groupby("arm", sort=False):
        adapted, calibrated = (own[own["method"] == method] for method in ("adapt", CALIBRATED))
        rows.append(
            {
                "arm": arm,
                "given": _count(adapted["miss"].notna()),
                "miss": _percent(adapted["miss"].mean()),
                "miss over 15": _count(adapted["miss"].dropna() > FAR_OFF),
                "miss with labelled_answers": _percent(calibrated["miss"].mean()),
                "runs with a warning": _count(adapted["warnings"] > 0),
            }
        )
    return Tabular(rows, "The estimates of the model's accuracy that adapt gave.")


def _rare_groups(runs: pd.DataFrame) -> Tabular:
    rare = runs[runs["arm"].str.startswith("rare") & ~runs["method"].isin([PROPOSED, CALIBRATED])]
    rows = []
    for arm, own in rare.groupby("arm", sort=False):
        worst = own.groupby("method", sort=False)["worst"].mean().rename({MODEL: "the model"})
        rows.append({"arm": arm, **worst.map(_percent)})
    return Tabular(
        rows, "Accuracy in the worst of four groups. New rows are balanced, unless the arm says not."
    )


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
    return drawing.picture(
        "primary", "Left: a dot for each estimate given. Right: means over seeds and coverage."
    )
