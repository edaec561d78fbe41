"""`Forecast`: the one estimate of a model's held-out accuracy, whichever method made it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.codes import Codes
from repdiag.core.estimate import Estimate
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import are_true, are_untrained, average_thresholded_confidence
from repdiag.diagnostics.groups import read_groups

NO_ESTIMATE = "There is no estimate, and no answer is mended"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Forecast(Result):
    """What is expected of the held-out rows, without their labels.

    Attributes:
        method: "operator" if its code was patched in, or "adapt".
        accuracy: The estimate of the share that the model gets right. None if the method does not apply.
            Unless `trusted`, it is only the share of rows that agree. The first warning then says why.
        actual, repaired_accuracy: Where it is known which rows are right, the share before and after mending.
        baselines: Simpler estimates, each None where the output does not allow it: `confidence`, `atc` and
            `untrained_answers`.
        auc: With `actual`, how well each signal picks out the rows that fail.
        by_row: The held-out rows, indexed by their row in the data: `p_right`, whose mean is the estimate,
            `agrees` (mending keeps the answer) and `confidence`. Where they apply, also `error` (the squared
            distance from the operator's code, on HE's scale), `untrained_answer`, `correct` and
            `repaired_correct`.
        by_group: The means of those for each held-out combination, with its `rows` and its `forecast`.
        repaired: From `forecast`, the model's output for the held-out rows, mended, on the CPU. None stands
            in for an item that has no entry for each row, such as a loss.
        adaptation: The result of `adapt`, with the mended `answers` in the parts' values, if the
            estimate is by that method.
        trained_agreement: The share of trained rows that keep their answers with the operator's code, each
            predicted without its combination.
        control_agreement: That share when each trained row gets another row's code instead.
        trusted: Whether `accuracy` is an estimate. It is not if those two figures speak against it, or if
            the trained combinations do not determine the operator's code for some held-out row.
        site, codes: What was measured, with the model's answers.
        warnings: Reasons to doubt the forecast.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))
        >>> inputs = torch.nn.functional.one_hot(ids).flatten(1).float()
        >>> data = repdiag.Compositions(None, inputs, ids, heldout=ids[:, 0] == ids[:, 1])
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Unflatten(1, (2, 5)))
        >>> result = repdiag.forecast(model, data, "0")
        >>> result.by_row.index.tolist(), result.repaired.shape
        ([0, 6, 12, 18, 24], torch.Size([5, 2, 5]))
    """

    method: str
    accuracy: float | None = field(init=False)
    trusted: bool = False
    actual: float | None = field(init=False)
    repaired_accuracy: float | None = field(init=False)
    baselines: dict[str, float | None] = field(init=False, repr=False)
    auc: dict[str, Estimate] = field(init=False, repr=False)
    by_row: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    by_group: pd.DataFrame = field(init=False, repr=False)
    repaired: Any = field(default=None, repr=False)
    adaptation: Adaptation | None = field(default=None, repr=False)
    trained_agreement: float | None = field(default=None, repr=False)
    control_agreement: float | None = field(default=None, repr=False)
    site: str = field(repr=False)
    codes: Codes = field(repr=False)
    warnings: tuple[str, ...]
    _values: pd.DataFrame = field(repr=False)  # as from `part_values`
    _answers: pd.DataFrame | None = field(repr=False)  # the model's, as from `named_answers`

    def __post_init__(self) -> None:
        """Work out the figures from the method's own columns of `by_row`, and from what the codes know."""
        codes, heldout, values, answers = self.codes, self.codes.heldout, self._values, self._answers
        table = self.by_row.drop(columns="correct", errors="ignore")
        if table.empty:
            table = pd.DataFrame({"p_right": np.nan, "agrees": pd.array([None] * heldout.sum(), "boolean")})
        table.index = pd.Index(np.flatnonzero(heldout), name="row")
        table["confidence"] = np.nan if codes.confidence is None else codes.confidence[heldout]
        if answers is not None and answers.shape == values.shape:
            is_untrained = are_untrained(answers[heldout], values[~heldout])
            table["untrained_answer"] = is_untrained & (table["confidence"] != 0)
        if codes.correct is not None and not np.isnan(codes.correct[heldout]).all():
            table["correct"] = codes.correct[heldout]

        means = table.astype(float).mean().dropna().to_dict()
        baselines = {"confidence": means.get("confidence"), "atc": _atc(codes, values, answers)}
        vars(self).update(  # the class is frozen
            accuracy=means.get("p_right"),
            actual=means.get("correct"),
            repaired_accuracy=means.get("repaired_correct"),
            baselines=baselines | {"untrained_answers": means.get("untrained_answer")},
            auc=_aucs(table),
            by_row=table,
            by_group=_by_group(table, codes.groups[heldout]),
        )

    def to_frame(self) -> pd.DataFrame:
        """The forecast and each baseline, with its miss and its AUC where `actual` is known."""
        rows = []
        for name, value in {"forecast": self.accuracy, **self.baselines}.items():
            row = {"signal": name, "accuracy": math.nan if value is None else value}
            if self.actual is not None:
                area, (low, high) = self.auc.get(name, (math.nan, (math.nan, math.nan)))
                miss = math.nan if value is None else value - self.actual
                row |= {"miss": miss, "auc": area, "auc_low": low, "auc_high": high}
            rows.append(row)
        return pd.DataFrame(rows)

    def _draw(self, ax: Axes) -> None:
        frame = self.to_frame().dropna(subset="accuracy")
        colours = [COLOURS[0] if name == "forecast" else GREY for name in frame["signal"]]
        bars(ax, list(frame["signal"]), list(frame["accuracy"]), xlabel="Held-out accuracy", colours=colours)
        if self.actual is not None:
            ax.axvline(self.actual, color="black", linestyle=":", label="actual")
            ax.legend()


def _atc(codes: Codes, values: pd.DataFrame, answers: pd.DataFrame | None) -> float | None:
    """That baseline, if it is known of some trained rows whether they are right."""
    right = np.full(len(codes), np.nan) if codes.correct is None else codes.correct
    if answers is not None:
        right = np.where(np.isnan(right), are_true(answers, values), right)
    told, confidence = ~codes.heldout & ~np.isnan(right), codes.confidence
    if confidence is None or not told.any():
        return None
    return average_thresholded_confidence(confidence[told], right[told] == 1, confidence[codes.heldout])


def _aucs(table: pd.DataFrame) -> dict[str, Estimate]:
    if "correct" not in table:
        return {}
    rows = table.dropna(subset="correct").astype(float)
    doubts = {"forecast": -rows["p_right"], "error": rows.get("error"), "confidence": -rows["confidence"]}
    if "untrained_answer" in rows:
        doubts["untrained_answers"] = -rows["untrained_answer"]
    areas, fails = {}, rows["correct"].to_numpy() == 0
    for name, doubt in doubts.items():
        if doubt is not None and doubt.notna().all() and (area := auc(doubt.to_numpy(), fails)):
            areas[name] = area
    return areas


def _by_group(table: pd.DataFrame, ids: np.ndarray) -> pd.DataFrame:
    groups = read_groups(ids, len(ids), None)
    means = table.astype(float).groupby(groups.of_row).mean()
    names = pd.Series(groups.labels(), dtype=object)
    start = pd.DataFrame({"group": names, "rows": np.bincount(groups.of_row)})
    return start.join(means.rename(columns={"p_right": "forecast"}))
