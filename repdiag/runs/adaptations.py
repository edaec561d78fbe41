"""An adaptation as a run keeps it: figures for runs.csv, and sentences and exhibits for the report."""

import numpy as np
import pandas as pd

from repdiag.diagnostics.adaptation.heldout import RowsForAdapt
from repdiag.diagnostics.baselines import auc
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Evaluation, Heatmap

# The new columns, each of which is better when higher
COLUMNS = ("adapted_estimate", "adapted_exact", "adapted_seen_exact")
_SHOWN_COMBINATIONS = 24


def adaptation_evaluation(rows: RowsForAdapt | None, site: str) -> Evaluation:
    """Adapt to the held-out rows, and score the result on the factors that the model answers, or on all."""
    if rows is None:
        return Evaluation({})
    adaptation, warnings = rows.outcome
    if adaptation is None:
        reason = warnings[0].removeprefix("Not measured: ")
        return Evaluation({}, sentences=[f"There are no adapted answers. {reason}"])

    factors = list((rows.truth if rows.answers is None else rows.answers).columns)
    truth, adapted = rows.truth[factors], rows.adapted_answers()[factors]
    has_answer = adapted.notna().all(axis=1).to_numpy()
    right = pd.DataFrame({"adapted": (adapted == truth).all(axis=1)})
    outcomes = {"adapted_exact": float(right["adapted"][rows.heldout].mean())}
    if (seen := has_answer & ~rows.heldout).any():
        outcomes["adapted_seen_exact"] = float(right["adapted"][seen].mean())

    diagnostics = {}
    if rows.answers is not None and adaptation.accuracy is not None:
        right.insert(0, "model", (rows.answers == truth).all(axis=1))
        fails = ~right["model"][rows.heldout].to_numpy()
        diagnostics["adapted_estimate"] = adaptation.accuracy
        outcomes["adapted_estimate_miss"] = abs(adaptation.accuracy - float(1 - fails.mean()))
        if (area := auc(-adaptation.by_row["p_right"].to_numpy(), fails)) is not None:
            outcomes["adapted_estimate_auc"] = area.value

    seen_rows, heldout_rows = np.bincount(rows.heldout)
    sentence = (
        f"repdiag.adapt read the codes at {site}: {seen_rows:,} rows of seen combinations with their labels, "
        f"and {heldout_rows:,} held-out rows without. It was not told that those are all new, and took "
        f"{adaptation.new_share:.0%} of them to be."
    )
    return Evaluation(
        outcomes,
        diagnostics,
        [sentence],
        exhibits=[_by_combination(right[rows.heldout], rows.truth[rows.heldout])],
        answers=row_answers(len(truth), answers=rows.answers, truth=truth, adapted=adapted),
        warnings=[f"adapt: {warning}" for warning in warnings],
    )


def _by_combination(right: pd.DataFrame, truth: pd.DataFrame) -> Heatmap:
    table = right.groupby(truth.astype(str).agg(", ".join, axis=1)).mean()
    shown = table.sort_values(list(table.columns), kind="stable").head(_SHOWN_COMBINATIONS)
    caption = "Accuracy in percent, from the lowest up. The adapted answers used no held-out label."
    if len(shown) < len(table):
        caption += f" Shown: {len(shown)} of {len(table)} combinations."
    return Heatmap(
        "Adapted answers for each held-out combination",
        caption,
        shown.to_numpy(np.float64),
        rows=list(shown.index),
        columns=list(shown.columns),
        row_title="combination",
        column_title="",
        value_title="accuracy",
    )
