"""How accurate a run's model is: overall, for each combination, and for each value of a part."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from repdiag.core.estimate import wilson
from repdiag.report.cells import Estimate, is_missing, show, show_share
from repdiag.report.run.findings.words import counted
from repdiag.report.run.results import Results
from repdiag.runs.evaluation import Exhibit, Heatmap, Table
from repdiag.stats.table.columns import listing

_MOST_NAMED = 3
_MOST_LISTED = 50
_LARGEST_GRID = (30, 14)  # rows and columns of a heat map whose numbers can still be read


class Accuracy:
    """Shares of right answers: the run's own outcomes, or else what its rows add up to, or else None.

    Attributes:
        seen, heldout: On the rows that are not held out, and on those that are.
        estimate: Of `heldout`, made without its labels.
        holds_out_rows: Whether any are held out.
        holds_out_combinations: And not, say, the longest inputs, or further rows of seen combinations.
        marks: 1 or 0 for each scored row, by its parts. Empty for a built-in task, which records a sample.
        tested: Those of the held-out rows or, with none, all.
        by_combination: The accuracy of each combination that is tested, from the lowest up.
    """

    def __init__(self, results: Results) -> None:
        evaluation, codes = results.evaluation, results.codes
        correct = evaluation.answers.correct if evaluation.answers and not results.run.networks else []
        names = codes.part_names if codes.groups.ndim == 2 else ["combination"]
        parts = pd.MultiIndex.from_arrays(codes.groups.reshape(len(codes), -1).T, names=names)
        marks = pd.Series(correct or np.nan, parts, float)
        self.holds_out_rows = bool(codes.heldout.any())
        self.marks = marks.dropna()
        self.tested = marks[codes.heldout].dropna() if self.holds_out_rows else self.marks

        scores = self.tested.groupby(self.tested.index.to_flat_index()).mean()
        if self.tested.empty:
            shares = {item.ids: item.exact for item in evaluation.combinations if item.status == "heldout"}
            scores = pd.Series(shares, dtype=float)
        has_parts = not results.run.plan.no_composition
        self.by_combination = scores.sort_values(kind="stable") if has_parts else scores[:0]
        is_new = ~parts[codes.heldout].isin(parts[~codes.heldout])
        self.holds_out_combinations = bool(has_parts and self.holds_out_rows and is_new.all())

        def share(outcome: str, rows: np.ndarray) -> float | None:
            value = evaluation.outcomes.get(outcome, marks[rows].mean())
            return value if value is not None and 0 <= value <= 1 else None  # a user's may be a percentage

        self.seen, self.heldout = share("seen_exact", ~codes.heldout), share("heldout_exact", codes.heldout)
        facts = evaluation.facts("estimate") or {}
        has_estimate = facts.get("method") is not None and facts.get("trusted", True)
        self.estimate = facts["signals"]["forecast"]["value"] if has_estimate else None
        self.mended = facts["mended"] if has_estimate else None


def accuracy_paragraph(results: Results, accuracy: Accuracy) -> str:
    """How often the model is right, and how sure that is. Empty if the run has no outcome."""
    share, tested = accuracy.heldout, accuracy.tested
    if share is not None:
        heldout, seen = "of held-out inputs", "of seen ones"
        if accuracy.holds_out_combinations:
            heldout, seen = "of inputs from held-out combinations", "from seen ones"
        text = f"The model is right on {show_share(share)} {heldout}"
        text += "." if accuracy.seen is None else f", and on {show_share(accuracy.seen)} {seen}."
        if math.isclose(tested.mean(), share):  # a user's own outcome may be of other rows
            text += f" Held out, that is {counted(share, len(tested))}."
        return " ".join([text, *results.words.certainty])
    if accuracy.seen is not None:
        inputs = "inputs that are not held out" if accuracy.holds_out_rows else "inputs"
        text = f"The model is right on {show_share(accuracy.seen)} of the {inputs}"
        is_counted = math.isclose(tested.mean(), accuracy.seen)
        return f"{text}: {counted(accuracy.seen, len(tested))}." if is_counted else f"{text}."

    outcomes = results.evaluation.outcomes  # a user's own, whose scale is not known
    figures = []
    for name in results.run.plan.primary or outcomes:
        if not name.startswith("adapted_") and not is_missing(outcomes.get(name)):
            figures.append(f"{show(outcomes[name])} on {name}")
    return f"The model scores {listing(figures[:_MOST_NAMED])}." if figures else ""


def worst_combinations(accuracy: Accuracy) -> str:
    """Names only those that are worse than every combination that it leaves out."""
    scores = accuracy.by_combination
    if len(scores) < 2:
        return ""
    noun = "held-out combination" if accuracy.holds_out_combinations else "combination"
    rows = " on the held-out rows" if accuracy.holds_out_rows and not accuracy.holds_out_combinations else ""
    lowest = scores.iloc[0]
    if lowest == scores.iloc[-1]:
        return f"Every {noun} is at {show_share(lowest)}{rows}."
    of_all = f"Of {len(scores):,} {noun}s"
    worst = scores[scores < (scores.iloc[_MOST_NAMED] if len(scores) > _MOST_NAMED else 1)]
    if worst.empty:
        tied = (scores == lowest).sum()
        return f"{of_all}, {tied:,} tie for the lowest accuracy{rows}, {show_share(lowest)}."

    sizes = Counter(accuracy.tested.index)
    named = []
    for ids, share in worst.items():
        count = f" ({round(share * sizes[ids]):,} of {sizes[ids]:,})" if sizes else ""
        named.append(f"({', '.join(map(str, ids))}) at {show_share(share)}{count}")
    parts = accuracy.marks.index.names
    by = f", by {listing(parts)}," if len(parts) > 1 else ""
    return f"{of_all}, the worst{rows}{by} {'are' if len(named) > 1 else 'is'} {listing(named)}."


def by_part(accuracy: Accuracy) -> tuple[str, list[Exhibit]]:
    """Each part's accuracy over its values: a sentence with its lowest and its highest, and a table."""
    marks = accuracy.marks
    if marks.index.nlevels < 2 or marks.nunique() < 2:
        return "", []
    sentences, rows = [], []
    for level, part in enumerate(marks.index.names):
        values = marks.groupby(level=level).agg(["mean", "sum", "size"]).sort_values("mean", kind="stable")
        if values["mean"].nunique() > 1:
            sentences.append(f"By {part}, right answers range from {_end(values, 0)} to {_end(values, -1)}.")
        for value, share, right, total in values.head(_MOST_LISTED // marks.index.nlevels).itertuples():
            row = {"part": part, "value": str(value), "right": int(right), "of": total}
            rows.append(row | {"accuracy": Estimate(share, wilson(right, total))})
    caption = "Each part's values from the worst up, over all the scored rows, with 95% intervals."
    if len(rows) < sum(marks.index.remove_unused_levels().levshape):
        caption += " The best are left out."
    return " ".join(sentences), [Table("Accuracy by part", caption, rows)]


def _end(values: pd.DataFrame, place: int) -> str:
    """The count at one end of a sorted table, for all the values that tie there: "0 of 50 (reverse)"."""
    tied = values[values["mean"] == values["mean"].iloc[place]]
    names = listing(map(str, tied.index)) if len(tied) <= _MOST_NAMED else f"{len(tied):,} of its values"
    return f"{tied['sum'].sum():,.0f} of {tied['size'].sum():,} ({names})"


def by_combination(results: Results, accuracy: Accuracy) -> list[Exhibit]:
    """Where rows were scored: a heat map of two parts if that can be read, or else a list."""
    title, names = "Accuracy by combination", accuracy.marks.index.names
    combinations = results.evaluation.combinations
    if results.evaluation.facts("scored_rows") is None or len(combinations) < 2:
        return []
    index = pd.MultiIndex.from_tuples([item.ids for item in combinations])
    shares = pd.Series([item.exact for item in combinations], index)
    heldout = pd.Series([item.status == "heldout" for item in combinations], index)
    sizes = index.levshape
    if len(sizes) == 2 and max(sizes) <= _LARGEST_GRID[0] and min(sizes) <= _LARGEST_GRID[1]:
        across = int(sizes[1] <= sizes[0])
        table = shares.unstack(across)
        heatmap = Heatmap(
            title,
            "Right answers in percent." + (" Held-out combinations are outlined." if heldout.any() else ""),
            table.to_numpy(np.float64),
            rows=list(map(str, table.index)),
            columns=list(map(str, table.columns)),
            row_title=names[1 - across],
            column_title=names[across],
            value_title="accuracy",
            marked=heldout.unstack(across, fill_value=False).to_numpy(bool).tolist(),
        )
        return [heatmap]

    rows = []
    for ids, share in shares.sort_values(kind="stable").head(_MOST_LISTED).items():
        rows.append({"combination": ", ".join(map(str, ids)), "accuracy": share})
        if heldout.any():
            rows[-1]["held out"] = "yes" if heldout[ids] else "no"
    caption = "The share of right answers in each combination, from the worst up."
    if len(rows) < len(shares):
        caption += f" Shown: {len(rows)} of {len(shares):,}. Others may tie with the last."
    return [Table(title, caption, rows)]
