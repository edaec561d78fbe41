"""`adapt` on data whose held-out rows are marked, as `forecast`, `diagnose` and the runs have it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.errors import attempt, warn
from repdiag.diagnostics.adaptation.adapt import adapt
from repdiag.diagnostics.adaptation.result import Adaptation


@dataclass(frozen=True, eq=False)
class RowsForAdapt:
    """n rows, of trained and of held-out combinations. A held-out row's values only ever score an answer.

    codes: [n, d]. truth: [n, k] each row's values. heldout: [n] booleans.
    answers: the model's, for some of the columns of `truth`, or None.
    """

    codes: np.ndarray
    truth: pd.DataFrame
    heldout: np.ndarray
    answers: pd.DataFrame | None
    seed: int

    @cached_property
    def outcome(self) -> tuple[Adaptation | None, tuple[str, ...]]:
        """The adaptation to the held-out rows and its warnings, which are not raised; or None and why."""
        return self._adapt_to(self.heldout)

    def adaptation(self) -> Adaptation | None:
        """The same for a user who asks for it: its warnings, or the reason why there is none, are raised."""
        adaptation, warnings = self.outcome
        warn(warnings)
        return adaptation

    def adapted_answers(self) -> pd.DataFrame:
        """[n, k] each row's adapted answer, from a fit that lacked its label. NaN where there is none.

        Half of each trained combination's rows join the held-out ones at a time. Its first row never does.
        """
        adaptation, _ = self.outcome
        if adaptation is None:
            return self.truth.iloc[:0].reindex(self.truth.index)
        pieces = [adaptation.answers.set_axis(self.truth.index[self.heldout])]
        trained = self.truth[~self.heldout]
        rank = trained.groupby(list(trained.columns)).cumcount().reindex(self.truth.index, fill_value=0)
        for half in (0, 1):
            hidden = ((rank > 0) & (rank % 2 == half)).to_numpy()
            unlabelled = hidden | self.heldout
            again = self._adapt_to(unlabelled)[0] if hidden.any() else None
            if again is not None:
                pieces.append(again.answers.set_axis(self.truth.index[unlabelled])[hidden[unlabelled]])
        return pd.concat(pieces).astype(object).reindex(self.truth.index)

    def _adapt_to(self, new: np.ndarray) -> tuple[Adaptation | None, tuple[str, ...]]:
        answers = None if self.answers is None else self.answers[new]
        arguments = self.codes[~new], self.truth[~new], self.codes[new], answers
        try:
            return attempt(lambda: adapt(*arguments, seed=self.seed))
        except (MemoryError, np.linalg.LinAlgError) as error:  # the result that holds these rows still stands
            return None, (f"Not measured: {type(error).__name__}: {error}",)


def rows_for_adapt(
    codes: np.ndarray,
    ids: np.ndarray,
    heldout: np.ndarray,
    names: Sequence[Hashable] = (),
    decisions: np.ndarray | None = None,
    seed: int = 0,
) -> RowsForAdapt | None:
    """The rows, or None unless they have ids for two parts or more, and some but not all are held out.

    ids: [n, k]. names: of those columns. decisions: [n, m] the model's, such as its heads' class numbers.
    """
    if ids.ndim != 2 or ids.shape[1] < 2 or heldout.all() or not heldout.any():
        return None
    truth = pd.DataFrame(ids.tolist(), columns=list(names) if len(set(names)) == ids.shape[1] else None)
    answers = None if decisions is None else _as_answers(decisions, truth[~heldout], ~heldout)
    return RowsForAdapt(codes, truth, heldout, answers, seed)


def _as_answers(decisions: np.ndarray, trained: pd.DataFrame, is_trained: np.ndarray) -> pd.DataFrame | None:
    """The decisions in the data's own values, or None unless each of their columns names a factor."""
    answers: dict[Hashable, list[Any]] = {}
    for column in decisions.T:
        meanings = {}
        for factor in trained.columns.difference(list(answers), sort=False):
            meaning = _meaning(column[is_trained], trained, factor)
            if meaning is not None:
                meanings[factor] = meaning
        if not meanings:
            return None
        factor = max(meanings, key=lambda name: meanings[name][1])
        value_of, _ = meanings[factor]
        values = list(value_of.values())
        other = "another class" if isinstance(values[0], str) else max(values) + 1
        answers[factor] = [value_of.get(decision, other) for decision in column.tolist()]
    return pd.DataFrame(answers)


def _meaning(decisions: np.ndarray, rows: pd.DataFrame, factor: Any) -> tuple[dict[Any, Any], float] | None:
    """The value of `factor` that each decision stands for, and the share of rows that bear that out.

    Decisions name a factor if each of its values has a decision of its own, which half of the rows get in
    every combination. A head for the sentiment of "not good" follows the adjective in most, but not in all.
    """
    values = rows[factor]
    commonest = pd.crosstab(values.to_numpy(), decisions).idxmax(axis=1)
    if len(commonest) < 2 or not commonest.is_unique:
        return None
    follows = values.map(commonest) == decisions
    by_combination = follows.groupby([column for _, column in rows.items()]).mean()
    if by_combination.min() < 0.5:
        return None
    return dict(zip(commonest.tolist(), commonest.index.tolist(), strict=True)), follows.mean()
