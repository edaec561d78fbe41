"""The forecast by `adapt`, for codes whose held-out rows are marked.

Of those rows' ids it uses one fact: whether all of them are untrained. Otherwise they only score its result.
"""

import numpy as np
import pandas as pd

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.diagnostics.adaptation.adapt import adapt
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.estimates import are_true, are_untrained, named_answers, part_values
from repdiag.diagnostics.forecast import NO_ESTIMATE, Forecast, make_forecast

_HOLDS_WHAT_IS_READ = 0.85  # how often a site must name trained rows, as a share of how often the model does
_SAME_TASK = 0.95  # of the rows, in which `correct` must say whether the answers name the true parts
_OTHER_TASK = f"{NO_ESTIMATE}: by `correct`, the model's task is not to name the parts."


def forecast_by_adapt(codes: Codes, site: str, seed: int = 0, values: pd.DataFrame | None = None) -> Forecast:
    """Adapt to the held-out rows, with the labels of the others. No warning is raised.

    values: the parts' values in the user's own types, if those are not the codes' `groups`.
    """
    heldout, whole = codes.heldout, codes.whole[site]
    values = part_values(codes) if values is None else values
    answers, reason = named_answers(codes, values), ""
    if answers is None:
        reason = f"{NO_ESTIMATE}: the model gives no answers that name the parts in the trained combinations."
    elif _is_other_task(codes, are_true(answers, values), ~heldout):
        answers, reason = None, _OTHER_TASK

    adaptation = None
    warnings: tuple[str, ...] = ()
    if values.shape[1] and not heldout.all():
        new = whole[heldout], None if answers is None else answers[heldout]
        all_new = bool(are_untrained(values[heldout], values[~heldout]).all())
        try:
            adaptation, warnings = attempt(
                lambda: adapt(whole[~heldout], values[~heldout], *new, all_new=all_new, seed=seed)
            )
        except (MemoryError, np.linalg.LinAlgError) as error:  # what else was measured still stands
            warnings = (f"{type(error).__name__}: {error}",)
    by_row = None
    if answers is None:
        warnings = (reason,)
    elif adaptation is None:
        warnings = (f"{NO_ESTIMATE}. {warnings[0]}",)
    elif reason := _what_the_site_lacks(adaptation, are_true(answers, values)[~heldout].mean(), site):
        adaptation, warnings = None, (reason,)
    else:
        by_row = adaptation.by_row[["p_right"]].assign(agrees=~adaptation.by_row["changed"])
    return make_forecast(codes, by_row, warnings, method="adapt", site=site, adaptation=adaptation)


def _is_other_task(codes: Codes, names_the_parts: np.ndarray, rows: np.ndarray) -> bool:
    if codes.correct is None:
        return False
    told = rows & ~np.isnan(codes.correct)
    return bool(told.any() and np.mean(names_the_parts[told] == codes.correct[told]) < _SAME_TASK)


def _what_the_site_lacks(adaptation: Adaptation, models_accuracy: float, site: str) -> str:
    """A sentence if the site's codes do not show, on trained rows, what the model's answers do."""
    recognised = adaptation.checks["recognised_answers"]
    if np.isnan(recognised):  # there were no rows to spare, so whole combinations were left out
        recognised = adaptation.checks["left_out_accuracy"]
    if np.isnan(recognised):
        return (
            f"{NO_ESTIMATE}: there are too few trained rows to show that {site} holds what the model reads."
        )
    if recognised < _HOLDS_WHAT_IS_READ * models_accuracy:
        return (
            f"{NO_ESTIMATE}: the codes at {site} lack what the model reads, since they name {recognised:.0%} "
            f"of the trained rows and the model {models_accuracy:.0%}, so try another site or pool=None."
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
    codes = with_correctness(codes or forecast.codes)
    by_row = None if forecast.accuracy is None else forecast.by_row
    if by_row is not None and forecast.adaptation is not None:
        values = part_values(codes)
        answers = named_answers(codes, values)
        assert answers is not None
        if _is_other_task(codes, are_true(answers, values), np.ones(len(codes), bool)):
            return forecast._with_rows(codes, None, [_OTHER_TASK], adaptation=None)
        mended = adapted_answers(forecast)[answers.columns]
        by_row = by_row.assign(repaired_correct=are_true(mended, values[codes.heldout]))
    return forecast._with_rows(codes, by_row, forecast.warnings)


def adapted_answers(forecast: Forecast) -> pd.DataFrame:
    """[held-out rows, k] the adaptation's answers, written as `part_values` writes the true ones."""
    assert forecast.adaptation is not None
    answers = forecast.adaptation.answers
    if forecast.codes.groups.dtype.kind == "U":
        answers = answers.astype(str)
    return answers.set_axis(part_values(forecast.codes).columns, axis=1)
