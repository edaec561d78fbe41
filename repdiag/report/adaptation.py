"""The report of `repdiag adapt`."""

import pandas as pd

from repdiag.core.errors import some
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.diagnostics.factors.table import cell_name
from repdiag.report.canvas import LINE, canvas
from repdiag.report.cells import Estimate
from repdiag.report.document import Bullets, Document, Picture, Section, Tabular
from repdiag.report.terminal import Brief

ROWS_TO_CHECK = 40
_SHOWN_GROUPS = 50
_DRAWN_GROUPS = 20
_SOURCES = {
    "estimate": "by the estimate",
    "labelled rows": "among the labelled rows",
    "spot check": "in the spot check",
}
_CHECKS = {
    "recognised_spies": "Labelled rows that are recognised once their labels are hidden",
    "interaction": "Variance between trained combinations that is not additive",
    "left_out_accuracy": "Rows of a trained combination that are recognised once it is left out",
    "unfamiliar_share": "New rows that only pass for trained ones (by chance this can be below 0)",
    "removed_shift": "Shift taken off the new rows, squared, over the variance between combinations",
    "common_shift": "Shift that is left, on the same scale",
}


def adaptation_document(adaptation: Adaptation, table: str, sources: str) -> Document:
    """The whole report. table: the name of the user's file. sources: from `what_was_read`."""
    checks = []
    for name, meaning in _CHECKS.items():
        if not pd.isna(adaptation.checks[name]):
            checks.append({"check": meaning, "value": f"{adaptation.checks[name]:z.0%}"})
    is_read = adaptation.fallback is None and adaptation.by_group["turned_up"].any()
    warnings = Bullets(_further_warnings(adaptation), warning=True)
    return Document(
        f"Adapting to the new rows of {table}",
        [*_verdict(adaptation), _next_step(adaptation)],
        [
            Section("Combinations", [_groups(adaptation)] if is_read else []),
            Section("Checks", [Tabular(checks, "Figures that need no label of a new row.")]),
            Section("What was read", [sources]),
        ],
        question="Which combinations are the new rows of, and how often is the model right on them?",
        evidence=[warnings, _picture(adaptation)] if is_read else [warnings],
    )


def adaptation_brief(adaptation: Adaptation) -> Brief:
    """What the terminal shows."""
    warnings = [f"Warning: {sentence}" for sentence in _further_warnings(adaptation)]
    return Brief([*_verdict(adaptation), *warnings], [], _next_step(adaptation))


def _further_warnings(adaptation: Adaptation) -> list[str]:
    """The warnings, without those that the verdict has."""
    in_the_verdict = tuple(filter(None, [adaptation.fallback, adaptation.no_estimate]))
    return [sentence for sentence in adaptation.warnings if not sentence.startswith(in_the_verdict)]


def _verdict(adaptation: Adaptation) -> list[str]:
    rows = len(adaptation.answers)
    sentences = []
    if adaptation.fallback:
        sentences.append(adaptation.fallback)
    elif adaptation.changed_share is None:
        sentences.append(f"Each of the {rows:,} new rows was given its likeliest combination.")
    else:
        changed = adaptation.by_row["changed"]
        share = f"{changed.sum():,} of the {rows:,} new rows ({changed.mean():.0%})"
        sentences.append(f"Adapting changed the model's answer in {share}.")
        if adaptation.accuracy is not None:
            sentences.append(f"The model's own answers are right in an estimated {adaptation.accuracy:.0%}.")
        elif adaptation.no_estimate and adaptation.spot_check is None:
            sentences.append(adaptation.no_estimate)
    if adaptation.new_share is not None and not adaptation.by_group["trained"].all():
        sentences.append(
            f"About {adaptation.new_share:.0%} of the new rows are of combinations that no labelled row has."
        )
    if adaptation.checks["removed_shift"] > 0:
        sentences.append("The new rows' codes were all shifted one way, and that shift was taken off.")

    worst = []
    for when, group in adaptation.worst_group.items():
        share = f"{Estimate(group.accuracy, group.ci, spec='.0%')} right {_SOURCES[group.source]}"
        worst.append(f"The worst group {when} adapting is {group.group}, with {share}.")
    return list(filter(None, [" ".join(sentences), _spot_check(adaptation), " ".join(worst)]))


def _spot_check(adaptation: Adaptation) -> str:
    check = adaptation.spot_check
    if check is None:
        return ""
    adapted = Estimate(*check.adapted_accuracy, spec=".0%")
    text = f"By a spot check of {check.rows:,} rows, adapting gets {adapted} right"
    if check.accuracy is not None and check.gain is not None:
        gain, low, high = (f"{100 * share:z.0f}" for share in (check.gain.value, *check.gain.ci))
        own = Estimate(*check.accuracy, spec=".0%")
        text += f", and the model {own}: a gain of {gain} points ({low} to {high})"
    return f"{text}. Brackets hold 95% intervals."


def _next_step(adaptation: Adaptation) -> str:
    if adaptation.spot_check is not None:
        return ""
    aim = "overrule that" if adaptation.fallback else "measure how often the adapted answers are right"
    return (
        f"To {aim}, label the rows that answers.csv marks under to_check. Put those labels in new columns of "
        "your table, and repeat the command with --check and their names."
    )


def _groups(adaptation: Adaptation) -> Tabular:
    table = adaptation.by_group.query("turned_up")
    table = table.sort_values(["trained", "rare", "rows"], ascending=[True, False, False])
    rows = []
    for group in table.head(_SHOWN_GROUPS).itertuples():
        kind = "rare" if group.rare else "trained" if group.trained else "new"
        row = {"combination": cell_name(group.group), "kind": kind, "estimated rows": round(group.rows)}
        if adaptation.accuracy is not None:
            row["the model's estimated accuracy"] = f"{group.accuracy:.0%}"
        rows.append(row)
    return Tabular(rows, f"{len(rows)} of the {len(table)} combinations that turned up, new and rare first.")


def _picture(adaptation: Adaptation) -> Picture:
    bars = min(adaptation.by_group["turned_up"].sum(), _DRAWN_GROUPS)
    with canvas(height=1.2 + 1.3 * LINE * bars) as drawing:
        adaptation.plot(drawing.figure.subplots())
    order = "rows" if adaptation.accuracy is None else "rows that the model gets wrong"
    return drawing.picture("combinations", f"The new rows' combinations, with the most {order} first.")


def what_was_read(adaptation: Adaptation, shape: tuple, codes: str | list[str], said: list[str]) -> str:
    """Sentences on the input: the codes' shape, their file or columns, and the columns of the answers."""
    new_rows, factors = len(adaptation.answers), list(map(str, adaptation.answers.columns))
    place = codes if isinstance(codes, str) else f"the columns {some(codes)}"
    pairs = [f"{column} for {factor}" for column, factor in zip(said, factors, strict=False)]
    answers = f"The model's answers are {', '.join(pairs)}." if pairs else "No answers of a model were given."
    return (
        f"The table has {shape[0] - new_rows:,} labelled rows, of {adaptation.by_group['trained'].sum():,} "
        f"combinations of {' and '.join(factors)}, and {new_rows:,} new rows. Each row's code is "
        f"{shape[1]:,} numbers, from {place}. {answers}"
    )
