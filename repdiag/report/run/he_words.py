"""What a run's headline HE means, in words that follow its figures."""

from dataclasses import dataclass

import numpy as np

from repdiag.report.cells import show, show_interval
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary
from repdiag.stats.table.columns import listing


@dataclass(frozen=True)
class _Control:
    """One of HE's controls, and what it means if HE is not lower."""

    name: str
    value: float
    meaning: str


def he_paragraph(run: Run, summary: Summary) -> str:
    """The headline HE, spelt out, with its floor and its transfer."""
    he = summary.first(kind="he")
    subject = f"{he.composition} HE" if len(run.compositions) > 1 else "HE"
    if he.value is None:
        return f"Homomorphism Error (HE) could not be measured at {he.site}. {' '.join(he.warnings)}"

    unseen = "parts" if he.holdout == "parts" else "combinations"
    interval = f" (95% interval {show_interval(he.ci)})" if he.ci else ""
    sentences = [
        f"Homomorphism Error (HE) is the share of a layer's variance that the {he.operator} operator "
        f"fails to predict from the parts, for {unseen} that it was not fitted on.",
        f"At the site {he.site}, {subject} is {show(he.value)}{interval}"
        + (": no better than guessing the mean." if he.value >= 1 else "."),
    ]
    floor, interaction = summary.diagnostics.get("floor"), summary.diagnostics.get("interaction")
    if floor is not None and interaction is not None:
        sentences.append(
            f"Its floor, the variation among inputs of one combination, is {show(floor)}, "
            f"which leaves {show(interaction)} for how the parts combine."
        )
    transfer = summary.diagnostics.get("he_transfer")
    if transfer is not None:
        sentences.append(f"On the held-out combinations (transfer HE) it is {show(transfer)}.")
    if run.config.get("he_reg"):
        sentences.append(
            "The HE loss lowers HE directly, so judge it by held-out accuracy and by other sites."
        )
    return " ".join(sentences)


def controls_paragraph(run: Run, summary: Summary) -> str:
    """HE against each control. It beats one that lies above its whole interval."""
    he = summary.first(kind="he")
    if he.value is None:
        return ""
    low, high = he.ci or (he.value, he.value)
    beaten, sentences = [], []
    for control in _controls(run, summary, he):
        named = f"{control.name} ({show(control.value)})"
        if control.value > high and show(control.value) != show(he.value):
            beaten.append(named)
        elif control.value < low and show(control.value) != show(he.value):
            sentences.append(f"HE is worse than the control {named}{control.meaning}.")
        else:
            sentences.append(f"HE is not clearly better than the control {named}{control.meaning}.")
    if beaten:
        which = "the controls" if len(beaten) > 1 else "the control"
        if len(beaten) > 1 and not sentences:
            which = "each of these controls:"
        verb = "beats" if he.ci else "has no interval, but is lower than"
        sentences.insert(0, f"HE {verb} {which} {listing(beaten)}.")
    return " ".join(sentences)


def _controls(run: Run, summary: Summary, he: Record) -> list[_Control]:
    controls = []
    untrained = summary.diagnostics.get("he_untrained")
    if untrained is not None:
        controls.append(_Control("with the network untrained", untrained, _if_untrained(run, summary, he)))
    random_parts = he.details.get("random_parts")
    # One-hots are identities and nothing more, so this control says nothing about them.
    if random_parts is not None and not all(map(_is_one_hot, run.codes().parts[run.plan.he.site])):
        meaning = ", so the parts' own codes tell no more than their identities do"
        controls.append(_Control("with random codes for the parts", random_parts, meaning))
    for part, without in he.details.get("without", {}).items():
        if without is not None:
            controls.append(
                _Control(f"without {part}", without, f", so {part} is not shown to help the prediction")
            )
    return controls


def _is_one_hot(part: np.ndarray) -> bool:
    return bool(np.isin(part, (0, 1)).all() and (part.sum(axis=1) == 1).all())


def _if_untrained(run: Run, summary: Summary, he: Record) -> str:
    """What it means that the untrained network does as well. A higher floor alone can be the cause."""
    same = {"kind": "interaction", "composition": he.composition, "site": he.site, "operator": he.operator}
    trained = summary.first(step=he.step, **same).value
    untrained = summary.first(step=run.untrained_step, **same).value
    floor = summary.diagnostics.get("floor")
    if trained is None or untrained is None or floor is None or floor < trained:
        return ", so it is no sign that training made the network compose"
    return (
        ". Most of HE is floor, though, which says nothing of composition: "
        f"above their floors, the trained network has {show(trained)} and the untrained one {show(untrained)}"
    )


def binding_paragraph(run: Run, summary: Summary) -> str:
    """Whether the headline site's codes say which value is in which slot."""
    headline = {"kind": "binding", "composition": run.plan.he.composition, "site": run.plan.he.site}
    binding = summary.first(step=run.steps[-1], **headline)
    if binding.value is None:
        return ""
    untrained = summary.first(step=run.untrained_step, **headline).value
    interval = f" (95% interval {show_interval(binding.ci)})" if binding.ci else ""
    text = (
        "Binding is the share of left-out rows whose code is nearer its own order of values than any other. "
        f"It is {show(binding.value)}{interval}, where chance is {show(binding.details['chance'])}"
    )
    text += "." if untrained is None else f" and the untrained network has {show(untrained)}."
    if binding.details["bag_of_parts"]:
        return (
            f"{text} So the code is a bag of parts: its low HE says which values are there, and not which "
            "is in which slot. That is a fault only if their order matters."
        )
    return f"{text} That cannot be told from chance." if binding.details["at_chance"] else text
