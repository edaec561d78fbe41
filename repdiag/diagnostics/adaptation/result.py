"""`Adaptation`, the result of `adapt`."""

import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, require_same_order
from repdiag.core.errors import InputError, require_count, warn
from repdiag.core.plots import COLOURS, GREY, plain
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.answers import decode
from repdiag.diagnostics.adaptation.decoder import Decoder
from repdiag.diagnostics.adaptation.file import read_fields, write_fields
from repdiag.diagnostics.adaptation.inputs import read_new_codes, read_values, row_index, unit_rows
from repdiag.diagnostics.adaptation.spot_check import SpotCheck
from repdiag.diagnostics.adaptation.warnings import about_untrained_answers
from repdiag.diagnostics.factors.table import cell_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN_COMBINATIONS = 20


@dataclass(frozen=True, repr=False, eq=False)
class Adaptation(Result):
    """What `adapt` made of n new rows, and the means to answer later ones.

    Attributes:
        accuracy: The estimated share of the model's answers that are right. None without answers.
        new_share: The estimated share of rows that are of untrained combinations. None without new rows.
        changed_share: The share of the model's answers that were replaced. None without answers.
        spot_check: What `labels` showed, with intervals. None without labels.
        answers: [n, k] the adapted answers, in the columns and values of `groups`.
        by_row: For each new row, `p_new`, the probability that its combination is untrained, and `outlier`,
            whether it is unlike every candidate. With answers, also `p_right`, the probability that the
            model's answer is right, and `changed`. Sort by `p_right` for the rows that are likely wrong.
        by_group: For each candidate, as `group`: whether it is `trained`, whether it is `determined` by the
            trained ones, its expected number of `rows`, and whether it has `turned_up` among them. With
            answers, also the model's estimated `accuracy` there.
        checks: The figures behind the warnings, or NaN. `interaction` is the share of the variance between
            trained combinations that is not additive. `left_out_accuracy` is how often one that is left out
            is recognised, and `recognised_spies` how often a labelled row is once its label is hidden;
            `recognised_answers` counts only the factors that the model answers.
            `unfamiliar_share` estimates the new rows that only pass for trained ones, and by chance can be
            below 0. `common_shift` is the squared shift of all new rows, over the variance between means.
        warnings: Reasons to doubt the result, each with what to do.

    Example:
        >>> import numpy as np, repdiag
        >>> groups = np.array([(a, b) for a in range(3) for b in range(3)] * 30)
        >>> codes = np.eye(3)[groups].reshape(-1, 6) + np.random.default_rng(0).normal(0, 0.1, (270, 6))
        >>> trained = groups[:, 0] != groups[:, 1]
        >>> result = repdiag.adapt(codes[trained], groups[trained], codes)
        >>> result.by_group.query("turned_up and not trained")["group"].tolist()
        [(0, 0), (1, 1), (2, 2)]
    """

    accuracy: float | None
    new_share: float | None
    changed_share: float | None
    spot_check: SpotCheck | None = field(repr=False)
    answers: pd.DataFrame = field(repr=False)
    by_row: pd.DataFrame = field(repr=False)
    by_group: pd.DataFrame = field(repr=False)
    checks: dict[str, float] = field(repr=False)
    warnings: tuple[str, ...]
    _decoder: Decoder = field(repr=False)
    _components: np.ndarray | None = field(repr=False)
    _columns: tuple[str, ...] = field(repr=False)
    _checking_order: np.ndarray = field(repr=False)

    def predict(
        self, codes: ArrayLike, answers: ArrayLike | None = None, *, all_new: bool = False
    ) -> pd.DataFrame:
        """Answer later rows, with what was learnt from the earlier ones.

        Nothing is learnt from these rows, and they are not checked for drift. For that, call `adapt` again.

        Args:
            codes: [m, d] from the same layer as before.
            answers: The model's answers for them, as for `adapt`. Give them if you have them: rows of
                trained combinations then keep theirs.
            all_new: As for `adapt`, but about these rows.

        Returns:
            [m, k] answers, in the columns and values of `groups`.
        """
        candidates = self._decoder.candidates
        width = len(self._decoder.classifier.centre if self._components is None else self._components)
        later = unit_rows(read_new_codes(codes, "codes", width, self._columns), self._components)
        given = None
        if answers is not None:
            given = read_values(answers, "answers", candidates, len(later), gaps=False)
            warn(about_untrained_answers(given))
        require_same_order(codes=codes, answers=answers)
        cells = decode(self._decoder, later, given, all_new=all_new).cells
        return candidates.as_frame(cells).set_axis(row_index(len(later), answers, codes))

    def to_check(self, count: int = 30) -> np.ndarray:
        """The rows to label for a spot check: drawn at random, mostly among those whose answers changed.

        Pass their labels to `adapt` as `labels`, with the other arguments as before.

        Args:
            count: How many. The rows for a larger count include those for a smaller one.

        Returns:
            [count] positions among the new rows, in ascending order; all of them if there are fewer.
        """
        require_count(count, "count", 2)
        if not len(self._checking_order):
            raise InputError("There are no new rows to check. Call adapt with new_codes first.")
        return np.sort(self._checking_order[:count])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file with no pickle, which `load_adaptation` reads.

        Args:
            path: The file. Only an earlier adaptation there is replaced.
        """
        write_fields(path, vars(self))

    def to_frame(self) -> pd.DataFrame:
        """The headline figures. Those of a spot check have their intervals."""
        figures: list[tuple[str, float | None, tuple[float, float]]] = []
        no_interval = (math.nan, math.nan)
        figures.append(("estimated accuracy of the model", self.accuracy, no_interval))
        figures.append(("estimated share of new combinations", self.new_share, no_interval))
        figures.append(("share of answers changed", self.changed_share, no_interval))
        if self.spot_check is not None:
            checked = {
                "checked accuracy of the model": self.spot_check.accuracy,
                "checked accuracy after adapting": self.spot_check.adapted_accuracy,
                "checked gain": self.spot_check.gain,
            }
            figures += [(name, *estimate) for name, estimate in checked.items() if estimate is not None]
        rows = [(name, value, *interval) for name, value, interval in figures if value is not None]
        return pd.DataFrame(rows, columns=["figure", "value", "ci_low", "ci_high"])

    def __repr__(self) -> str:
        if self.spot_check is None:
            return super().__repr__()
        return self._repr_with(self.to_frame().dropna())

    def _draw(self, ax: "Axes") -> None:
        """The combinations that have turned up, with the most rows that the model gets wrong first."""
        table = self.by_group[self.by_group["turned_up"]]
        right = table["rows"] * table.get("accuracy", 0)
        table = table.assign(right=right, wrong=table["rows"] - right)
        table = table.sort_values("wrong", ascending=False, kind="stable")
        shown = table.head(_SHOWN_COMBINATIONS)

        places = np.arange(len(shown))
        if self.accuracy is None:
            ax.barh(places, shown["rows"], color=np.where(shown["trained"], GREY, COLOURS[0]))
        else:
            ax.barh(places, shown["wrong"], color=COLOURS[1], label="the model is wrong")
            ax.barh(places, shown["right"], left=shown["wrong"], color=GREY, label="the model is right")
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        names = []
        for group, trained in zip(shown["group"], shown["trained"], strict=True):
            names.append(plain(cell_name(group)) + ("" if trained else " (new)"))
        ax.set_yticks(places, names)
        ax.yaxis.set_inverted(True)
        ax.set_xlabel(f"Estimated rows, in {len(shown)} of the {len(table)} combinations that turned up")


def load_adaptation(path: str | os.PathLike[str]) -> Adaptation:
    """Read a result that `Adaptation.save` wrote. No pickle is read.

    Args:
        path: The .npz file.

    Returns:
        The result as it was, except that the rows of its tables are numbered from 0, and that values
        other than numbers, such as dates, are text.

    Example:
        >>> import pathlib, tempfile, repdiag
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "adaptation.npz"
        >>> repdiag.adapt([[1, 0], [0, 1]] * 20, {"side": ["left", "right"] * 20}).save(path)
        >>> repdiag.load_adaptation(path).predict([[0.1, 0.9]])["side"].tolist()
        ['right']
    """
    return Adaptation(**read_fields(path))
