"""What the model's answers show: its accuracy, the estimate of it, and the signals of its failures.

These are taken only as a run is saved. Each imports what it needs, so that `analyze` does not wait for it.
"""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError
from repdiag.diagnostics.groups import read_groups
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options


def estimate(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """The forecast by `adapt`, if rows are held out."""
    from repdiag.diagnostics.heldout import forecast_by_adapt, scored_by_ids

    if codes.heldout.any():
        forecast = scored_by_ids(forecast_by_adapt(codes, site, options.seed))
        yield Record(value=forecast.accuracy, warnings=forecast.warnings, result=forecast)


def named_parts(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """How many held-out rows' parts `adapt` names from the codes alone. That is no accuracy of the model."""
    from repdiag.diagnostics.estimates import are_true, part_values
    from repdiag.diagnostics.heldout import adapt_to_heldout

    if codes.heldout.any():
        values = part_values(codes)
        adaptation, warnings = adapt_to_heldout(codes.whole[site], values, codes.heldout, None, options.seed)
        share = (
            None if adaptation is None else float(are_true(adaptation.answers, values[codes.heldout]).mean())
        )
        yield Record(value=share, warnings=warnings, result=adaptation)


def row_errors(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Each row's error, by a fit that has not seen its combination. NaN where there is none."""
    he = options.take("he", site)[0].result
    if he is None:
        return
    errors, heldout = np.full(len(codes), np.nan), codes.heldout
    errors[~heldout] = he.by_row["error"]
    for transfer in options.take("he_transfer", site):
        if transfer.result is not None:  # on HE's scale, since rows that are ranked together need the same
            errors[heldout] = (
                transfer.result.by_row["squared_error"][heldout] / he.by_row["squared_spread"].mean()
            )
    yield Record(result=errors)


def failure_signals(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Whether some site's row error picks out the wrong answers, beside the model's own confidence."""
    from repdiag.diagnostics.failure_signals import compare_signals
    from repdiag.diagnostics.heldout import with_correctness

    correct = with_correctness(codes).correct
    errors = {name: record.result for name in codes.sites for record in options.take("row_error", name)}
    if correct is None or not errors:
        return
    doubt = np.zeros(len(codes)) if codes.confidence is None else -codes.confidence
    usable = np.isfinite([correct, *errors.values()]).all(axis=0)
    signals = {name: error[usable] for name, error in errors.items()}
    combination = read_groups(codes.groups, len(codes), None).of_row[usable]
    try:
        comparison = compare_signals(signals, doubt[usable], correct[usable] == 0, combination, options.seed)
    except InputError as error:
        yield Record(details={"reason": str(error)})
        return
    rows = {
        "choosing": comparison.choosing.sum(),
        "scoring": (~comparison.choosing).sum(),
        "left_out": (~usable).sum(),
    }
    yield Record(details=asdict(comparison) | rows | {"adds": comparison.adds}, result=comparison)
