"""`SequenceAdaptation`, the result of `adapt_sequences`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from repdiag.core.plots import bars
from repdiag.core.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class SequenceAdaptation(Result):
    """What `adapt_sequences` made of a model's answers to n new inputs.

    Attributes:
        accuracy: The estimated share of the model's own answers that are right: the middle of
            `accuracy_range`, or None if that is 10 points wide or more, or most rows are unchecked.
        accuracy_range: From the share of rows that are checked and agree with the rules, to the share that
            agree. It is evidence and no proof: a model that is consistently wrong can pass.
        checked_share: The share of rows whose answer follows from the rules, or from familiar questions.
        changed_share: The share of answers that were replaced. Only a checked row's is.
        questions: How many distinct inputs the model was asked.
        answers: The n mended answers.
        by_row: For each row, its `input`, the `model_answer`, the mended `answer`, whether it was `checked`,
            and whether the model `agrees` with the rules. A row that was changed has the `rule` that it
            broke, the smallest `part` of it that the model gets wrong, and the `question` whose `reply`
            shows that. These four are texts, with " | " between a join's parts. There is no question for a
            training input, or where the model fails on the variants too.
        by_rule: For each rule that was broken, its `kind` and `word`, the number of rows that have `broken`
            it, the checked rows that `tested` it, and an `example`. A row is counted under one rule.
        warnings: Reasons to doubt the result.

    Example:
        >>> import repdiag
        >>> rules = repdiag.find_rules(["walk", "jump", "walk twice"], ["W", "J", "W W"])
        >>> result = repdiag.adapt_sequences(lambda inputs: ["W W"] * len(inputs), rules, ["jump twice"])
        >>> result.by_rule[["word", "broken", "tested"]]
           word  broken  tested
        0  jump       1       1
    """

    accuracy: float | None
    accuracy_range: tuple[float, float]
    checked_share: float
    changed_share: float
    questions: int
    answers: list[Any] = field(repr=False)
    by_row: pd.DataFrame = field(repr=False)
    by_rule: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The rules that were broken, as in `by_rule`."""
        return self.by_rule.copy()

    def _draw(self, ax: "Axes") -> None:
        shown = self.by_rule.head(_SHOWN)
        bars(ax, list(shown["rule"]), list(shown["broken"]), xlabel="Rows that broke the rule")

    def __repr__(self) -> str:
        if self.by_rule.empty:
            return Result.__repr__(self)
        return self._repr_with(self.by_rule[["rule", "broken", "tested", "example"]].head(_SHOWN))
