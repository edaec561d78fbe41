"""The forecast by the operator: a row is expected to be right if it keeps its decisions with that code."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.diagnostics.estimates import named_answers, part_values
from repdiag.diagnostics.forecast import NO_ESTIMATE, Forecast, make_forecast
from repdiag.diagnostics.groups import Groups, read_groups
from repdiag.diagnostics.he.problem import Problem
from repdiag.instrument.interventions.patching import Patcher
from repdiag.instrument.interventions.scoring import Scorer
from repdiag.instrument.interventions.trained import TrainedOperator
from repdiag.instrument.runner import Keep, Outputs

TRUSTED = 0.8  # of the agreement that the site can take away, how much the operator must give back
_IDLE = 0.95  # the agreement with other rows' codes above which a site plays no part
_UNTRUSTED = "The forecast cannot be trusted:"


def forecast_by_operator(
    patcher: Patcher, scorer: Scorer, fitted: TrainedOperator, codes: Codes, keep: Keep, seed: int
) -> tuple[Forecast, Outputs]:
    """The forecast, and the outputs with the operator's codes. `scorer` compares with the unpatched model."""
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
    control = float((scorer.patched(trained, shuffled, "With other rows' codes")[0][trained] == 1).mean())
    shares, outputs = scorer.patched(
        heldout | scored, predicted[heldout | scored], "With the operator's code", keep
    )
    agrees = shares == 1
    agreement = float(agrees[scored].mean()) if scored.any() else None

    error = np.square(whole - predicted).sum(axis=1) / whole[trained].var(axis=0, dtype=float).sum()
    falls_short = agreement is not None and agreement - control < TRUSTED * (1 - control)
    # With so high a control, a few rows decide whether the operator falls short. The fault is the site's.
    is_idle = control > _IDLE or (falls_short and control > TRUSTED)
    doubts = [*_doubts(site, agreement, control, is_idle, falls_short), *_undetermined(codes, fitted.groups)]
    p_right = np.nan if is_idle else agrees.astype(float)
    by_row = pd.DataFrame({"p_right": p_right, "agrees": agrees, "error": error})[heldout]
    values = part_values(codes)
    figures: dict[str, Any] = {"trained_agreement": agreement, "control_agreement": control}
    rows = codes, values, named_answers(codes, values), by_row
    return make_forecast(*rows, doubts, method="operator", site=site, trusted=not doubts, **figures), outputs


def _doubts(
    site: str, agreement: float | None, control: float, is_idle: bool, falls_short: bool
) -> Iterator[str]:
    if is_idle:
        yield (
            f"{NO_ESTIMATE}: the model hardly reads {site}, since {control:.0%} of trained rows keep their "
            "decisions with another row's code there, so try another site."
        )
    elif agreement is None:
        yield (
            f"{_UNTRUSTED} the trained combinations share too few parts to test the operator on them. "
            "Add some."
        )
    elif falls_short:
        yield (
            f"{_UNTRUSTED} on trained combinations, each left out in turn, the operator's code keeps the "
            f"decisions in only {agreement:.0%} of rows, and another row's code in {control:.0%}. Either "
            f"{site!r} does not compose as this operator does, or there are too few trained combinations to "
            "show that it does."
        )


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
