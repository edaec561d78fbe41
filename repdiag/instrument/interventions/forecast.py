"""Forecast and repair: run held-out rows as they are, and again with the operator's code at a site."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import nn

from repdiag.core.arrays import ArrayLike, index_warnings, to_numpy
from repdiag.core.columns import column_names
from repdiag.core.errors import InputError, attempt, collecting, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.diagnostics.adaptation.heldout import RowsForAdapt, rows_for_adapt
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.baselines import AUC, answers_of_groups, auc, average_thresholded_confidence
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.problem import Problem
from repdiag.diagnostics.rows import batches
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.decisions import DecisionReader, Decisions, Read, needs_output
from repdiag.instrument.interventions.patching import DEFAULT_BATCH_SIZE
from repdiag.instrument.interventions.trained import TrainedOperator, require_compositions
from repdiag.instrument.runner import Outputs, RunOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRUSTED = 0.8  # of the agreement that the site can take away, how much the operator must give back
MOST_COMBINATIONS = 1_000_000
_NAN_DISAGREES = "Those rows count as disagreeing."


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(Result):
    """What is expected of the held-out rows, without their labels.

    Attributes:
        adaptation: where the parts are labels, the result of `adapt` on the held-out rows' codes at the
            site. There its `accuracy` and `answers` are better than the forecast and the repair. It has
            warnings of its own. Elsewhere it is None.
        accuracy: the share of them whose decisions are the same with the operator's code at the site.
        baselines: simpler forecasts of the same number, each None where the output does not allow it:
            `confidence`, `atc` and `untrained_answers`.
        trained_agreement: the same share among trained rows, each predicted without its combination.
        control_agreement: that share when each trained row gets another row's code instead.
        actual, repaired_accuracy: with `correct`, the share that is right before and after the repair.
        auc: with `correct`, how well each signal picks out the rows that fail.
        by_row: the held-out rows in order, indexed by their row in the data: `agrees`, `error` (the squared
            distance from the operator's code, on HE's scale) and `confidence`. Where they apply, also
            `nearest` (the combination that the row was taken for), `untrained_answer`, `correct` and
            `repaired_correct`.
        by_group: the means of those for each held-out combination, with its `rows` and its `forecast`.
        repaired: the model's output for the held-out rows, with the operator's code at the site, on the CPU.
            None stands in for an item that has no entry for each row, such as a loss.
        warnings: reasons to doubt the forecast.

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

    accuracy: float
    baselines: dict[str, float | None]
    trained_agreement: float | None
    control_agreement: float
    actual: float | None
    repaired_accuracy: float | None
    auc: dict[str, AUC] = field(repr=False)
    by_row: pd.DataFrame = field(repr=False)
    by_group: pd.DataFrame = field(repr=False)
    repaired: Any = field(repr=False)
    warnings: tuple[str, ...]
    _rows: RowsForAdapt | None = field(default=None, kw_only=True, repr=False)

    @property
    def adaptation(self) -> Adaptation | None:
        """Where the parts are labels, `adapt` on the held-out rows. It runs, and warns, when asked for."""
        return None if self._rows is None or "nearest" not in self.by_row else self._rows.adaptation()

    def _shown_adaptation(self) -> Adaptation | None:
        with collecting():  # a view shows the warnings, and need not raise them
            return self.adaptation

    def __repr__(self) -> str:
        first = self._shown_adaptation()
        return super().__repr__() if first is None else f"{first!r}\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        first = self._shown_adaptation()
        return ("" if first is None else first._repr_html_()) + super()._repr_html_()

    def to_frame(self) -> pd.DataFrame:
        """The forecast and each baseline, with its miss and its AUC where `correct` was given."""
        rows = []
        for name, value in {"forecast": self.accuracy, **self.baselines}.items():
            row = {"signal": name, "accuracy": math.nan if value is None else value}
            if self.actual is not None:
                area, (low, high) = self.auc.get(name, (math.nan, (math.nan, math.nan)))
                miss = math.nan if value is None else value - self.actual
                row |= {"miss": miss, "auc": area, "auc_low": low, "auc_high": high}
            rows.append(row)
        return pd.DataFrame(rows)

    def _draw(self, ax: "Axes") -> None:
        frame = self.to_frame().dropna(subset="accuracy")
        estimates = dict(zip(frame["signal"], frame["accuracy"], strict=True))
        adaptation = self._shown_adaptation()
        if adaptation is not None and adaptation.accuracy is not None:
            name = "adapted_estimate" + ("\n(has warnings)" if adaptation.warnings else "")
            estimates = {name: adaptation.accuracy, **estimates}
        colours = [COLOURS[0]] + [GREY] * (len(estimates) - 1)
        bars(ax, list(estimates), list(estimates.values()), xlabel="Held-out accuracy", colours=colours)
        if self.actual is not None:
            ax.axvline(self.actual, color="black", linestyle=":", label="actual")
            ax.legend()


