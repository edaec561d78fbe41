"""The steps of `adapt` in order, from checked arrays to a fit and the answers that it proposes."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError
from repdiag.diagnostics.adaptation.answers import replaced_answers
from repdiag.diagnostics.adaptation.decoder import Decoded, fit_decoder, refit
from repdiag.diagnostics.adaptation.drift import Signs, find_landmarks, find_shift
from repdiag.diagnostics.adaptation.fit import Fit, Proposal
from repdiag.diagnostics.adaptation.geometry import Labelled, fit_geometry, left_out_accuracy
from repdiag.diagnostics.adaptation.inputs import Labels, Values, blank_rows, principal_components, unit_rows
from repdiag.diagnostics.adaptation.judging import accepted_signs
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.adaptation.spies import find_yardstick, plan_folds, unfamiliar_share
from repdiag.diagnostics.adaptation.spot_check import WorstGroup, worst_groups
from repdiag.diagnostics.threads import each, threads_for

_BY_THE_SPIES = ("recognised_spies", "recognised_answers", "unfamiliar_share")


@dataclass(frozen=True, eq=False)
class Learnt:
    """A fit, its proposal for the new rows, and what the spies showed.

    checks: as in `Adaptation`. is_absent: [c] the candidates that draw little but strays.
    excess: how far the mean probability of the model's answers for the spies is above their accuracy.
    """

    fit: Fit
    proposal: Proposal
    checks: dict[str, float]
    is_absent: np.ndarray
    excess: float
    worst_group: dict[str, WorstGroup]


def learn(
    codes: np.ndarray,
    labels: Labels,
    labelled_answers: Values | None,
    new_codes: np.ndarray,
    answers: Values | None,
    columns: tuple[str, ...],
    all_new: bool,
    seed: int,
) -> Learnt:
    """Fit labelled codes [n, width] and new ones [m, width]. The other arguments are those of `adapt`."""
    candidates = labels.candidates
    blank_rows(codes, "codes")
    is_blank = blank_rows(new_codes, "new_codes")
    components = principal_components(codes, new_codes, seed)
    labelled, new = unit_rows(codes, components), unit_rows(new_codes, components)
    if np.ptp(labelled, axis=0).max() < 1e-6:
        raise InputError(
            "codes has the same direction in every row, and adapt does not read a row's length. "
            "Take the codes from another layer."
        )
    of_row = _completed(labels, labelled)
    if (of_row < 0).any():
        usable = np.flatnonzero(of_row >= 0)
        codes, labelled, of_row = codes[usable], labelled[usable], of_row[usable]
        labelled_answers = labelled_answers and labelled_answers.of(usable)

    with threads_for(labelled.size):
        known = Labelled(labelled, of_row, candidates)
        geometry = fit_geometry(known, new)
        checks = {"interaction": geometry.interaction}
        checks["left_out_accuracy"] = left_out_accuracy(known, geometry, seed)
        checks |= dict.fromkeys(_BY_THE_SPIES, np.nan)

        landmarks = find_landmarks(codes, of_row, geometry, candidates)
        shift = None if all_new else find_shift(new_codes, answers, landmarks, components, candidates)
        checks["removed_shift"] = 0.0
        if shift is not None:
            new = unit_rows(new_codes - shift, components)
            geometry = fit_geometry(known, new)  # wide codes keep other directions now
            landmarks = find_landmarks(codes, of_row, geometry, candidates)
            checks["removed_shift"] = float(np.square(shift).sum() / landmarks.code_means.var(axis=0).sum())

    may_be_trained = new[:0] if all_new else new
    rng = np.random.default_rng(seed)
    spy_fits = plan_folds(known, may_be_trained, rng)
    fits: list[Callable[[], Any]] = [partial(fit_decoder, known, new, geometry), *spy_fits]
    if len(spy_fits) > 1:  # the labelled rows are few, so no one fit can keep the threads busy
        (decoder, new_rows), *folds = each(operator.call, fits, new.shape[1])
    else:
        (decoder, new_rows), *folds = map(operator.call, fits)
    fit = Fit(decoder, components, columns, landmarks, shift=shift)
    is_absent = np.zeros(len(candidates), bool)
    if folds:
        yardstick = find_yardstick(folds, rng)
        fit = replace(fit, yardstick=yardstick)
        if len(may_be_trained):
            is_absent = yardstick.absent(new_rows, candidates)
            fit = fit.with_handicaps(is_absent)
        spies = np.concatenate([fold.spies for fold in folds])
        spied = Decoded.joined([fold.decoded(labelled_answers, fit.decoder.handicaps) for fold in folds])
        is_named = candidates.cells[spied.likeliest] == candidates.cells[of_row[spies]]
        answered = slice(None) if answers is None else answers.factors
        checks["recognised_spies"] = float(is_named.all(axis=1).mean())
        is_read_rightly = is_named[:, answered].all(axis=1)
        checks["recognised_answers"] = float(is_read_rightly.mean())
        share, error = unfamiliar_share(folds)
        unfamiliar = {"unfamiliar_share": share, "unfamiliar_error": error}
        fit = replace(fit, error=1 - checks["recognised_answers"] + Signs(**unfamiliar).hidden_share)

    proposal = fit.propose(new, is_blank, answers, all_new, shifted=shift is not None)
    accepted = Signs() if answers is None or all_new else accepted_signs(proposal.signs)
    fit = replace(fit, habits=proposal.habits, accepted=accepted)
    checks["common_shift"] = proposal.signs.common_shift if len(new) else np.nan
    if not folds:
        return Learnt(fit, proposal, checks, is_absent, 0.0, {})

    # The refits see rows that only pass for trained ones more sharply than distances do
    proposal = replace(proposal, signs=replace(proposal.signs, **unfamiliar))
    if len(may_be_trained):
        checks["unfamiliar_share"] = share
    said = labelled_answers and labelled_answers.of(spies)
    excess, worst = _score_spies(fit, spied, of_row[spies], is_read_rightly, said)
    return Learnt(fit, proposal, checks, is_absent, excess, worst)


def _completed(labels: Labels, codes: np.ndarray) -> np.ndarray:
    """The labels' `of_row`, filled in as far as the [n, d] codes of unit length allow.

    A row with gaps gets the likeliest candidate that has its other values, unless that one is uncommon:
    a few misread rows would outnumber a rare combination's own.
    """
    candidates, of_row = labels.candidates, labels.of_row.copy()
    gapped = np.flatnonzero(of_row < 0)
    if not len(gapped):
        return of_row
    decoder = refit(Labelled(codes[of_row >= 0], of_row[of_row >= 0], candidates), codes[gapped])
    for piece in row_slices(len(gapped), len(candidates)):
        logits = decoder.logits(codes[gapped[piece]])
        for values, positions in zip(candidates.cells.T, labels.partial[piece].T, strict=True):
            logits[(values[:, None] != positions) & (positions >= 0)] = -np.inf
        likeliest = logits.argmax(axis=0)
        is_usable = candidates.common[likeliest] & np.isfinite(logits.max(axis=0))
        of_row[gapped[piece]] = np.where(is_usable, likeliest, -1)
    return of_row


def _score_spies(
    fit: Fit, spied: Decoded, truth: np.ndarray, is_read_rightly: np.ndarray, said: Values | None
) -> tuple[float, dict[str, WorstGroup]]:
    """The `excess` and `worst_group` of `Learnt`. truth: the spies' candidates. said: the model's answers."""
    candidates = fit.decoder.candidates
    excess = 0.0
    scores = {"after": is_read_rightly}
    if said is not None and fit.habits is not None:
        was_right = (said.positions == candidates.cells[truth][:, said.factors]).all(axis=1)
        excess = float((spied.p_model - was_right)[candidates.common[truth]].mean())
        replaced = replaced_answers(spied, said, candidates, fit.habits)
        scores = {"before": was_right, "after": np.where(replaced, is_read_rightly, was_right)}
    if len(np.unique(truth)) < len(candidates):  # a group that has no spy could be the worst
        return excess, {}
    groups = candidates.as_frame(candidates.cells[truth]).to_numpy(object)
    return excess, worst_groups(groups, pd.DataFrame(scores), np.ones(len(truth)), "labelled rows")
