"""`forecast`: run a model, and estimate and mend its held-out answers by the method that suits it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from repdiag.core.arrays import ArrayLike, require_same_order, to_numpy
from repdiag.core.codes import Codes
from repdiag.core.columns import as_groups, column_names
from repdiag.core.errors import InputError, collecting, warn
from repdiag.diagnostics.estimates import part_values
from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.heldout import forecast_by_adapt
from repdiag.instrument.compositions import Compositions, one_hot_parts
from repdiag.instrument.interventions.decisions import (
    OWN_POSITION,
    DecisionReader,
    Decisions,
    Read,
    needs_output,
    read_correct,
)
from repdiag.instrument.interventions.patching import Patcher, count_by_row
from repdiag.instrument.interventions.trained import (
    TrainedOperator,
    forecast_by_operator,
    read_heldout,
    require_compositions,
)
from repdiag.instrument.runner import Outputs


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
    """Estimate a model's accuracy on held-out rows, and mend its answers there, without their labels.

    If the input names the parts, each row runs again with the operator's code at the site, and the estimate
    is the share whose decisions stay the same. If the parts are labels, `adapt` reads the site's codes. Both
    need to know which combinations the model was trained on, so neither suits a pretrained model.

    Args:
        model: a torch module.
        data: its `heldout` rows are forecast. The others must be of combinations that the model was trained
            on. A held-out row's ids sort it into `by_group` and show that it is new, and tell nothing more.
        site: the name of one site.
        read: from the model's output for all n rows to [n, ...] decisions. By default, the argmax of every
            head's logits. "next_token" is that at each row's last real position.
        correct: which rows the model gets right, to judge the forecast by: [n] booleans, with NaN where that
            is not known; or one for each held-out row; or a function from an output to [n], which also
            scores the repair. The held-out rows' never enter a forecast or a baseline.
        logits: from the output to its logits, or a list with those of each head, where that is not plain.
        parts: ready [n, d_k] codes of the parts, in place of their mean-pooled codes at the site.
        where: booleans that broadcast to the [n, ...] activation, to use only some positions or units.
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
        >>> round(repdiag.forecast(model, data, "0").accuracy, 2)
        1.0
    """
    require_compositions(data)
    heldout = read_heldout(data)
    if not heldout.any():
        raise InputError("data has no held-out rows. Mark them with heldout= in combine or Compositions.")
    require_order_of(data, parts, correct)
    if parts is None and data.parts is None and data.spans is None:
        parts = _tokens_of_parts(data, ~heldout)
    are_labels = parts is None and data.parts is None and data.spans is None
    # Without a function of the user's, each batch's logits are reduced to decisions, and few are kept.
    keep = needs_output(read, logits, correct) or np.flatnonzero(heldout)
    keep_unpatched = keep if are_labels else keep is True
    patcher = Patcher(model, data, site, "forecast", options, where, keep_unpatched)
    if parts is None:
        parts = patcher.part_codes(data)
    whole = {site: patcher.whole}
    if only_padding := np.count_nonzero(count_by_row(patcher.chosen & patcher.real) == 0):
        raise InputError(
            f"where chooses only padding in {only_padding} of {len(patcher)} rows, which would agree with "
            f"any code. {OWN_POSITION}"
        )

    decide = DecisionReader(read, logits, patcher.original)
    own = decide.reference
    right = read_correct(correct, patcher.original, heldout)
    patcher.warnings += [*decide.warnings, *_check_correct(right, heldout)]
    if callable(correct):
        patcher.check_padding_is_unread("correct", lambda outputs: read_correct(correct, outputs, heldout))
    patcher.note_nan(own.has_nan, "Unpatched")
    with collecting():  # making the data gave these warnings
        given_parts = one_hot_parts(data) if parts is None else parts
        codes = Codes(given_parts, whole, data.groups, heldout=heldout, part_names=data.part_names)
    codes = own.onto(codes).with_answers(correct=None if correct is None else right)

    if parts is None:
        result = forecast_by_adapt(codes, site, seed, _own_values(data, codes))
        mended = _mended(patcher.original, own, result, np.arange(len(codes)) if keep is True else keep)
    else:
        patcher.free_original()
        fitted = TrainedOperator(patcher, data, parts, operator, seed)
        result, mended = forecast_by_operator(patcher, decide, fitted, codes, keep, seed)

    by_row = result.by_row
    if by_row["p_right"].notna().all() and mended is not None and callable(correct):
        by_row = by_row.assign(repaired_correct=read_correct(correct, mended, heldout)[heldout])
    if mended is not None and keep is True:
        mended = mended.of_rows(np.flatnonzero(heldout))
    warnings = warn([*result.warnings, *patcher.warnings])
    return replace(result, by_row=by_row, warnings=warnings, repaired=mended and mended.value)


def require_order_of(data: Compositions, parts: Any, correct: Any) -> None:
    """An error if pandas objects among these arguments of `forecast` list the rows in different orders."""
    heldout = read_heldout(data)
    if isinstance(correct, pd.Series) and 0 < len(correct) == heldout.sum():
        columns = {name: value.iloc[heldout] for name, value in vars(data).items() if hasattr(value, "iloc")}
        require_same_order(correct=correct, **columns)
    require_same_order(correct=correct, **vars(data) | ({} if parts is None else {"parts": parts}))


def _tokens_of_parts(data: Compositions, trained: np.ndarray) -> list[np.ndarray] | None:
    """One-hots of the tokens that name the parts, if the inputs have one position for each. Otherwise None.

    A position names a part if its tokens and the part's values pair off in the `trained` rows.
    """
    tokens: Any = data.whole.get("input_ids") if isinstance(data.whole, Mapping) else data.whole
    if getattr(tokens, "shape", ())[:1] != trained.shape or tokens.ndim != 2 or not trained.any():
        return None
    if (tokens := to_numpy(tokens, "whole")).dtype.kind not in "iu":
        return None
    parts = []
    for values in as_groups(data.groups, len(tokens), None)[trained].reshape(trained.sum(), -1).T:
        for column in tokens.T:
            pairs = set(zip(column[trained].tolist(), values.tolist(), strict=True))
            if len(pairs) == len(set(column[trained])) == len(set(values)):
                parts.append(column[:, None] == np.unique(column[trained]))
                break
        else:
            return None
    return parts


def _own_values(data: Compositions, codes: Codes) -> pd.DataFrame:
    """The parts' values, each in its own type, and under its name if the user gave one."""
    values = part_values(codes)
    if values.empty:
        return values
    has_names = data.part_names is not None or column_names(data.groups)
    ids = as_groups(data.groups, len(codes), None)
    return pd.DataFrame(ids.tolist(), columns=values.columns if has_names else None)


def _mended(outputs: Outputs, own: Decisions, result: Forecast, kept: np.ndarray) -> Outputs | None:
    """The output for the `kept` rows, with the adapted answers. None unless its heads gave the answers."""
    if result.adaptation is None or result._answers is None:
        return outputs
    if not outputs.heads or not np.array_equal(Decisions.of(outputs.heads).values, own.values):
        return None
    decisions = own.values.copy()
    for head, (part, values) in enumerate(result._answers.items()):
        decision_of = dict(zip(values, own.values[:, head], strict=True))
        decisions[result.codes.heldout, head] = result.adaptation.answers[part].map(decision_of)
    return outputs.with_decisions(decisions[kept].clip(0))


def _check_correct(right: np.ndarray, heldout: np.ndarray) -> Iterator[str]:
    if 0 < (unknown := np.isnan(right[heldout]).sum()) < heldout.sum():
        yield (
            f"correct is missing for {unknown} of {heldout.sum()} held-out rows. actual and the AUCs are of "
            "the others, while the forecast and baselines are of all, so each miss compares different rows. "
            "by_row has what is needed to compare the same ones."
        )
