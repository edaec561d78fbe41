"""Interchange interventions: what a model does when a site's activation comes from elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, require_same_order, same_rows
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.he.problem import Problem
from repdiag.instrument.compositions import Compositions, one_hot_parts
from repdiag.instrument.interventions.patching import Patcher, Score, count_by_row, read_score
from repdiag.instrument.interventions.trained import read_heldout


@dataclass(frozen=True, repr=False, eq=False)
class Interchange(Result):
    """The mean scores of three runs: on the inputs, on the source, and patched.

    Attributes:
        original: the score on the inputs.
        patched: on the inputs, with the source's codes at the site.
        source: on the source inputs.
        effect: (patched − original) / (source − original). 1 means that the site carries all of the
            difference between the two, 0 none. None if there is no clear difference, or if rows of
            unequal length could be swapped only in part.
        output: what the patched model returned for all rows, on the CPU. None stands in for an item that
            cannot be joined from several batches, such as a loss. To keep it, raise `batch_size` to n.
        warnings: reasons to doubt the result.

    Example:
        >>> import torch, repdiag
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Softmax(dim=1))
        >>> result = repdiag.interchange(model, torch.eye(8), "0", source=torch.eye(8).flip(0))
        >>> result.original, result.patched, result.source
        (0.0, 1.0, 1.0)
    """

    original: float
    patched: float
    source: float
    effect: float | None
    output: Any = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the three scores and the effect."""
        return pd.DataFrame([vars(self)], columns=["original", "patched", "source", "effect"], dtype=float)

    def _draw(self, ax: Axes) -> None:
        _bars(ax, ["inputs", "patched", "source"], [self.original, self.patched, self.source])


