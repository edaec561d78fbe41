"""The report of study.py, made from its table of runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import stats

from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import canvas
from repdiag.report.document import Command, Document, Paragraph, Picture, Section, Tabular, write_markdown

DATA = {
    "add-jump": "SCAN add-jump",
    "around-right": "SCAN around-right",
    "length": "SCAN length",
    "MCD1": "SCAN MCD1",
    "mini": "Mini grammar",
    "COGS": "COGS",
    "GeoQuery": "GeoQuery",
}
ARMS = ("plain", "retrained")
KINDS = {
    "lexical": "The 18 lexical kinds",
    "obj_pp_to_subj_pp": "A phrase on the subject",
    "pp_recursion": "Deeper prepositional phrases",
    "cp_recursion": "Deeper clauses",
}
SIGNALS = {
    "error_apart": "Rule error, on recombined commands",
    "doubt_apart": "One less the confidence, on those commands",
    "he": "HE",
    "error": "Rule error, on the held-out commands",
}
SLACK = 0.02
NOTES = [
    "Each network is the scan task's Transformer, trained from scratch. A plain one sees the training "
    "pairs. A retrained one sees as many recombined pairs again, for twice the steps, and uses no rule at "
    "test time. In the mini grammar, recombining leaves out the held-out pairs. The rules always come from "
    "the original pairs.",
    "No arm separates the new pairs from the further steps. On GeoQuery, where recombining makes almost no "
    "test pair and the plain networks train briefly, the retrained networks' gain may be the steps' alone.",
    "COGS is scored on 2,100 rows of its generalization set, with variable-free outputs. Its familiar "
    "inputs are its development set. GeoQuery holds out query templates. A row with a word that training "
    "lacks is scored, and left unchecked. ATC is average thresholded confidence, calibrated on trained "
    "inputs.",
    "The method and the settings were developed on seed 0, with the same test sets of SCAN and GeoQuery, "
    "and other rows of COGS's. So the seeds are fresh, and the data sets are not. We trained about 30 "
    "networks, and tried three ways of finding phrases and three of drawing new pairs. The limit of 12 "
    "nested phrases was chosen knowing that COGS goes that deep. Around-right has twice the steps of the "
    "other splits, and a higher learning rate: six settings were tried for it, and judged by held-out "
    "accuracy on seed 0.",
]


def write_report(runs: pd.DataFrame, out: Path) -> None:
    runs = runs.assign(
        contained=(runs["low"] - SLACK <= runs["model"]) & (runs["model"] <= runs["high"] + SLACK)
    )
    heldout = runs[runs["inputs"] == "held out"]
    mini = _mini_signals(runs)
    command = Command("python experiments/sequences/study.py --data FOLDER --out reports/sequences")
    sections = [
        Section("Accuracy on each data set", [_main_table(heldout)]),
        Section("Does the range hold?", [_ranges(heldout)]),
        Section("Does mending do harm?", [_harm(runs)]),
        Section("COGS by kind", [_kinds(heldout[heldout["data"] == "COGS"])]),
        Section("What predicts accuracy in the mini grammar?", [_signals(mini), _coverage(heldout)]),
        Section("Is the retrained networks' HE lower?", [_he(heldout)]),
        Section("Method", [*map(Paragraph, NOTES), command]),
    ]
    document = Document(
        "Rules for sequences",
        [_answer(heldout), _overview(runs, heldout), _primary(mini)],
        sections,
        question="Can a training set's rules estimate a model's accuracy, mend it, and train a better one?",
        evidence=[_picture(heldout, mini)],
    )
    write_markdown(document, out / "README.md")


def _percent(share: float) -> str:
    """Never rounded up to 100, which would say that nothing failed."""
    return "–" if pd.isna(share) else f"{100 if share == 1 else min(100 * share, 99.9):z.1f}"


def _arms(runs: pd.DataFrame, data: str) -> list[pd.DataFrame]:
    """The plain networks and the retrained ones, by seed."""
    own = runs[runs["data"] == data].set_index("seed").sort_index()
    return [own[own["recombine"] == recombine] for recombine in (0, 1)]


def _main_table(heldout: pd.DataFrame) -> Tabular:
    rows = []
    for data, name in DATA.items():
        plain, retrained = _arms(heldout, data)
        means, after = plain.mean(numeric_only=True), retrained["model"]
        rows.append(
            {
                "data": name,
                "seeds": len(plain),
                "the model": _percent(means["model"]),
                "confidence": _percent(means["confidence"]),
                "ATC": _percent(means["atc"]),
                "our range": f"{_percent(means['low'])} to {_percent(means['high'])}",
                "mended": _percent(means["mended"]),
                "rules alone": _percent(means["rules_alone"]),
                "retrained": f"{_percent(after.mean())} ({_percent(after.min())} to {_percent(after.max())})",
                "test pairs produced": _percent(retrained["produced"].mean()),
            }
        )
    caption = (
        "Exact accuracy on held-out inputs, and estimates of the model's, in percent: means over seeds, "
        "with the worst and best retrained network. The last column is the share of test pairs that "
        "recombining produced."
    )
    return Tabular(rows, caption)


def _answer(heldout: pd.DataFrame) -> str:
    """What mending and retraining did on the two data sets that the rules alone do not solve."""
    sentences = []
    for data in ("COGS", "GeoQuery"):
        plain, retrained = _arms(heldout, data)
        gains = 100 * (plain["mended"] - plain["model"])
        low, high = stats.ttest_1samp(gains, 0).confidence_interval()
        sentences.append(
            f"On {data}, mending took accuracy from {_percent(plain['model'].mean())}% to "
            f"{_percent(plain['mended'].mean())}% (95% interval of the gain {low:.1f} to {high:.1f} points, "
            f"{len(plain)} seeds). The rules alone gave {_percent(plain['rules_alone'].mean())}%, and "
            f"retraining {_percent(retrained['model'].mean())}%."
        )
    return " ".join(sentences)


def _overview(runs: pd.DataFrame, heldout: pd.DataFrame) -> str:
    inexact = heldout[heldout["rules_alone"] < 1]
    loss = (runs["model"] - runs["mended"]).max()
    return (
        f"The range held the held-out accuracy, within 2 points, for {heldout['contained'].sum()} of "
        f"{len(heldout)} networks. Where the rules alone answer every row it cannot miss, so the test is in "
        f"the other {len(inexact)}, of which it held for {inexact['contained'].sum()}. The most that any "
        f"network lost by mending, on any kind of input, was {_percent(max(0, loss))} points."
    )


def _ranges(heldout: pd.DataFrame) -> Tabular:
    rows = []
    for data, name in DATA.items():
        for arm, own in zip(ARMS, _arms(heldout, data), strict=True):
            means = own.mean(numeric_only=True)
            aucs = ["–" if pd.isna(means[auc]) else f"{means[auc]:.2f}" for auc in ("auc", "confidence_auc")]
            rows.append(
                {
                    "data": f"{name}, {arm}",
                    "accuracy": _percent(means["model"]),
                    "range": f"{_percent(means['low'])} to {_percent(means['high'])}",
                    "held": f"{own['contained'].sum()} of {len(own)}",
                    "checked": _percent(means["checked"]),
                    "passed but wrong": _percent(means["passed_but_wrong"]),
                    "row AUC": aucs[0],
                    "confidence's AUC": aucs[1],
                    "questions a row": f"{means['questions']:.1f}",
                }
            )
    caption = (
        "Held-out inputs, in percent. A row has passed but is wrong if it is checked and agrees with the "
        "rules, and its answer is not the true one. Row AUC is how well disagreeing picks out the wrong "
        "answers."
    )
    return Tabular(rows, caption)


def _harm(runs: pd.DataFrame) -> Tabular:
    rows = []
    for (inputs, data), own in runs[runs["inputs"] != "recombined"].groupby(["inputs", "data"]):
        plain, retrained = _arms(own, data)
        rows.append(
            {
                "data": DATA[data],
                "inputs": inputs,
                "plain, and mended": f"{_percent(plain['model'].mean())}, {_percent(plain['mended'].mean())}",
                "retrained, and mended": ", ".join(map(_percent, retrained[["model", "mended"]].mean())),
                "least gain": _percent((own["mended"] - own["model"]).min()),
                "most spoilt": _percent(own["spoilt"].max()),
            }
        )
    caption = (
        "In percent of rows. The last two columns are the worst of any one network. A spoilt answer was "
        "right before mending. A trained input gets its training answer, so there mending cannot lose."
    )
    return Tabular(rows, caption)


def _kinds(cogs: pd.DataFrame) -> Tabular:
    plain, retrained = _arms(cogs, "COGS")
    rows = []
    for kind, name in KINDS.items():
        columns = {"the model": plain[f"model_{kind}"], "mended": plain[f"mended_{kind}"]}
        columns["retrained"] = retrained[f"model_{kind}"]
        rows.append({"kind": name} | {title: _percent(shares.mean()) for title, shares in columns.items()})
    return Tabular(rows, "Exact accuracy, in percent. The last three are the structural kinds.")


def _mini_signals(runs: pd.DataFrame) -> pd.DataFrame:
    """For each plain network of the mini grammar, its held-out accuracy and what might predict it."""
    plain = runs.query("data == 'mini' and recombine == 0").set_index("seed")
    heldout, apart = plain[plain["inputs"] == "held out"], plain[plain["inputs"] == "recombined"]
    signals = {
        "error_apart": 1 - apart["high"],
        "doubt_apart": 1 - apart["confidence"],
        "error": 1 - heldout["high"],
    }
    return heldout[["pairs", "model", "he"]].assign(**signals)


def _effect(mini: pd.DataFrame, signal: str) -> dict:
    coverage = smf.ols("model ~ C(pairs)", mini).fit()
    both = smf.ols(f"model ~ C(pairs) + {signal}", mini).fit()
    low, high = both.conf_int().loc[signal]
    return {
        "slope": f"{both.params[signal]:.2f}",
        "95% interval": f"{low:.2f} to {high:.2f}",
        "p": f"{both.pvalues[signal]:.2g}" if both.pvalues[signal] > 1e-12 else "below 1e-12",
        "R² added": f"{both.rsquared - coverage.rsquared:.2f}",
        "partial R²": f"{1 - both.ssr / coverage.ssr:.2f}",
    }


def _primary(mini: pd.DataFrame) -> str:
    effect, rival = _effect(mini, "error_apart"), _effect(mini, "he")
    return (
        "Primary test: in the mini grammar, once coverage is known, does the share of answers that break a "
        f"rule, on commands with no held-out pair, predict held-out accuracy? Over {len(mini)} networks its "
        f"slope is {effect['slope']} (95% interval {effect['95% interval']}; p = {effect['p']}), and its "
        f"partial R² {effect['partial R²']}. HE's is {rival['partial R²']} (p = {rival['p']})."
    )


def _signals(mini: pd.DataFrame) -> Tabular:
    rows = [{"signal": name, **_effect(mini, signal)} for signal, name in SIGNALS.items()]
    caption = (
        "Each signal alone, beside coverage, which has an R² of "
        f"{smf.ols('model ~ C(pairs)', mini).fit().rsquared:.2f}. The figures are in sample. The last row "
        "is no finding: the rules give every held-out command its true answer, so that error is one less "
        "the accuracy."
    )
    return Tabular(rows, caption)


def _coverage(heldout: pd.DataFrame) -> Tabular:
    rows = []
    for pairs, own in heldout.groupby("pairs"):
        plain, retrained = _arms(own, "mini")
        accuracies = {
            "the model": _percent(plain["model"].mean()),
            "retrained": _percent(retrained["model"].mean()),
        }
        rows.append({"trained pairs, of 40": int(pairs), "seeds": len(plain), **accuracies})
    return Tabular(rows, "Held-out accuracy, in percent. Recombining fills in the unused pairs only.")


def _he(heldout: pd.DataFrame) -> Tabular:
    rows = []
    for data, name in DATA.items():
        plain, retrained = (arm["he"] for arm in _arms(heldout, data))
        if plain.notna().all():
            test = stats.ttest_rel(retrained, plain)
            low, high = test.confidence_interval()
            change = {"change": f"{(low + high) / 2:+.3f}", "95% interval": f"{low:.3f} to {high:.3f}"}
            means = {"plain": f"{plain.mean():.3f}", "retrained": f"{retrained.mean():.3f}"}
            rows.append({"data": name, **means, **change, "p": f"{test.pvalue:.2g}"})
    caption = (
        "HE of a verb with its modifier at layer 0, on pairs that are not held out, paired by seed. The "
        "tests are exploratory and uncorrected, and a retrained network has also had twice the steps."
    )
    return Tabular(rows, caption)


def _picture(heldout: pd.DataFrame, mini: pd.DataFrame) -> Picture:
    with canvas(9, 3.8) as drawing:
        accuracy, predicted = drawing.figure.subplots(1, 2, width_ratios=(3, 2))
        means = heldout.groupby(["recombine", "data"]).mean(numeric_only=True)
        plain, retrained = means.loc[0].loc[list(DATA)], means.loc[1].loc[list(DATA)]
        bars = {
            "the model": (plain["model"], GREY),
            "rules alone": (plain["rules_alone"], COLOURS[5]),
            "mended": (plain["mended"], COLOURS[0]),
            "retrained": (retrained["model"], COLOURS[1]),
        }
        places = np.arange(len(DATA))
        for number, (shares, colour) in enumerate(bars.values()):
            accuracy.barh(places + 0.2 * (number - 1.5), 100 * shares, 0.2, color=colour)
        accuracy.set_yticks(places, DATA.values())
        accuracy.set(xlabel="Held-out accuracy (%)", xlim=(0, 100))
        accuracy.invert_yaxis()

        within = mini[["error_apart", "model"]] - mini.groupby("pairs")[["error_apart", "model"]].transform(
            "mean"
        )
        predicted.scatter(100 * within["error_apart"], 100 * within["model"], s=18, color=GREY)
        predicted.set(xlabel="Rule error (points)", ylabel="Held-out accuracy (points)")
        drawing.legend(accuracy.containers, list(bars))
    caption = (
        "Left: means over seeds. Right: the primary test's networks, each less the mean at its coverage."
    )
    return drawing.picture("primary", caption)
