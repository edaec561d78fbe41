"""The forecast by `adapt`, for codes whose held-out rows are marked.

Of those rows' ids it uses one fact: whether all of them are untrained. Otherwise they only score its result.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt, reason_for
from repdiag.diagnostics.adaptation.adapt import adapt
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.estimates import are_true, are_untrained, named_answers, part_values
from repdiag.diagnostics.forecast import NO_ESTIMATE, Forecast
from repdiag.diagnostics.probes.probe import probe

_PROBED_ROWS = 2000
_HOLDS_WHAT_IS_READ = 0.85  # how often a site must name trained rows, as a share of how often the model does
_SAME_TASK = 0.95  # of the rows, in which `correct` must say whether the answers name the true parts
_NO_NAMES = f"{NO_ESTIMATE}: the model gives no answers that name the parts in the trained combinations."
_OTHER_TASK = f"{NO_ESTIMATE}: by `correct`, the model's task is not to name the parts."


def forecast_by_adapt(codes: Codes, site: str, seed: int = 0, values: pd.DataFrame | None = None) -> Forecast:
    """Adapt to the held-out rows, with the labels of the others. No warning is raised.

    values: the parts' values in the user's own types, if those are not the codes' `groups`.
    """
    heldout, whole = codes.heldout, codes.whole[site]
    values = part_values(codes) if values is None else values
    answers = named_answers(codes, values)
    made = partial(Forecast, method="adapt", site=site, codes=codes, _values=values, _answers=answers)
    if answers is None:
        return made(warnings=(_NO_NAMES,))
    if _is_other_task(codes, are_true(answers, values), ~heldout):
        return made(warnings=(_OTHER_TASK,))
    if lack := _what_the_site_lacks(whole[~heldout], answers[~heldout], values[~heldout], site, seed):
        return made(warnings=(lack,))
    adaptation, warnings = adapt_to_heldout(whole, values, heldout, answers, seed)
    if adaptation is None:
        return made(warnings=(f"{NO_ESTIMATE}. {warnings[0]}",))
    if adaptation.no_estimate:
        return made(warnings=(adaptation.no_estimate,))
    by_row = adaptation.by_row[["p_right"]].assign(agrees=~adaptation.by_row["changed"])
    return made(warnings=warnings, by_row=by_row, adaptation=adaptation, trusted=True)


def adapt_to_heldout(
    whole: np.ndarray, values: pd.DataFrame, heldout: np.ndarray, answers: pd.DataFrame | None, seed: int
) -> tuple[Adaptation | None, tuple[str, ...]]:
    """The adaptation and its warnings, or None and the reason."""
    if values.empty or heldout.all():
        return None, ("That takes an id for each part, and rows that are not held out.",)
    said = None if answers is None else answers[heldout]
    arguments = whole[~heldout], values[~heldout], whole[heldout], said
    all_new = bool(are_untrained(values[heldout], values[~heldout]).all())
    try:
        return attempt(lambda: adapt(*arguments, all_new=all_new, seed=seed))
    except (MemoryError, np.linalg.LinAlgError) as error:  # what else was measured still stands
        return None, (reason_for(error),)


def _is_other_task(codes: Codes, names_the_parts: np.ndarray, rows: np.ndarray) -> bool:
    if codes.correct is None:
        return False
    told = rows & ~np.isnan(codes.correct)
    return bool(told.any() and np.mean(names_the_parts[told] == codes.correct[told]) < _SAME_TASK)


def _what_the_site_lacks(
    whole: np.ndarray, answers: pd.DataFrame, values: pd.DataFrame, site: str, seed: int
) -> str:
    """A sentence if probes cannot read from the trained rows' codes what the model's answers get right."""
    most_rows = max(_PROBED_ROWS, 20 * values.nunique().max())
    rows = np.random.default_rng(seed).permutation(len(whole))[:most_rows]
    readable, accuracy = 1.0, are_true(answers, values).mean()
    read = partial(probe, whole[rows], target="classes", controls=False)
    for part in answers:
        result, reasons = attempt(partial(read, values[part].to_numpy()[rows], "rows"))
        if result is None:
            return f"{NO_ESTIMATE}, since no probe shows that {site} holds what the model reads. {reasons[0]}"
        readable *= result.score
    if readable < _HOLDS_WHAT_IS_READ * accuracy:
        return (
            f"{NO_ESTIMATE}: the codes at {site} lack what the model reads, since probes name {readable:.0%} "
            f"of the trained rows and the model {accuracy:.0%}, so try another site or pool=None."
        )
    return ""


def with_correctness(codes: Codes) -> Codes:
    """The codes, which know each row's correctness if it was given, or if the answers name the parts."""
    values = part_values(codes)
    if codes.correct is not None or (answers := named_answers(codes, values)) is None:
        return codes
    return codes.with_answers(correct=are_true(answers, values))


def scored_by_ids(forecast: Forecast, codes: Codes | None = None) -> Forecast:
    """The forecast, scored by its held-out rows' ids, which must be their true ones.

    codes: its own, where more has become known of which rows are right.
    """
    codes, by_row = codes or forecast.codes, forecast.by_row
    values, answers = forecast._values, forecast._answers
    if answers is not None and codes.correct is None:
        codes = codes.with_answers(correct=are_true(answers, values))
    if answers is not None and forecast.adaptation is not None:
        if _is_other_task(codes, are_true(answers, values), np.ones(len(codes), bool)):
            rows: dict[str, Any] = {"codes": codes, "_values": values, "_answers": answers}
            return Forecast(method="adapt", site=forecast.site, warnings=(_OTHER_TASK,), **rows)
        mended = forecast.adaptation.answers[answers.columns]
        by_row = by_row.assign(repaired_correct=are_true(mended, values[codes.heldout]))
    return replace(forecast, codes=codes, by_row=by_row)


def adapted_answers(forecast: Forecast) -> pd.DataFrame:
    """[held-out rows, k] the adaptation's answers, written as `part_values` writes the true ones."""
    assert forecast.adaptation is not None
    answers = forecast.adaptation.answers
    if forecast.codes.groups.dtype.kind == "U":
        answers = answers.astype(str)
    return answers.set_axis(part_values(forecast.codes).columns, axis=1)