def forecast(
    model: nn.Module,
    data: Compositions,
    site: str,
    read: Read | str | None = None,
    correct: ArrayLike | Callable[[Any], ArrayLike] | None = None,
    *,
    logits: Read | None = None,
    parts: Sequence[ArrayLike] | None = None,
    where: ArrayLike | None = None,
    operator: str = "linear",
    seed: int = 0,
    **options: Any,
) -> Forecast:
    """Forecast which held-out rows the model gets wrong, and repair them, without their labels.

    Each held-out row runs as it is, and again with the operator's code at the site. The forecast is the
    share of rows whose decisions are the same both times. It needs to know which combinations the model
    was trained on, so it does not suit a pretrained model.

    Args:
        model: a torch module.
        data: its `heldout` rows are forecast. The others must be of combinations that the model was trained
            on. Without parts, a held-out row's ids only sort it into `by_group`; it is taken to be the
            combination of trained values whose predicted code is nearest to its own.
        site: the name of one site.
        read: from the model's output for all n rows to [n, ...] decisions. By default, the argmax of every
            head's logits. "next_token" is that at each row's last real position.
        correct: which rows the model gets right, to judge the forecast by: [n] booleans, with NaN where that
            is not known; or one for each held-out row; or a function from an output to [n], which also
            scores the repair. The held-out rows' never enter a forecast or a baseline.
        logits: from the output to its logits, or a list with those of each head, where that is not plain.
        parts: ready [n, d_k] codes of the parts, in place of their mean-pooled codes at the site.
        where: booleans that broadcast to the [n, ...] activation, to predict only some positions or units.
        operator, seed: as for `homomorphism_error`.
        **options: the run options of `encode`. Here `batch_size` defaults to 256.

    Returns:
        A `Forecast`.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))
        >>> inputs = torch.nn.functional.one_hot(ids).flatten(1).float()
        >>> data = repdiag.Compositions(None, inputs, ids, heldout=ids[:, 0] == ids[:, 1])
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Unflatten(1, (2, 5)))
        >>> repdiag.forecast(model, data, "0").accuracy
        1.0
    """
    run_options = RunOptions.from_keywords("forecast", {"batch_size": DEFAULT_BATCH_SIZE, **options})
    require_compositions(data)
    if data.heldout is None or not to_numpy(data.heldout, "heldout").any():
        raise InputError(
            "data has no held-out rows to forecast. Mark them with heldout= in combine or Compositions."
        )
    # Without a function of the user's, each batch's logits are reduced to decisions, and are not kept.
    keeps_all_rows = needs_output(read, logits, correct)
    fitted = TrainedOperator(
        model,
        data,
        site,
        run_options,
        parts=parts,
        where=where,
        operator=operator,
        seed=seed,
        keep_output=keeps_all_rows,
    )
    patcher, whole, heldout, trained = fitted.patcher, fitted.whole, fitted.heldout, fitted.trained
    heldout_rows = np.flatnonzero(heldout)

    # The model as it is
    decide = DecisionReader(read, logits, patcher.original)
    own = decide(patcher.original)
    right = _read_correct(correct, patcher.original, heldout)
    patcher.warnings += decide.warnings
    if callable(correct):
        patcher.check_padding_is_unread("correct", lambda outputs: _read_correct(correct, outputs, heldout))
    patcher.warnings += _check_correct(correct, right, data, heldout)
    patcher.note_nan(own.has_nan, "Unpatched", _NAN_DISAGREES)
    patcher.free_original()

    # With the operator's codes
    predicted, scored, nearest = _predictions(fitted, operator, seed)
    outputs = fitted.run_with(predicted, keep=True if keeps_all_rows else heldout_rows)
    patched = decide(outputs)
    patcher.note_nan(patched.has_nan & ~own.has_nan, "With the operator's code", _NAN_DISAGREES)
    agrees = own.agree(patched)
    agreement = float(agrees[scored].mean()) if scored.any() else None
    right_after_repair = _read_correct(correct, outputs, heldout)
    repaired = outputs.value_of(heldout_rows if keeps_all_rows else np.arange(len(heldout_rows)))
    del outputs

    # The control: each trained row with another's code
    shuffled = whole.copy()
    shuffled[trained] = np.random.default_rng(seed).permutation(whole[trained])
    with_shuffled = decide(fitted.run_with(shuffled, keep=needs_output(read, logits)))
    control = float(own.agree(with_shuffled)[trained].mean())

    error = np.square(whole - predicted).sum(axis=1) / whole[trained].var(axis=0, dtype=float).sum()
    confidence = np.full(len(whole), np.nan) if own.confidence is None else own.confidence
    every_row = pd.DataFrame({"agrees": agrees, "error": error, "confidence": confidence})
    table = every_row[heldout].rename_axis("row")
    if nearest is not None:
        table["nearest"] = nearest
    baselines, untrained = _baselines(fitted, own, right)
    if untrained is not None:
        table["untrained_answer"] = untrained
    if not np.isnan(right[heldout]).all():
        table["correct"] = right[heldout]
        if callable(correct):
            table["repaired_correct"] = right_after_repair[heldout]

    names = data.part_names or column_names(data.groups)
    return Forecast(
        accuracy=float(table["agrees"].mean()),
        baselines=baselines,
        trained_agreement=agreement,
        control_agreement=control,
        actual=float(table["correct"].mean()) if "correct" in table else None,
        repaired_accuracy=float(table["repaired_correct"].mean()) if "repaired_correct" in table else None,
        auc=_aucs(table),
        by_row=table,
        by_group=_by_group(table, fitted.ids[heldout]),
        repaired=repaired,
        warnings=warn([*patcher.warnings, *_trust(site, agreement, control), *_support(fitted, table)]),
        _rows=rows_for_adapt(whole, fitted.ids, heldout, names, own.values, seed),
    )


