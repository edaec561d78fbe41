"""`adapt`: mend a model's answers on new combinations, and estimate its accuracy there, without labels."""

from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_matrix, require_same_order
from repdiag.core.columns import column_names
from repdiag.core.errors import InputError, collecting, require_seed, warn
from repdiag.core.progress import working
from repdiag.diagnostics.adaptation import judging
from repdiag.diagnostics.adaptation.inputs import Labels, Values, read_new_codes, read_values, row_index
from repdiag.diagnostics.adaptation.learning import Learnt, learn
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.adaptation.spot_check import FEWEST_ROWS, WorstGroup, checking_order
from repdiag.diagnostics.factors.table import cell_name
from repdiag.diagnostics.threads import threads_for


def adapt(
    codes: ArrayLike,
    groups: ArrayLike,
    new_codes: ArrayLike | None = None,
    answers: ArrayLike | None = None,
    combinations: Any = None,
    labels: ArrayLike | None = None,
    *,
    labelled_answers: ArrayLike | None = None,
    all_new: bool = False,
    seed: int = 0,
) -> Adaptation:
    """Answer rows of combinations that a model was not trained on, and estimate how often it is right.

    A network's codes often hold "blue" and "car" although its heads refuse the pair. So the codes are read
    afresh, by an additive classifier, and the unlabelled new rows show where each new combination lies.
    Rare combinations are mended in the same way. Where that could do harm, the model's answers come back.

    Args:
        codes: [n, d] one layer's activations for rows of the trained combinations. Validation rows serve
            better than training rows. Further axes are flattened.
        groups: [n, k] each row's value of each factor, such as a DataFrame with colour and shape. A
            nuisance factor may be None or NaN in some rows.
        new_codes: [m, d] the same layer's activations for unlabelled rows, of any combinations. Without
            them, the result is the additive classifier alone, for use with `predict`.
        answers: The model's own answers for the new rows: a table with some or all of the columns of
            `groups`, in its values. Leave it out for embeddings that have no model behind them.
        combinations: The untrained combinations that can occur, as tuples or a table. By default, every
            combination of trained values.
        labels: True values of some new rows, for a spot check at once. See `Adaptation.check`.
        labelled_answers: The model's answers for the rows of `codes`, like `answers`. They calibrate the
            estimate, provided that the model was not trained on those rows.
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
    known = Labels(groups, len(labelled), combinations)
    candidates = known.candidates
    new = read_new_codes(new_codes, "new_codes", labelled.shape[1], column_names(codes))
    if not len(new) and (labels is not None or (answers is not None and new_codes is None)):
        raise InputError(
            "answers and labels are for the rows of new_codes, but there are none. Pass new_codes."
        )
    if all_new:
        candidates.require_untrained()
    said = said_of_labelled = None
    if answers is not None and len(new):
        said = read_values(answers, "answers", candidates, len(new))
    if labelled_answers is not None:
        said_of_labelled = read_values(labelled_answers, "labelled_answers", candidates, len(labelled))
        if said is None or not np.array_equal(said.factors, said_of_labelled.factors):
            raise InputError("labelled_answers calibrates answers, so give both, with the same columns.")
    require_same_order(codes=codes, groups=groups, labelled_answers=labelled_answers)
    require_same_order(new_codes=new_codes, answers=answers, labels=labels)

    with threads_for(labelled.size + new.size), working("adapt"):
        learnt = learn(labelled, known, said_of_labelled, new, said, column_names(codes), all_new, seed)
    result = _as_result(learnt, said, row_index(len(new), answers, new_codes), all_new, seed)
    if labels is not None:
        with collecting():
            result = result.check(labels)
    warn(result.warnings)
    return result


def _as_result(learnt: Learnt, said: Values | None, index: pd.Index, all_new: bool, seed: int) -> Adaptation:
    """Decide which of the answers and figures can be given, and put them in the user's terms."""
    proposal, candidates = learnt.proposal, learnt.fit.decoder.candidates
    decoded = proposal.decoded
    doubts = list(judging.about_the_fit(candidates, learnt.checks))
    doubts += judging.about_the_new_rows(proposal, said, candidates, all_new)
    by_row = pd.DataFrame({"p_new": decoded.p_new, "outlier": proposal.outliers}, index)
    likeliest_for = np.bincount(decoded.likeliest, minlength=len(candidates))
    # An absent candidate still draws up to 1% of the trained rows, between it and the other absent ones
    turned_up = likeliest_for > np.where(learnt.is_absent, 0.01 * likeliest_for.sum(), 0)
    by_group = candidates.described().assign(rows=decoded.rows, turned_up=turned_up)
    # After a shift, what is left of the drift makes rows unfamiliar too
    hidden = proposal.signs.hidden_share if learnt.fit.shift is None else 0.0
    new_share = None
    if len(index):
        new_share = float(min(decoded.p_new.mean() + hidden * (not candidates.trained.all()), 1))

    accuracy = fallback = no_estimate = None
    first_stratum = ~candidates.trained[decoded.likeliest]
    worst_group = dict(learnt.worst_group)
    if said is not None:
        first_stratum = proposal.changed
        by_row["p_right"] = decoded.p_model
        by_group["accuracy"] = np.nan
        if not all_new and (fallback := judging.why_fall_back(proposal.signs)):
            doubts.insert(0, f"{fallback} A spot check can overrule that: see to_check and check.")
        elif cause := judging.why_no_estimate(proposal, said, candidates, learnt.checks, all_new):
            no_estimate = f"There is no estimate of the model's accuracy: {cause}."
            doubts.insert(0, f"{no_estimate} A spot check measures it: see to_check.")
            new_share = 1.0 if all_new else None
        else:
            by_row["p_right"] = judging.corrected_chances(proposal, candidates, hidden, learnt.excess)
            accuracy = float(by_row["p_right"].mean())
            accuracies = pd.Series(decoded.right_rows / decoded.rows).clip(0, 1)
            by_group["accuracy"] = accuracies.where(by_group["turned_up"])
            judged = by_group[decoded.rows >= FEWEST_ROWS].dropna(subset="accuracy")
            if len(judged):
                worst = judged.loc[judged["accuracy"].idxmin()]
                estimated = WorstGroup(cell_name(worst["group"]), float(worst["accuracy"]), None, "estimate")
                worst_group = {"before": estimated} | worst_group

    adaptation = Adaptation(
        accuracy=accuracy,
        new_share=new_share,
        changed_share=None,
        fallback=None,
        no_estimate=no_estimate,
        spot_check=None,
        worst_group=worst_group,
        by_row=by_row,
        by_group=by_group,
        checks=learnt.checks,
        warnings=tuple(dict.fromkeys(doubts)),
        _fit=learnt.fit,
        _said=said,
        _proposed=proposal.cells,
        _first_stratum=first_stratum,
        _checking_order=checking_order(first_stratum, seed),
    )
    return adaptation._with_fallback(fallback)
