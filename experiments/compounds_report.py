"""The report of compounds.py. It holds aggregates only, so that it carries none of the ratings."""

from pathlib import Path

import numpy as np
import pandas as pd
from compounds_statistics import MEAN, spearman

from repdiag import InputError
from repdiag.core.files import write_file
from repdiag.core.plots import COLOURS
from repdiag.report.canvas import canvas

TITLE = "# HE and people's ratings of compounds"
SCORES = {"he": "HE, linear", "additive": "HE, additive", "cosine": "Cosine distance"}
TABLES = {
    "Scores": (
        "Each score is read at the block where it did best on the choosing half.",
        SCORES | {f"{name}_untrained": f"{text}, untrained" for name, text in SCORES.items()},
    ),
    "Paired differences": (
        "One ρ minus another, on the same compounds.",
        {
            "he-cosine": "Linear HE − cosine distance",
            "additive-cosine": "Additive HE − cosine distance",
            "he-he_untrained": "Linear HE − the same, untrained",
        },
    ),
    "Other explanations": (
        "A code's spread is its squared distance from the mean code. The confounds are its spread and norm, "
        "the two words' numbers of tokens (crossed), and how many compounds each word is in. A figure "
        "*given* something is a partial correlation. No block was chosen anew for these.",
        {
            "tokens": "Number of tokens alone",
            "spread": "Spread alone, at linear HE's block",
            "relative": "Linear HE over the compound's own spread",
            "he|confounds": "Linear HE, given the confounds",
            "additive|confounds": "Additive HE, given the confounds",
            "he|cosine": "Linear HE, given cosine distance",
            "additive|cosine": "Additive HE, given cosine distance",
        },
    ),
}
METHOD = [
    "Each word and each compound is run alone, and its code is the mean over its own tokens. GPT-2 first "
    'reads "The ", because its first position has a huge code. Blocks are counted from 1. The embedding '
    "layer is left out, since there a phrase is made of its words whatever it means.",
    "A compound's HE is its error under an operator that was fitted on other compounds. No rating enters "
    "the fit. There are few compounds for codes this wide, so the errors only rank the compounds, and "
    "also reflect how unlike the others a compound's words are.",
    "The intervals are from a jackknife in which compounds that share a word may be correlated. They are "
    "about other compounds like these, and leave out the choice of halves, folds and untrained weights, "
    "for which there was one seed. Nothing controls for how common a compound is in text, and the "
    "compounds are read outside any sentence.",
]


def require_ours(out: Path) -> None:
    """The report may replace an earlier one, and nothing else."""
    page = out / "README.md"
    ours = page.is_file() and page.read_bytes().startswith(TITLE.encode())
    if out.exists() and not ours and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is no report on compounds. Choose another folder with --out.")


def write_report(
    out: Path,
    results: pd.DataFrame,
    layers: pd.DataFrame,
    ratings: pd.Series,
    choosing: np.ndarray,
    reporting: np.ndarray,
) -> None:
    rated = ratings[reporting].to_numpy()
    ceiling = spearman(np.arange(len(rated)), np.sort(rated))
    last = results[results["model"] == results["model"].iloc[-1]].set_index("score")
    he, gap = last.loc["he"], last.loc["he-cosine"]
    follows = _by_sign(he, "rose with", "was not shown to follow", "fell with")
    against = _by_sign(gap, "did better than", "was not shown to differ from", "did worse than")
    where = "averaged over the models" if he["model"] == MEAN else f"in {he['model']}"
    headings = ["Data", *TABLES, "Method", "Files"]
    sections = [
        TITLE,
        "## Verdict",
        f"**A compound's HE {follows} how non-compositional people rated it.** Spearman's ρ for the linear "
        f"operator, {where}, is {_figure(he)}. This is the primary test. It {against} the cosine distance "
        f"between the phrase and the sum of its words: the difference is {_figure(gap)}.",
        "![Correlation with the ratings, by block and model](layers.png)",
        "## Contents",
        "\n".join(f"- [{heading}](#{heading.lower().replace(' ', '-')})" for heading in headings),
        "## Data",
        f"Of {len(ratings):,} compounds, {choosing.sum():,} chose the blocks, and {reporting.sum():,} others "
        f"give the figures. The halves share no word, which leaves out {(~choosing & ~reporting).sum():,}. "
        f"The reported ratings take {len(set(rated))} values, and {pd.Series(rated).value_counts().max():,} "
        f"have the commonest. With those ties, a score without ties can reach ρ = {ceiling:.2f} at most.",
        "Brackets hold 95% intervals, which are not corrected for their number. `experiments/compounds.py` "
        "wrote this page, and says where the published ratings come from.",
    ]
    for heading, (note, names) in TABLES.items():
        sections += [f"## {heading}", note, _table(results, names)]
    sections += [
        "## Method",
        *METHOD,
        "## Files",
        "[results.csv](results.csv) has the figures above. [layers.csv](layers.csv) has each block's HE, and "
        f"each score's ρ on both halves. HE came with a warning in {(layers['warnings'] != '').sum()} of its "
        f"{len(layers)} rows; the last column gives them.",
    ]
    write_file(out / "README.md", "\n\n".join(sections) + "\n")
    write_file(out / "layers.png", _plot(results, layers))
    for name, table in {"results": results, "layers": layers}.items():
        write_file(out / f"{name}.csv", table.to_csv(index=False, float_format="%.4f", lineterminator="\n"))


def _by_sign(row: pd.Series, above: str, across: str, below: str) -> str:
    return above if row["ci_low"] > 0 else below if row["ci_high"] < 0 else across


def _figure(row: pd.Series) -> str:
    return "{rho:z.2f} [{ci_low:.2f}, {ci_high:.2f}]".format(**row).replace("-", "−")


def _table(results: pd.DataFrame, names: dict[str, str]) -> str:
    models = list(results["model"].unique())
    lines = [["ρ", *models], ["---"] * (1 + len(models))]
    for name, text in names.items():
        rows = [row for _, row in results[results["score"] == name].iterrows()]
        lines.append([text, *(_figure(r) + pd.notna(r["layer"]) * f", block {r['layer']}" for r in rows)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _plot(results: pd.DataFrame, layers: pd.DataFrame) -> bytes:
    models, chosen = list(layers["model"].unique()), results.set_index(["model", "score"])
    with canvas(9.5, 4) as drawing:
        axes = drawing.figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
        for ax, model in zip(axes, models, strict=True):
            ax.axhline(0, color="black", linewidth=0.6)
            for k, (score, text) in enumerate(SCORES.items()):
                for network, style, label in (
                    ("trained", "-", text),
                    ("untrained", ":", f"{text}, untrained"),
                ):
                    own = layers[(layers["model"] == model) & (layers["network"] == network)]
                    ax.plot(own["layer"], own[f"rho_{score}_reporting"], style, color=COLOURS[k], label=label)
                row = chosen.loc[model, score]
                x = row["layer"] + 0.12 * (k - 1)  # so that intervals at one block do not hide each other
                ax.errorbar(x, row["rho"], row["ci_high"] - row["rho"], fmt="o", color=COLOURS[k], capsize=2)
            ax.set(title=model, xlabel="Block", xticks=own["layer"])
        axes[0].set_ylabel("Spearman's ρ with the ratings")
        drawing.figure.legend(
            *axes[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=len(SCORES),
            title="On the reporting half. Dots: the block chosen on the other half, with a 95% interval",
            frameon=False,
        )
    return drawing.png()