def _predictions(
    fitted: TrainedOperator, operator: str, seed: int
) -> tuple[np.ndarray, np.ndarray, list[Any] | None]:
    """Each row's predicted code; the trained rows that have one; and what held-out rows were taken for."""
    heldout, trained = fitted.heldout, fitted.trained
    predicted = fitted.whole.astype(float)
    scored = np.zeros_like(trained)
    nearest = None
    if fitted.parts is None:
        ids = _nearest(fitted)
        predicted[heldout] = fitted.operator(fitted.one_hots(ids))
        columns = [names[slot].tolist() for names, slot in zip(fitted.groups.names, ids.T, strict=True)]
        nearest = list(zip(*columns, strict=True))
    else:
        predicted[heldout] = fitted.operator([part[heldout] for part in fitted.parts])
    arrays = fitted.trained_parts, fitted.whole[trained], fitted.ids[trained]
    left_out, _ = attempt(lambda: Problem(*arrays, operator=operator, seed=seed).predictions())
    if left_out is not None:
        scored[trained] = left_out.scored
        predicted[scored] = left_out.whole[left_out.scored]
    return predicted, scored, nearest


def _nearest(fitted: TrainedOperator) -> np.ndarray:
    """[held-out rows, k]: the combination of trained values whose predicted code is nearest to each."""
    from sklearn.metrics import pairwise_distances_argmin_min

    sizes, codes = [len(names) for names in fitted.groups.names], fitted.whole[fitted.heldout].astype(float)
    if (count := math.prod(sizes)) > MOST_COMBINATIONS:
        raise InputError(
            f"The parts' values make {count:,} combinations to search, and the limit is "
            f"{MOST_COMBINATIONS:,}. Use fewer or coarser factors, or give the parts as inputs or codes."
        )
    best, distance = np.zeros(len(codes), int), np.full(len(codes), np.inf)
    for piece in batches(np.arange(count), sum(sizes) + codes.shape[1]):
        candidates = fitted.operator(fitted.one_hots(np.stack(np.unravel_index(piece, sizes), axis=1)))
        index, nearest_distance = pairwise_distances_argmin_min(codes, candidates)
        best, distance = (
            np.where(nearest_distance < distance, piece[index], best),
            np.minimum(nearest_distance, distance),
        )
    return np.stack(np.unravel_index(best, sizes), axis=1)


