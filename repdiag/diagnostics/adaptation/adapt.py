"""`adapt`: mend a model's answers on new combinations, and estimate its accuracy there, without labels."""

from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_matrix, require_same_order
from repdiag.core.columns import column_names
from repdiag.core.errors import InputError, require_seed, warn
from repdiag.core.progress import working
from repdiag.diagnostics.adaptation import warnings
from repdiag.diagnostics.adaptation.answers import Decoded, decode
from repdiag.diagnostics.adaptation.candidates import Candidates, read_candidates
from repdiag.diagnostics.adaptation.decoder import fit_decoder
from repdiag.diagnostics.adaptation.inputs import (
    principal_components,
    read_new_codes,
    read_values,
    row_index,
    unit_rows,
)
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.adaptation.signs import displacement, left_out_accuracy
from repdiag.diagnostics.adaptation.spies import absent_combinations, handicap, send_spies
from repdiag.diagnostics.adaptation.spot_check import checking_order, spot_check
from repdiag.diagnostics.threads import threads_for

CHECKS = (
    "interaction",
    "left_out_accuracy",
    "recognised_spies",
    "recognised_answers",
    "unfamiliar_share",
    "common_shift",
)


def adapt(
    codes: ArrayLike,
    groups: ArrayLike,
    new_codes: ArrayLike | None = None,
    answers: ArrayLike | None = None,
    combinations: Any = None,
    labels: ArrayLike | None = None,
    *,
    all_new: bool = False,
    seed: int = 0,
) -> Adaptation:
    """Answer rows of combinations that a model was not trained on, and estimate how often it is right.

    A network's codes often hold "blue" and "car" although its heads refuse the pair. So the codes are read
    afresh, by an additive classifier, and the unlabelled new rows show where each new combination lies.

    Args:
        codes: [n, d] one layer's activations for rows of the trained combinations. Validation rows serve
            better than training rows. Further axes are flattened.
        groups: [n, k] each row's value of each factor, such as a DataFrame with colour and shape.
        new_codes: [m, d] the same layer's activations for unlabelled rows, of any combinations. Without
            them, the result is the additive classifier alone, for use with `predict`.
        answers: The model's own answers for the new rows: a table with some or all of the columns of
            `groups`, in its values. Leave it out for embeddings that have no model behind them.
        combinations: The untrained combinations that can occur, as tuples or a table. By default, every
            combination of trained values.
        labels: True values for the rows that `to_check` named: a table like `answers`, with None or NaN in
            the other rows. They give `spot_check`, and change no answer.
        all_new: True if you know that no new row is of a trained combination, as in a held-out test set. An
            answer that names a trained one is then wrong, which makes the estimate and the answers better.
        seed: Chooses the rows that the checks use, and those that `to_check` names.

    Returns:
        An `Adaptation`, with the adapted `answers`, the model's estimated `accuracy`, and `warnings`.

    Example:
        >>> import numpy as np, pandas as pd, repdiag
        >>> colours, shapes = ["red", "green", "blue"], ["car", "hat", "cup"]
        >>> rows = pd.DataFrame([(c, s) for c in colours for s in shapes] * 30, columns=["colour", "shape"])
        >>> codes = pd.get_dummies(rows).to_numpy(float) + np.random.default_rng(0).normal(0, 0.1, (270, 6))
        >>> new = (rows["colour"] == "blue") & (rows["shape"] == "car")
        >>> said = rows.assign(shape=rows["shape"].mask(new, "hat"))  # the model takes blue cars for hats
        >>> result = repdiag.adapt(codes[~new], rows[~new], codes, answers=said)
        >>> round(result.accuracy, 2), result.answers.equals(rows)
        (0.89, True)
    """
    require_seed(seed)
    labelled = as_matrix(codes, "codes")
    candidates, of_row = read_candidates(groups, len(labelled), combinations)
    new = read_new_codes(new_codes, "new_codes", labelled.shape[1], column_names(codes))
    if not len(new) and (labels is not None or (answers is not None and new_codes is None)):
        raise InputError(
            "answers and labels are for the rows of new_codes, but there are none. Pass new_codes."
        )
    if all_new and candidates.trained.all():
        raise InputError("all_new says that the new rows are untrained, but every candidate is trained.")
    given = truth = None
    if answers is not None and len(new):
        given = read_values(answers, "answers", candidates, len(new), gaps=False)
    if labels is not None:
        truth = read_values(labels, "labels", candidates, len(new), gaps=True)
    require_same_order(codes=codes, groups=groups)
    require_same_order(new_codes=new_codes, answers=answers, labels=labels)
    doubts: list[str] = []

    with threads_for(labelled.size + new.size), working("adapt"):
        components = principal_components(labelled, new, seed)
        labelled, new = unit_rows(labelled, components), unit_rows(new, components)
        _require_variation(labelled)
        decoder, geometry = fit_decoder(labelled, of_row, new, candidates)
        left_out = left_out_accuracy(labelled, of_row, geometry, candidates, seed)
        checks = {"interaction": geometry.interaction, "left_out_accuracy": left_out}
        doubts += warnings.about_the_split(candidates, geometry.interaction, left_out)

        may_be_trained = new[:0] if all_new else new
        spies = send_spies(labelled, of_row, may_be_trained, candidates, seed) if len(new) else None
        absent = np.zeros(len(candidates), bool)
        if spies is not None:
            answered = slice(None) if given is None else given.factors
            checks["recognised_spies"] = spies.recognised
            checks["recognised_answers"] = spies.named[:, answered].all(axis=1).mean()
        if spies is not None and not all_new:
            absent = absent_combinations(spies, decode(decoder, new).rows, candidates)
            decoder = decoder.with_handicaps(handicap(spies) * absent)
            checks["unfamiliar_share"] = spies.unfamiliar_share

        decoded = decode(decoder, new, given, all_new=all_new)
        outliers = np.zeros(len(new), bool)
        if decoder.mixture is not None:
            displaced = displacement(new, decoded, decoder.mixture, geometry, candidates, spies)
            outliers = displaced.outliers
            checks["common_shift"] = displaced.common_shift
            doubts += [*warnings.about_the_spies(spies), *warnings.about_the_new_rows(displaced)]

    by_row = pd.DataFrame({"p_new": decoded.p_new, "outlier": outliers})
    accuracy = changed_share = None
    first_stratum = decoded.taken_for_new
    if given is not None:
        by_row = by_row.assign(p_right=decoded.p_model, changed=decoded.changed)
        accuracy, changed_share = float(decoded.p_model.mean()), float(decoded.changed.mean())
        first_stratum = decoded.changed
        doubts += warnings.about_the_answers(given, decoded, candidates)

    checked = None
    if truth is not None:
        checked = spot_check(truth, given, decoded.cells, first_stratum, seed)
        same_factors = given is not None and np.isin(given.factors, truth.factors).all()
        doubts += warnings.about_the_labels(truth, checked, accuracy if same_factors else None)

    index = row_index(len(new), answers, new_codes)
    return Adaptation(
        accuracy=accuracy,
        new_share=float(decoded.p_new.mean()) if len(new) else None,
        changed_share=changed_share,
        spot_check=checked,
        answers=candidates.as_frame(decoded.cells).set_axis(index),
        by_row=by_row.set_axis(index),
        by_group=_by_group(candidates, decoded, absent, answered=given is not None),
        checks=pd.Series(checks, index=CHECKS, dtype=float).to_dict(),
        warnings=warn(doubts),
        _decoder=decoder,
        _components=components,
        _columns=column_names(codes),
        _checking_order=checking_order(first_stratum, seed),
    )


def _require_variation(labelled: np.ndarray) -> None:
    if np.ptp(labelled, axis=0).max() < 1e-6:
        raise InputError(
            "codes has the same direction in every row, and adapt does not read a row's length. "
            "Take the codes from another layer."
        )


def _by_group(
    candidates: Candidates, decoded: Decoded, absent: np.ndarray, *, answered: bool
) -> pd.DataFrame:
    likeliest_for = np.bincount(decoded.likeliest, minlength=len(candidates))
    # An absent candidate still draws up to 1% of the trained rows, between it and the other absent ones
    beyond_chance = likeliest_for > np.where(absent, 0.01 * likeliest_for.sum(), 0)
    table = pd.DataFrame(
        {
            "group": candidates.as_tuples(),
            "trained": candidates.trained,
            "determined": candidates.determined,
            "rows": decoded.rows,
            "turned_up": beyond_chance,
        }
    )
    if answered:
        table["accuracy"] = (decoded.right_rows / decoded.rows).clip(0, 1)
        table.loc[~beyond_chance, "accuracy"] = np.nan
    return table
