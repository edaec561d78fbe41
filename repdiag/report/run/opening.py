"""What a run's HE means, in words."""

from repdiag.report.document import show, show_interval
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary


def he_sentence(run: Run, summary: Summary) -> str:
    he = summary.first(kind="he")
    subject = f"{he.composition} HE" if len(run.compositions) > 1 else "HE"
    if he.value is None:
        return f"There is no {subject} at {he.site}. {' '.join(he.warnings)}"
    interval = f" (95% interval {show_interval(he.ci)})" if he.ci else ""
    unseen = "wholes with unseen parts" if he.holdout == "parts" else "combinations it was not fitted on"
    meaning = (
        f"leaves {he.value:.1%} of the variance unexplained in {unseen}"
        if he.value < 1
        else f"does no better than the mean on {unseen}"
    )
    text = (
        f"At {he.site}, {subject} is {show(he.value)}{interval}: the {he.operator} operator, "
        f"which predicts the whole's code from its parts' codes, {meaning}."
    )
    if (transfer := summary.diagnostics.get("he_transfer")) is not None:
        text += f" On the held-out combinations, transfer HE is {show(transfer)}."
    if (untrained := summary.diagnostics.get("he_untrained")) is not None:
        text += f" The untrained network has {show(untrained)}"
        text += ", so this HE is no sign that training made it compose." if untrained <= he.value else "."
    if summary.headline_warnings():
        text += " Read the warnings under Homomorphism Error before relying on these figures."
    if run.config.get("he_reg"):
        text += " The HE loss lowers HE directly, so judge it by held-out accuracy and by other sites."
    return text