def _read_correct(correct: Any, outputs: Outputs, heldout: np.ndarray) -> np.ndarray:
    """[n] of 1, 0, or NaN where it is not known. A function cannot find an output of NaN right."""
    right = np.full(len(heldout), np.nan)
    if correct is None:
        return right
    given = to_numpy(outputs.apply(correct) if callable(correct) else correct, "correct")
    is_missing = pd.isna(given)
    is_true_or_false = all(value in (0, 1) for value in set(given[~is_missing].tolist()))
    if given.shape not in (heldout.shape, (heldout.sum(),)) or not is_true_or_false:
        raise InputError(
            f"correct must be one true or false for each of the {len(heldout)} rows, or for each of the "
            f"{heldout.sum()} held out, but is {given.dtype} {given.shape}, starting with "
            f"{given.ravel()[:3].tolist()}."
        )
    rows = heldout if len(given) < len(right) else slice(None)
    right[rows] = np.where(is_missing, np.nan, given)
    if callable(correct):
        right[outputs.has_nan & (right == 1)] = 0
    return right


def _check_correct(correct: Any, right: np.ndarray, data: Compositions, heldout: np.ndarray) -> Iterator[str]:
    if isinstance(correct, pd.Series):
        rows = heldout if len(correct) < len(heldout) else slice(None)
        columns = {name: value.iloc[rows] for name, value in vars(data).items() if hasattr(value, "iloc")}
        yield from index_warnings(correct=correct, **columns)
    if 0 < (unknown := np.isnan(right[heldout]).sum()) < heldout.sum():
        yield (
            f"correct is missing for {unknown} of {heldout.sum()} held-out rows. actual and the AUCs are of "
            "the others, while the forecast and baselines are of all, so each miss compares different rows. "
            "by_row has what is needed to compare the same ones."
        )


def _baselines(
    fitted: TrainedOperator, own: Decisions, right: np.ndarray
) -> tuple[dict[str, float | None], np.ndarray | None]:
    """Also whether each held-out row's answer names an untrained combination, where answers name any."""
    heldout, trained, untrained = fitted.heldout, fitted.trained, None
    baselines: dict[str, float | None] = dict.fromkeys(("confidence", "atc", "untrained_answers"))
    right = right[trained]
    if (answers := answers_of_groups(own.values[trained], fitted.groups)) is not None:
        known = set(map(tuple, answers.tolist()))
        untrained = np.array([tuple(answer) not in known for answer in own.values[heldout].tolist()])
        untrained &= ~own.has_nan[heldout]
        baselines["untrained_answers"] = float(untrained.mean())
        right = np.where(
            np.isnan(right), (own.values[trained] == answers[fitted.groups.of_row]).all(axis=1), right
        )
    if own.confidence is not None:
        baselines["confidence"] = float(own.confidence[heldout].mean())
        if (told := ~np.isnan(right)).any():
            sure = own.confidence[trained][told]
            baselines["atc"] = average_thresholded_confidence(sure, right[told] == 1, own.confidence[heldout])
    return baselines, untrained


