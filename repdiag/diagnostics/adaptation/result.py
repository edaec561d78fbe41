"""`Adaptation`, the result of `adapt`."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, require_same_order
from repdiag.core.errors import InputError, require_count, warn
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.decoder import decode
from repdiag.diagnostics.adaptation.file import read_fields, write_fields
from repdiag.diagnostics.adaptation.fit import Fit
from repdiag.diagnostics.adaptation.inputs import Values, blank_rows, read_new_codes, read_values, row_index
from repdiag.diagnostics.adaptation.judging import about_the_labels, about_untrained_answers, why_fall_back
from repdiag.diagnostics.adaptation.row_slices import row_slices, softmax
from repdiag.diagnostics.adaptation.spot_check import CHECKED, SpotCheck, WorstGroup, read_labels, spot_check
from repdiag.diagnostics.factors.table import cell_name

_SHOWN_COMBINATIONS = 20
_ONLY_CHECKED = "There is no estimate of the model's accuracy, other than that of the spot check."
_SHOWN_WORSE = (
    "The spot check shows that the proposed answers are worse than the model's, so its own are returned."
)


@dataclass(frozen=True, repr=False, eq=False)
class Adaptation(Result):
    """What `adapt` made of n new rows, and the means to answer later ones.

    Attributes:
        accuracy: The estimated share of the model's answers that are right. None without answers, or where
            it could be far off.
        new_share: The estimated share of rows that are of untrained combinations, or None likewise.
        changed_share: The share of the model's answers that were replaced. None without answers.
        fallback: None; or, where adapting could do harm and the answers are the model's own, a sentence why.
        no_estimate: None; or, where there are answers but no `accuracy`, a sentence why.
        spot_check: What the labels given to `check` showed, with intervals. None without labels.
        worst_group: The combination with the lowest accuracy "before" and "after" adapting, where that is
            known. Each has a `group`, its `accuracy`, a 95% interval `ci` or None, and its `source`.
        by_row: For each new row, `p_new`, the probability that its combination is untrained, and `outlier`,
            whether it is unlike every candidate. With answers, also `p_right`, the probability that the
            model's answer is right, and `changed`. Sort by `p_right` for the rows that are likely wrong.
        by_group: For each candidate, as `group`: whether it is `trained`, `rare`, and `determined` by the
            trained ones, its expected number of `rows`, and whether it has `turned_up` among them. With
            answers, also the model's estimated `accuracy` there.
        checks: The figures behind the warnings, or NaN. `interaction` is the share of the variance between
            trained combinations that is not additive. `left_out_accuracy` is how often one that is left out
            is recognised, and `recognised_spies` how often a labelled row is once its label is hidden;
            `recognised_answers` counts only the factors that the model answers.
            `unfamiliar_share` estimates the new rows that only pass for trained ones, and by chance can be
            below 0. `removed_shift` is the squared shift that was taken off all new rows, and `common_shift`
            the one that is left, each over the variance between combinations.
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
    fallback: str | None = field(repr=False)
    no_estimate: str | None = field(repr=False)
    spot_check: SpotCheck | None = field(repr=False)
    worst_group: dict[str, WorstGroup] = field(repr=False)
    by_row: pd.DataFrame = field(repr=False)
    by_group: pd.DataFrame = field(repr=False)
    checks: dict[str, float] = field(repr=False)
    warnings: tuple[str, ...]
    _fit: Fit = field(repr=False)
    _said: Values | None = field(repr=False)
    _proposed: np.ndarray = field(repr=False)
    _first_stratum: np.ndarray = field(repr=False)
    _checking_order: np.ndarray = field(repr=False)
    _unchecked: "Adaptation | None" = field(default=None, repr=False)  # what the spot check was made on

    @cached_property
    def answers(self) -> pd.DataFrame:
        """[n, k] the adapted answers, in the terms of `groups`. After a `fallback`, they are the model's."""
        return self._as_frame(self._proposed, self._said, bool(self.fallback)).set_axis(self.by_row.index)

    @property
    def proposed(self) -> pd.DataFrame:
        """[n, k] the answers as they would be without a `fallback`, which is what a spot check judges."""
        return replace(self, fallback=None).answers

    def predict(
        self, codes: ArrayLike, answers: ArrayLike | None = None, *, all_new: bool = False
    ) -> pd.DataFrame:
        """Answer later rows, with what was learnt from the earlier ones.

        Args:
            codes: [m, d] from the same layer as before.
            answers: The model's answers for them, as for `adapt`. Give them if you have them. The rows are
                then checked for drift, and get those answers back where adapting could do harm.
            all_new: As for `adapt`, but about these rows.

        Returns:
            [m, k] answers, in the columns and values of `groups`.
        """
        fit = self._fit
        later = self._later_codes(codes, has_answers=answers is not None)
        index = row_index(len(later), answers, codes)
        if answers is None or not len(later):
            likeliest = decode(fit.decoder, fit.prepared(later), all_new=all_new).likeliest
            return self._as_frame(fit.decoder.candidates.cells[likeliest]).set_axis(index)

        said = read_values(answers, "answers", fit.decoder.candidates, len(later))
        require_same_order(codes=codes, answers=answers)
        proposal = fit.propose_later(later, said, all_new)
        fallback = self.fallback
        if not fallback and not all_new and (harm := why_fall_back(proposal.signs.beyond(fit.accepted))):
            fallback = f"{harm} Call adapt on these rows, and make a spot check."
        warn([fallback] if fallback else about_untrained_answers(said))
        return self._as_frame(proposal.cells, said, bool(fallback)).set_axis(index)

    def predict_proba(self, codes: ArrayLike, *, all_new: bool = False) -> dict[Any, pd.DataFrame]:
        """The probability of each factor's values, from the codes alone.

        They are calibrated on the labelled rows, and so are too sure where a new combination is misread.

        Args:
            codes: [m, d] the new rows, or later ones.
            all_new: As for `adapt`, but about these rows.

        Returns:
            For each factor, an [m, values] table whose rows sum to 1.
        """
        fit, candidates = self._fit, self._fit.decoder.candidates
        later = fit.prepared(self._later_codes(codes, has_answers=False)).astype(float)
        temperature = 1.0 if fit.yardstick is None else fit.yardstick.temperature
        shares = np.zeros((len(later), sum(candidates.sizes)))
        for piece in row_slices(len(later), len(candidates)):
            logits = fit.decoder.logits(later[piece], all_new=all_new)
            shares[piece] = (candidates.one_hots.T @ softmax(logits / temperature)[0]).T
        tables = {}
        of_factors = np.split(shares, np.cumsum(candidates.sizes[:-1], dtype=int), axis=1)
        for factor, values, own in zip(candidates.factors, candidates.originals, of_factors, strict=True):
            tables[factor] = pd.DataFrame(own, row_index(len(later), codes), values)
        return tables

    def to_check(self, count: int = 30) -> np.ndarray:
        """The rows to label for a spot check: drawn at random, mostly among those whose answers changed.

        Pass their labels to `check`.

        Args:
            count: How many. The rows for a larger count include those for a smaller one.

        Returns:
            [count] positions among the new rows, in ascending order; all of them if there are fewer.
        """
        require_count(count, "count", 2)
        if not len(self._checking_order):
            raise InputError("There are no new rows to check. Call adapt with new_codes first.")
        return np.sort(self._checking_order[:count])

    def check(self, labels: ArrayLike, rows: ArrayLike | None = None) -> "Adaptation":
        """Make a spot check: score the model's answers and the proposed ones on a few labelled rows.

        If the gain's interval is above 0, that overrules a `fallback`. If it is below 0, it brings one about.
        A second spot check takes the place of the first, so give it all the labels.

        Args:
            labels: True values, in a table like `answers`.
            rows: The positions of their rows, as `to_check` gave them. By default `labels` has every new row,
                with None or NaN where there is no label.

        Returns:
            This adaptation with a `spot_check`, and with the answers that the labels support.
        """
        if self._unchecked is not None:
            return self._unchecked.check(labels, rows)
        if self.spot_check is not None:
            raise InputError("This adaptation was saved after its spot check. For another, call adapt again.")
        if not len(self._proposed) or (self._said is None and "changed" in self.by_row):
            raise InputError(
                "This adaptation holds no new rows, or not the model's answers. Call adapt again."
            )
        truth = read_labels(labels, rows, self._fit.decoder.candidates, self.by_row)
        strata = self._first_stratum, self._checking_order
        checked, worst = spot_check(truth, self._said, self._proposed, *strata)
        same_factors = self._said is not None and np.isin(self._said.factors, truth.factors).all()
        doubts = about_the_labels(truth, checked, self.accuracy if same_factors else None)

        warnings = tuple(dict.fromkeys([*self.warnings, *warn(doubts)]))
        worst = worst or self.worst_group
        result = replace(self, spot_check=checked, worst_group=worst, warnings=warnings, _unchecked=self)
        low, high = (0, 0) if checked.gain is None else checked.gain.ci
        if self.fallback and low > 0 and same_factors:  # its warning comes first, and no longer holds
            return replace(result, no_estimate=_ONLY_CHECKED, warnings=warnings[1:])._with_fallback(None)
        if not self.fallback and high < 0:
            return replace(result, warnings=(*warn([_SHOWN_WORSE]), *warnings))._with_fallback(_SHOWN_WORSE)
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file with no pickle, which `load_adaptation` reads.

        Args:
            path: The file. Only an earlier adaptation there is replaced.
        """
        write_fields(path, vars(self))

    def to_frame(self) -> pd.DataFrame:
        """The headline figures. Those of a spot check have their intervals."""
        figures: dict[str, Any] = {
            "estimated accuracy of the model": (self.accuracy, None),
            "estimated share of new combinations": (self.new_share, None),
            "share of answers changed": (self.changed_share, None),
        }
        if self.spot_check is not None:
            figures["checked accuracy of the model"] = self.spot_check.accuracy or (None, None)
            figures["checked accuracy after adapting"] = self.spot_check.adapted_accuracy
            figures["checked gain"] = self.spot_check.gain or (None, None)
        for when, worst in self.worst_group.items():
            figures[f"worst group {when} adapting: {worst.group}"] = worst.accuracy, worst.ci
        rows = []
        for name, (value, interval) in figures.items():
            if value is not None:
                rows.append((name, value, *(interval or (np.nan, np.nan))))
        return pd.DataFrame(rows, columns=["figure", "value", "ci_low", "ci_high"])

    def __repr__(self) -> str:
        if self.spot_check is None:
            return super().__repr__()
        return self._repr_with(self.to_frame().dropna())

    def _with_fallback(self, fallback: str | None) -> "Adaptation":
        """This adaptation, falling back on the model's answers for the given reason, or with None not.

        A fallback withdraws every estimate. Only what a spot check measured still stands.
        """
        if self._said is None:
            return self
        changed = self._first_stratum & (fallback is None)
        by_row = self.by_row.assign(changed=changed)
        result = replace(self, fallback=fallback, by_row=by_row, changed_share=float(changed.mean()))
        if fallback is None:
            return result
        return replace(
            result,
            accuracy=None,
            new_share=None,
            no_estimate=fallback,
            worst_group={when: worst for when, worst in self.worst_group.items() if worst.source == CHECKED},
            by_row=by_row.assign(p_new=np.nan, p_right=np.nan),
            by_group=self.by_group.assign(accuracy=np.nan),
        )

    def _later_codes(self, codes: ArrayLike, *, has_answers: bool) -> np.ndarray:
        if self.fallback and not has_answers:
            raise InputError(f"This adaptation can only give back the model's answers. {self.fallback}")
        later = read_new_codes(codes, "codes", self._fit.width, self._fit.columns)
        blank_rows(later, "codes")
        return later

    def _as_frame(
        self, cells: np.ndarray, said: Values | None = None, falls_back: bool = False
    ) -> pd.DataFrame:
        """[n, k] positions in the user's values, with the model's answers instead if it `falls_back`."""
        if said is not None and falls_back:
            cells = cells.copy()
            cells[:, said.factors] = said.positions
        frame = self._fit.decoder.candidates.as_frame(cells)
        if said is not None:
            for factor, given in zip(said.factors, said.given.T, strict=True):
                if (is_untrained := cells[:, factor] < 0).any():
                    trained_values = frame.iloc[:, factor].astype(object)
                    frame.isetitem(factor, np.where(is_untrained, given, trained_values))
        return frame

    def _draw(self, ax: Axes) -> None:
        """The combinations that have turned up, with the most rows that the model gets wrong first."""
        table = self.by_group[self.by_group["turned_up"]]
        right = 0 if self.accuracy is None else table["rows"] * table["accuracy"]
        table = table.assign(right=right, wrong=table["rows"] - right)
        table = table.sort_values("wrong", ascending=False, kind="stable")
        shown = table.head(_SHOWN_COMBINATIONS)

        names = shown["group"].map(cell_name).astype(object) + np.where(shown["trained"], "", " (new)")
        label = f"Estimated rows, in {len(shown)} of the {len(table)} combinations that turned up"
        colours: Any = np.where(shown["trained"], GREY, COLOURS[0]) if self.accuracy is None else COLOURS[1]
        bars(ax, names.tolist(), shown["wrong"].tolist(), xlabel=label, colours=colours)
        if self.accuracy is not None:
            ax.barh(range(len(shown)), shown["right"], left=shown["wrong"], color=GREY)
            keys = ax.containers[-2:], ["the model is wrong", "the model is right"]
            ax.legend(*keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def load_adaptation(path: str | os.PathLike[str]) -> Adaptation:
    """Read a result that `Adaptation.save` wrote. No pickle is read.

    Args:
        path: The .npz file.

    Returns:
        The result as it was, except that the rows of its tables are numbered from 0.

    Example:
        >>> import pathlib, tempfile, repdiag
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "adaptation.npz"
        >>> repdiag.adapt([[1, 0], [0, 1]] * 20, {"side": ["left", "right"] * 20}).save(path)
        >>> repdiag.load_adaptation(path).predict([[0.1, 0.9]])["side"].tolist()
        ['right']
    """
    return Adaptation(**read_fields(path))