@dataclass(frozen=True, repr=False, eq=False)
class CausalHE(Result):
    """The mean scores of three runs: with the real code at a site, with the predicted, and with the mean.

    Attributes:
        original: the score of the model as it is.
        patched: with the operator's prediction at the site.
        baseline: with the fitting rows' mean at the site.
        survival: (patched − baseline) / (original − baseline). 1 means that the prediction serves as well as
            the real code, 0 no better than the mean. None if the site makes no clear difference, or
            if the codes include padding that differs between rows.
        rows: how many rows the scores are of: those that HE would score.
        warnings: reasons to doubt the result.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))
        >>> inputs = torch.nn.functional.one_hot(ids).flatten(1).float()
        >>> data = repdiag.Compositions(None, inputs, ids, heldout=ids[:, 0] == ids[:, 1])
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Unflatten(1, (2, 5)))
        >>> result = repdiag.causal_he(model, data, "0", score=lambda y: (y.argmax(-1) == ids).all(1))
        >>> result.patched, result.rows
        (1.0, 5)
    """

    original: float
    patched: float
    baseline: float
    survival: float | None
    rows: int
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the three scores, the survival and the number of rows."""
        scores = pd.DataFrame([vars(self)], columns=["original", "patched", "baseline", "survival"])
        return scores.astype(float).assign(rows=self.rows)

    def _draw(self, ax: Axes) -> None:
        _bars(ax, ["real code", "predicted code", "mean code"], [self.original, self.patched, self.baseline])


def interchange(
    model: nn.Module,
    inputs: Any,
    site: str,
    source: Any,
    *,
    score: Score | str | None = None,
    where: ArrayLike | None = None,
    **options: Any,
) -> Interchange:
    """Run `inputs` with the activation at `site` taken, row by row, from a run on `source`.

    Args:
        model: a torch module.
        inputs, source: n rows each, in any form that `encode` takes. Positions are paired in order.
        site: the name of one site.
        score: takes the model's output for all n rows, in order, and returns [n] numbers. By default it is
            the share of every head's decisions that are the source's. "next_token" is that at each run's own
            last real position.
        where: booleans that broadcast to the [n, ...] activation, to swap only some positions or units.
        **options: the run options of `encode`, on both inputs and source. Here `batch_size` defaults to 256.
            Only the positions that `mask` chooses are swapped.

    Returns:
        An `Interchange`.

    Example:
        >>> import torch, repdiag
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Softmax(dim=1))
        >>> repdiag.interchange(model, torch.eye(8), "0", source=torch.eye(8).flip(0)).effect
        1.0
    """
    base = Patcher(model, inputs, site, "interchange", options, where, keep=callable(score))
    donor = Patcher(model, source, site, "interchange", options, where, keep=callable(score))
    same_rows({"inputs": base.codes, "source": donor.codes})
    if donor.codes.shape != base.codes.shape:
        raise InputError(
            f"The site {site!r} has shape {tuple(base.codes.shape)} on inputs and "
            f"{tuple(donor.codes.shape)} on source. Pad both to one length."
        )
    codes, swapped, unequal_rows = _paired(base, donor)

    scorer = read_score(score, base, donor.original)
    original = scorer(base.original, "On inputs")
    on_source = scorer(donor.original, "On source")
    base.free_original()
    donor.free_original()
    outputs = base.run_with(codes, swapped, keep=True)
    patched = scorer(outputs, "Patched")

    effect, noise = _share(patched, original, on_source, np.arange(len(base)), "inputs and source", "effect")
    if unequal_rows:
        effect = None
        noise.append(
            f"In {unequal_rows} of {len(base)} rows, inputs and source differ in length. Only the positions "
            "that both have were swapped, so there is no effect. Pair rows of one length, or pass where=."
        )
    return Interchange(
        original=float(original.mean()),
        patched=float(patched.mean()),
        source=float(on_source.mean()),
        effect=effect,
        output=outputs.value,
        warnings=warn(base.warnings + donor.warnings + noise),
    )


def _paired(base: Patcher, donor: Patcher) -> tuple[Tensor, Tensor, int]:
    """The source's codes in the inputs' positions, which values to swap, and how many rows lack some.

    The first chosen position of a source goes to the first of its input, and so on. Padding is never paired
    with a token.
    """
    into, out_of = base.chosen & base.real, donor.chosen & donor.real
    both_padding = base.chosen & ~base.real & ~donor.real
    unequal_rows = int(np.count_nonzero(count_by_row(into) != count_by_row(out_of)))
    if not unequal_rows:
        codes = donor.codes if into.equal(out_of) else donor.codes.masked_scatter(into, donor.codes[out_of])
        return codes, into | both_padding, 0
    if ((into != out_of) & base.real & donor.real).any():
        raise InputError(f"In {unequal_rows} rows, mask chooses unequally many positions on the two sides.")
    return donor.codes, (into & out_of) | both_padding, unequal_rows


def causal_he(
    model: nn.Module,
    inputs: Any,
    site: str,
    parts: Sequence[ArrayLike] | None = None,
    *,
    groups: ArrayLike | None = None,
    score: Score | str | None = None,
    test: ArrayLike | None = None,
    where: ArrayLike | None = None,
    operator: str = "linear",
    seed: int = 0,
    **options: Any,
) -> CausalHE:
    """Put the operator's prediction in place of the whole's code, and measure how much behaviour survives.

    HE weighs every direction by its variance; this weighs it by what the rest of the model does with it.
    As in HE, each row's prediction comes from a fit without its group, or with `test` from the other rows.

    Args:
        model: a torch module.
        inputs: the n composed inputs, in any form that `encode` takes. Their unpooled codes are the wholes.
            Or `Compositions`, which also give what is left out of `parts`, `groups` and `test`: their parts'
            mean-pooled codes (one-hots, if they have no parts), their groups, and their held-out rows.
        site: the name of one site.
        parts, groups, test, operator, seed: as for `homomorphism_error`.
        score: takes the model's output for all n rows, in order, and returns [n] numbers, such as 1 for a
            correct answer. By default it is the share of every head's decisions that are the unpatched
            model's. "next_token" is that at each row's last real position.
        where: booleans that broadcast to the [n, ...] activation and choose equally many values in each row.
            Only those are the whole, and the rest keep their own values.
        **options: as for `interchange`. Only the positions that `mask` chooses are the whole.

    Returns:
        A `CausalHE`.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))
        >>> data = repdiag.Compositions(None, torch.nn.functional.one_hot(ids).flatten(1).float(), ids)
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Unflatten(1, (2, 5)))
        >>> repdiag.causal_he(model, data, "0", score=lambda y: (y.argmax(-1) == ids).all(1)).survival
        1.0
    """
    data = inputs if isinstance(inputs, Compositions) else None
    if data is None and (parts is None or groups is None):
        raise InputError(
            "causal_he needs parts and groups, unless inputs comes from combine or Compositions."
        )
    require_same_order(inputs=inputs if data is None else vars(data), parts=parts, groups=groups, test=test)
    patcher = Patcher(model, inputs, site, "causal_he", options, where, keep=callable(score))
    if data is not None:
        if parts is None:
            parts = patcher.part_codes(data) or one_hot_parts(data)
        groups = data.groups if groups is None else groups
        if test is None and read_heldout(data).any():
            test = data.heldout
    assert parts is not None

    scorer = read_score(score, patcher, patcher.original)
    unpatched = scorer(patcher.original, "Unpatched")
    patcher.free_original()
    problem = Problem(parts, patcher.whole, groups, operator=operator, test=test, seed=seed)
    predicted, mean, scored = problem.sound_predictions()

    def scores_with(wholes: np.ndarray, run: str) -> np.ndarray:
        return scorer(patcher.run_with_wholes(scored, wholes[scored], keep=callable(score)), run)[scored]

    original = unpatched[scored]
    patched = scores_with(predicted, "With the operator's code")
    baseline = scores_with(mean, "With the mean code")
    group = problem.groups.of_row[scored]
    survival, noise = _share(patched, baseline, original, group, "the real and the mean code", "survival")
    if patcher.padded_rows:
        survival, noise = None, ["The patched code includes padding, so there is no survival."]
    return CausalHE(
        original=float(original.mean()),
        patched=float(patched.mean()),
        baseline=float(baseline.mean()),
        survival=survival,
        rows=len(original),
        warnings=warn(patcher.warnings + problem.warnings + noise),
    )


def _share(
    value: np.ndarray, zero: np.ndarray, one: np.ndarray, group: np.ndarray, ends: str, name: str
) -> tuple[float | None, list[str]]:
    """How far the mean of `value` lies from that of `zero` towards that of `one`, or why that is unknown."""
    gaps = one - zero
    if abs(gaps.mean()) <= 1e-6 * max(np.abs(one).mean(), np.abs(zero).mean()):
        return None, [f"The mean score is the same for {ends}, so {name} is undefined."]
    totals = np.bincount(group, gaps - gaps.mean())
    if abs(gaps.sum()) < 2 * np.sqrt(np.square(totals).sum()):
        return None, [f"The mean scores for {ends} are within two standard errors, so there is no {name}."]
    return float((value - zero).mean() / gaps.mean()), []


def _bars(ax: Axes, labels: Sequence[str], values: Sequence[float]) -> None:
    bars(ax, labels, values, xlabel="Mean score", colours=[GREY, COLOURS[0], GREY])