def _aucs(table: pd.DataFrame) -> dict[str, AUC]:
    if "correct" not in table:
        return {}
    rows = table.dropna(subset="correct")
    signals = {"forecast": ~rows["agrees"], "error": rows["error"], "confidence": -rows["confidence"]}
    if "untrained_answer" in rows:
        signals["untrained_answers"] = ~rows["untrained_answer"]
    fails = rows["correct"].to_numpy() == 0
    areas = {name: auc(values.to_numpy(), fails) for name, values in signals.items() if values.notna().all()}
    return {name: area for name, area in areas.items() if area is not None}


def _by_group(table: pd.DataFrame, ids: np.ndarray) -> pd.DataFrame:
    groups = read_groups(ids, len(ids), None)
    means = table.drop(columns="nearest", errors="ignore").astype(float).groupby(groups.of_row).mean()
    names = pd.Series(groups.labels(np.ones(len(groups), bool)), dtype=object)
    start = pd.DataFrame({"group": names, "rows": np.bincount(groups.of_row)})
    return start.join(means.rename(columns={"agrees": "forecast"}))


def _trust(site: str, agreement: float | None, control: float) -> Iterator[str]:
    start = "The forecast cannot be trusted:"
    falls_short = agreement is not None and agreement - control < TRUSTED * (1 - control)
    # With so high a control, a few rows decide whether the operator falls short. The fault is the site's.
    if control > 0.95 or (falls_short and control > TRUSTED):
        yield (
            f"{start} with another row's code at {site!r}, {control:.0%} of trained rows keep their "
            "decisions, so the site hardly matters and nearly any code agrees. Choose a site that the "
            "decisions depend on."
        )
    elif agreement is None:
        yield f"{start} the trained combinations share too few parts to test the operator on them. Add some."
    elif falls_short:
        yield (
            f"{start} on trained combinations, each left out in turn, the operator's code keeps the "
            f"decisions in only {agreement:.0%} of rows, and another row's code in {control:.0%}. Either "
            f"{site!r} does not compose as this operator does, or there are too few trained combinations to "
            "show that it does."
        )


def _support(fitted: TrainedOperator, table: pd.DataFrame) -> Iterator[str]:
    if fitted.parts is None:  # the held-out rows' ids are not read even for this
        seen = set(fitted.groups.labels(np.ones(len(fitted.groups), bool)))
        fooled = table["agrees"] & table["nearest"].map(seen.__contains__)
        if fooled.mean() > 0.05:
            yield (
                f"The forecast is too high if every held-out row is a new combination: {fooled.mean():.0%} "
                "of them agree with a trained one that they were taken for. Without those it is "
                f"{(table['agrees'] & ~fooled).mean():.0%}."
            )
        return
    groups, heldout = read_groups(fitted.ids, len(fitted.ids), None), fitted.heldout
    trained = np.bincount(groups.of_row[fitted.trained], minlength=len(groups)) > 0
    # Parts that are wide enough to act as bare identities must be determined. Narrower ones need not.
    bare = groups.has_parts and all(
        p.shape[1] >= len(n) - 1 for p, n in zip(fitted.parts, groups.names, strict=True)
    )
    known = groups.supported(trained) & (groups.determined([trained])[0] if bare else True)
    if count := int((~known)[groups.of_row[heldout]].sum()):
        yield (
            f"{count} of {heldout.sum()} held-out rows have a part that no trained row has in that slot, or "
            "a combination that the trained ones do not determine, as when no chain of them joins its parts. "
            "Even an exact operator cannot work out their codes, so their forecast and repair may be wrong."
        )
