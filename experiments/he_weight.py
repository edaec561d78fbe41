"""Can the HE loss's weight be chosen without held-out labels?

    python experiments/he_weight.py reports/he-regularizer/runs.csv

Each rule picks one weight for each seed, 0 included, from figures that need no held-out label. The table has
the held-out accuracy of the picked runs, and its paired difference from a fixed weight of 0.5, in points.
The rules were named in he-regularizer.toml before the study ran. p is corrected by Holm's method.
"""

import argparse

import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

FIXED_WEIGHT = 0.5


def largest_harmless(runs: pd.DataFrame) -> float:
    """The largest weight that costs at most one point of accuracy on trained pairs."""
    harmless = runs["seen_exact"] >= runs.loc[0, "seen_exact"] - 0.01
    return runs.index[harmless].max()


RULES = {
    "highest heldout_agreement": lambda runs: runs["heldout_agreement"].idxmax(),
    "highest confidence": lambda runs: runs["confidence"].idxmax(),
    "lowest he_untouched": lambda runs: runs["he_untouched"].idxmin(),
    "largest that keeps seen_exact": largest_harmless,
}


def score_rules(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    weighted = table[table["arm"].isin(["no loss", "HE loss"])]
    for teacher, own in weighted.groupby("teacher"):
        seeds = [runs.set_index("he_reg").sort_index() for _, runs in own.groupby("seed")]
        fixed = pd.Series([100 * runs.loc[FIXED_WEIGHT, "heldout_exact"] for runs in seeds])
        for name, rule in RULES.items():
            picked = pd.Series([100 * runs.loc[rule(runs), "heldout_exact"] for runs in seeds])
            test = stats.ttest_rel(picked, fixed)
            low, high = test.confidence_interval()
            figures = {"accuracy": picked.mean(), "difference": (picked - fixed).mean()}
            figures |= {"ci_low": low, "ci_high": high, "p": test.pvalue}
            rows.append({"teacher": teacher, "rule": name} | figures)
    scores = pd.DataFrame(rows)
    return scores.assign(p=multipletests(scores["p"], method="holm")[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="The study's runs.csv.")
    print(score_rules(pd.read_csv(parser.parse_args().table)).round(4).to_string(index=False))
