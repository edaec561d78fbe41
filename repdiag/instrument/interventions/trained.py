"""The operator of the trained combinations, and the forecast by it.

A held-out row is expected to be right if it keeps its decisions when it is given the operator's code.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_parts, same_rows, to_numpy
from repdiag.core.codes import Codes
from repdiag.core.columns import as_groups
from repdiag.core.errors import InputError, attempt
from repdiag.diagnostics.estimates import named_answers, part_values
from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.groups import Groups, read_groups
from repdiag.diagnostics.he.cross_validation import FEWEST_GROUPS
from repdiag.diagnostics.he.fit_operator import fit_operator
from repdiag.diagnostics.he.problem import Problem
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.decisions import DecisionReader
from repdiag.instrument.interventions.patching import Patcher
from repdiag.instrument.runner import Keep, Outputs

TRUSTED = 0.8  # of the agreement that the site can take away, how much the operator must give back
_IDLE = 0.95  # the agreement with other rows' codes above which a site plays no part
_UNTRUSTED = "The forecast cannot be trusted:"


class TrainedOperator:
    """The operator from parts to whole at a patcher's site, fitted on the rows that are not held out.

    Args:
        parts: every row's, or None for one-hots of the trained rows' ids.

    Attributes:
        trained: [n] booleans, true for those rows.
        groups, parts, operator: from those rows, and from no others.
    """

    def __init__(
        self,
        patcher: Patcher,
        data: Compositions,
        parts: Sequence[ArrayLike] | None,
        operator: str,
        seed: int,
    ) -> None:
        self.trained = ~np.broadcast_to(read_heldout(data), len(patcher))
        whole = patcher.whole[self.trained]
        ids = as_groups(data.groups, len(patcher), None if parts is None else len(parts))[self.trained]
        if not len(ids) or len(groups := read_groups(ids, len(ids), None)) < FEWEST_GROUPS:
            raise InputError(
                f"data has too few rows that are not held out: the operator needs {FEWEST_GROUPS} trained "
                "combinations or more. Add rows of the combinations that the model was trained on."
            )
        self.groups = groups
        if parts is None:
            slots = zip(groups.ids[groups.of_row].T, groups.names, strict=True)
            self.parts = [slot[:, None] == np.arange(len(names)) for slot, names in slots]
        else:
            matrices = as_parts(parts, "parts")
            same_rows({"parts[0]": matrices[0], "whole": patcher.whole})
            self.parts = [part[self.trained] for part in matrices]
        if not np.ptp(whole, axis=0).any():
            raise InputError(
                f"The code at {patcher.site!r} is the same in every trained row. Try another site."
            )
        self.operator = fit_operator(self.parts, whole, groups=ids, operator=operator, seed=seed)


def read_heldout(data: Compositions) -> np.ndarray:
    """The mask of the data's held-out rows. It is a single false if the data marks none."""
    return to_numpy([False] if data.heldout is None else data.heldout, "heldout").astype(bool)


def require_compositions(data: Any) -> None:
    if not isinstance(data, Compositions):
        raise InputError(f"data must come from combine or Compositions, but is a {type(data).__name__}.")


def forecast_by_operator(
    patcher: Patcher, decide: DecisionReader, fitted: TrainedOperator, codes: Codes, keep: Keep, seed: int
) -> tuple[Forecast, Outputs]:
    """The forecast, and the outputs with the operator's codes. `decide` compares with the unpatched model."""
    (site,), whole, heldout, trained = codes.sites, patcher.whole, codes.heldout, fitted.trained
    predicted, scored = whole.astype(float), np.zeros_like(trained)
    predicted[heldout] = fitted.operator([part[heldout] for part in codes.parts[site]])
    arrays = fitted.parts, whole[trained], codes.groups[trained]
    # A thin split leaves held-out rows undetermined too, so the operator is tried on the like of those
    settings: dict[str, Any] = {"operator": fitted.operator.operator, "seed": seed, "with_undetermined": True}
    left_out, _ = attempt(lambda: Problem(*arrays, **settings).predictions())
    if left_out is not None:
        scored[trained] = left_out.scored
        predicted[scored] = left_out.whole[left_out.scored]

    shuffled = np.random.default_rng(seed).permutation(whole[trained])
    outputs = patcher.run_with_wholes(trained, shuffled, decide.needs_output)
    control = float(np.mean(patcher.agreement(decide, outputs, "With other rows' codes")[trained] == 1))
    del outputs  # which for a language model are large
    outputs = patcher.run_with_wholes(heldout | scored, predicted[heldout | scored], keep)
    agrees = patcher.agreement(decide, outputs, "With the operator's code") == 1
    agreement = float(agrees[scored].mean()) if scored.any() else None

    error = np.square(whole - predicted).sum(axis=1) / whole[trained].var(axis=0, dtype=float).sum()
    falls_short = agreement is not None and agreement - control < TRUSTED * (1 - control)
    # With so high a control, a few rows decide whether the operator falls short. The fault is the site's.
    is_idle = control > _IDLE or (falls_short and control > TRUSTED)
    doubts = []
    if is_idle:
        doubts.append(
            f"There is no estimate: the model hardly reads {site}, since {control:.0%} of trained rows "
            "keep their decisions with another row's code there, so try another site."
        )
    elif agreement is None:
        doubts.append(f"{_UNTRUSTED} the trained combinations share too few parts to test the operator.")
    elif falls_short:
        doubts.append(
            f"{_UNTRUSTED} on trained combinations, each left out in turn, the operator's code keeps the "
            f"decisions in only {agreement:.0%} of rows, and another row's code in {control:.0%}. Either "
            f"{site!r} does not compose as this operator does, or there are too few trained combinations to "
            "show that it does."
        )
    doubts += _undetermined(codes, fitted.groups)
    p_right, values = np.nan if is_idle else agrees.astype(float), part_values(codes)
    forecast = Forecast(
        method="operator",
        site=site,
        codes=codes,
        by_row=pd.DataFrame({"p_right": p_right, "agrees": agrees, "error": error})[heldout],
        trained_agreement=agreement,
        control_agreement=control,
        trusted=not doubts,
        warnings=tuple(doubts),
        _values=values,
        _answers=named_answers(codes, values),
    )
    return forecast, outputs


def _undetermined(codes: Codes, trained_groups: Groups) -> Iterator[str]:
    groups, heldout = read_groups(codes.groups, len(codes), None), codes.heldout
    trained = np.bincount(groups.of_row[~heldout], minlength=len(groups)) > 0
    # Parts that are wide enough to act as bare identities must be determined. Narrower ones need not.
    (parts,) = codes.parts.values()
    slots = zip(parts, trained_groups.names, strict=False)
    are_identities = groups.has_parts and all(part.shape[1] >= len(names) - 1 for part, names in slots)
    known = groups.supported(trained) & (groups.determined([trained])[0] if are_identities else True)
    if count := int((~known)[groups.of_row[heldout]].sum()):
        yield (
            f"{_UNTRUSTED} {count} of {heldout.sum()} held-out rows have a part that no trained row has in "
            "that slot, or a combination that the trained ones do not determine, as when no chain of them "
            "joins its parts. Even an exact operator cannot work out their codes."
        )
