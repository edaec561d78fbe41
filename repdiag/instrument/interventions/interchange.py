"""Interchange interventions: what a model does when a site's activation comes from elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from repdiag.core.arrays import ArrayLike, same_rows
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.diagnostics.he.problem import Problem
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.forward.batching import MaskOption
from repdiag.instrument.forward.layout import LayoutOption
from repdiag.instrument.forward.texts import Tokenizer
from repdiag.instrument.interventions.patching import Patcher, Score

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Interchange(Result):
    """The mean score of three runs.

    original: on the inputs. source: on the source inputs. patched: on the inputs, with the source's codes.
    effect: (patched − original) / (source − original). 1 means that the site carries all of the difference
        between the two, 0 none. None if there is no difference.
    output: what the patched model returned, for all rows.
    """

    original: float
    patched: float
    source: float
    effect: float | None
    output: Any = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        return _frame(self, ("original", "patched", "source", "effect"))

    def _draw(self, ax: "Axes") -> None:
        _bars(ax, ["inputs", "patched", "source"], [self.original, self.patched, self.source])


@dataclass(frozen=True, repr=False, eq=False)
class CausalHE(Result):
    """The mean score of three runs, over the `rows` rows that HE would score.

    original: the model as it is. patched: with the operator's prediction at the site.
    baseline: with the fitting rows' mean at the site.
    survival: (patched − baseline) / (original − baseline). 1 means that the prediction serves as well as
        the real code, 0 no better than the mean. None if the site makes no difference to the score.
    """

    original: float
    patched: float
    baseline: float
    survival: float | None
    rows: int
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        return _frame(self, ("original", "patched", "baseline", "survival", "rows"))

    def _draw(self, ax: "Axes") -> None:
        _bars(ax, ["real code", "predicted code", "mean code"], [self.original, self.patched, self.baseline])


def interchange(
    model: nn.Module,
    inputs: Any,
    site: str,
    source: Any,
    *,
    score: Score | str | None = None,
    where: ArrayLike | None = None,
    mask: MaskOption = None,
    layout: LayoutOption = None,
    tokenizer: Tokenizer | None = None,
    batch_size: int = 256,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
    check: bool = True,
) -> Interchange:
    """Run `inputs` with the activation at `site` taken, row by row, from a run on `source`.

    inputs, source: n rows each, in any form that `encode` takes.
    score: takes the model's output for all n rows, in order, and returns [n] numbers. By default it is
        agreement of the argmax with the source's output, and "next_token" is that at the last position.
    where: booleans that broadcast to the [n, ...] activation, to swap only some positions or units.
    mask and the options after it: as for `encode`, on both inputs and source. Only the positions that mask
        chooses are swapped.
    """
    options: dict[str, Any] = {
        "mask": mask,
        "layout": layout,
        "tokenizer": tokenizer,
        "batch_size": batch_size,
    }
    options |= {"batch_dim": batch_dim, "input_batch_dim": input_batch_dim, "check": check}
    base, donor = Patcher(model, inputs, site, **options), Patcher(model, source, site, **options)
    same_rows({"inputs": base.codes, "source": donor.codes})
    shape = tuple(base.codes.shape)
    if donor.codes.shape != shape:
        raise InputError(
            f"The site {site!r} has shape {shape} on inputs and {tuple(donor.codes.shape)} on source. "
            "Pad both to one length."
        )
    output = base.output_with(donor.codes, base.chosen(where))
    score = base.scorer(score, donor.output)
    original, patched, other = (base.scores(score, item) for item in (base.output, output, donor.output))
    effect, notes = _share(patched, original, other, np.arange(len(other)), "inputs and source", "effect")
    return Interchange(
        float(original.mean()),
        float(patched.mean()),
        float(other.mean()),
        effect,
        output,
        warn(base.warnings + donor.warnings + notes),
    )


def causal_he(
    model: nn.Module,
    inputs: Any,
    site: str,
    parts: Sequence[ArrayLike],
    *,
    groups: ArrayLike,
    score: Score | str | None = None,
    test: ArrayLike | None = None,
    where: ArrayLike | None = None,
    operator: str = "linear",
    mask: MaskOption = None,
    layout: LayoutOption = None,
    tokenizer: Tokenizer | None = None,
    batch_size: int = 256,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
    check: bool = True,
    seed: int = 0,
) -> CausalHE:
    """Put the operator's prediction in place of the whole's code, and measure how much behaviour survives.

    HE weighs every direction by its variance; this weighs it by what the rest of the model does with it.
    As in HE, each row's prediction comes from a fit without its group, or with `test` from the other rows.

    inputs: the n composed inputs, in any form that `encode` takes. Their unpooled codes are the wholes.
    score: takes the model's output for all n rows, in order, and returns [n] numbers, such as 1 for a
        correct answer. By default it is agreement of the argmax with the unpatched output, and
        "next_token" is that at the last position.
    where: booleans that broadcast to the [n, ...] activation and choose equally many values in each row. Only
        those are the whole, and the rest keep their own values.
    parts, groups, test, operator, seed: as for `homomorphism_error`.
    mask, layout, tokenizer, batch_size, batch_dim, input_batch_dim, check: as for `encode`. Only the
        positions that mask chooses are the whole.
    """
    options: dict[str, Any] = {
        "mask": mask,
        "layout": layout,
        "tokenizer": tokenizer,
        "batch_size": batch_size,
    }
    options |= {"batch_dim": batch_dim, "input_batch_dim": input_batch_dim, "check": check}
    patcher = Patcher(model, inputs, site, **options)
    score, chosen = patcher.scorer(score, patcher.output), patcher.chosen(where)
    original, wholes = patcher.scores(score, patcher.output), patcher.wholes(chosen)
    problem = Problem(parts, wholes, groups, operator=operator, test=test, seed=seed)
    predicted, mean, scored = problem.predictions()
    patched, baseline = (
        patcher.scores(score, patcher.output_with_wholes(np.where(scored[:, None], values, wholes), chosen))[
            scored
        ]
        for values in (predicted, mean)
    )
    original = original[scored]
    survival, noise = _share(
        patched, baseline, original, problem.groups.of_row[scored], "the real and the mean code", "survival"
    )
    return CausalHE(
        float(original.mean()),
        float(patched.mean()),
        float(baseline.mean()),
        survival,
        len(original),
        warn(patcher.warnings + problem.warnings + noise),
    )


def _share(
    value: np.ndarray, zero: np.ndarray, one: np.ndarray, group: np.ndarray, ends: str, name: str
) -> tuple[float | None, list[str]]:
    """How far the mean of `value` lies from that of `zero` towards that of `one`, and any warning on it."""
    gaps = one - zero
    if abs(gaps.mean()) <= 1e-6 * max(np.abs(one).mean(), np.abs(zero).mean()):
        return None, [f"The mean score is the same for {ends}, so {name} is undefined."]
    totals = np.bincount(group, gaps - gaps.mean())
    notes = []
    if abs(gaps.sum()) < 2 * np.sqrt(np.square(totals).sum()):
        notes.append(f"The mean scores for {ends} are within two standard errors, so {name} is mostly noise.")
    return float((value - zero).mean() / gaps.mean()), notes


def _frame(result: Result, names: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    values = {name: getattr(result, name) for name in names}
    return pd.DataFrame([{name: np.nan if value is None else value for name, value in values.items()}])


def _bars(ax: "Axes", labels: Sequence[str], values: Sequence[float]) -> None:
    bars(ax, labels, values, xlabel="Mean score", colours=[GREY, COLOURS[0], GREY])
