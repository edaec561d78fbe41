"""The verdict that opens a run's report: what was found, how large, how sure, and what to try next."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from repdiag.report.cells import Estimate, show, show_interval
from repdiag.report.run.accuracy import Accuracy, accuracy_paragraph, by_part, worst_combinations
from repdiag.report.run.findings.words import LEARNED
from repdiag.report.run.layers import COMPOSES, MAY_COMPOSE, UNBOUND, layers_of, layers_paragraph
from repdiag.report.run.next_step import next_step
from repdiag.report.run.results import Results
from repdiag.report.terminal import Brief

_READ_ON = "Read the warnings under Homomorphism Error before relying on these figures."
_FURTHER_FIGURES = {"he_transfer": "on held-out combinations", "he_untrained": "before training"}
_NO_ANSWERS = "This run has no scored answers of the model, so it does not say how accurate that is."


class Verdict:
    """The verdict's paragraphs. Each says only what the run has the figures for.

    Args:
        train_again: From some changed options to the command that trains the run's task with them.

    Attributes:
        is_about_accuracy: Whether it opens with the model's failures on what it was not trained on. Otherwise
            it opens with the layers.
        opening: What must be on the first screen, above the picture.
        details: The other paragraphs.
    """

    def __init__(self, results: Results, train_again: Callable[[Mapping[str, Any]], str]) -> None:
        self.results, words = results, results.words
        self.accuracy = accuracy = Accuracy(results)
        self.layers = layers_of(results)
        headline = self.layers[results.codes.sites.index(results.headline.site)]
        by_part_words, self.by_part = by_part(accuracy)

        answer, estimate = accuracy_paragraph(results, accuracy), " ".join(words.estimate)
        composition = layers_paragraph(self.layers, headline)
        composes = any(layer.verdict in (COMPOSES, MAY_COMPOSE, UNBOUND) for layer in self.layers)
        known = [share for share in (accuracy.seen, accuracy.heldout) if share is not None]
        if composes and min(known, default=1) < LEARNED:
            composition += " Even so, many of its answers are wrong."
        self.is_about_accuracy = accuracy.heldout is not None and results.pretrained is None
        second, later = (estimate, composition) if self.is_about_accuracy else (composition, estimate)
        details = [
            f"{by_part_words} {worst_combinations(accuracy)}".strip() if answer else _NO_ANSWERS,
            " ".join(words.verdict),
            later,
            _he_paragraph(results),
            _binding_paragraph(results),
        ]
        self.opening, self.details = list(filter(None, [answer, second])), list(filter(None, details))

        step = next_step(results, accuracy, self.layers, headline)
        self.next_step = f"What to try next: {step.text}"
        self.command = train_again(step.changes) if step.changes else ""
        self.warnings = list(words.warnings)
        if results.summary.headline_warnings():
            self.warnings.append(_READ_ON)

    def sentences(self) -> list[str]:
        """All of it, as text."""
        sentences = [*self.opening, *self.details, f"{self.next_step} {self.command}".strip(), *self.warnings]
        measured, recorded = len(self.results.summary.steps), len(self.results.run.steps)
        if measured < recorded:
            sentences.append(
                f"HE over training was measured at {measured} of the {recorded:,} recorded steps, evenly "
                "spaced. Ask for all with --all-steps, or all_steps=True."
            )
        return sentences

    def brief(self) -> Brief:
        """What a terminal shows: the opening, HE under plain names, and the next step."""
        summary, words = self.results.summary, self.results.words
        he = summary.first(kind="he")
        figures = {f"Homomorphism Error at {he.site}": Estimate(he.value, he.ci)}
        for column, name in _FURTHER_FIGURES.items():
            if summary.diagnostics.get(column) is not None:
                figures[f"  {name}"] = Estimate(summary.diagnostics[column])
        width = max(map(len, figures))
        warnings = [f"Warning: {sentence}" for sentence in words.warnings]
        return Brief(
            [*self.opening, *warnings, *words.verdict[:1]],
            [f"  {name:<{width}}  {figure}" for name, figure in figures.items()],
            self.next_step,
            self.command,
        )


def _he_paragraph(results: Results) -> str:
    """The headline HE, spelt out, with its floor, its transfer, and any control that does as well."""
    run, figures, he = results.run, results.summary.diagnostics, results.summary.first(kind="he")
    if he.value is None:
        return f"Homomorphism Error (HE) could not be measured at {he.site}. {' '.join(he.warnings)}"

    subject = f"{he.composition} HE" if len(run.compositions) > 1 else "HE"
    unseen = "parts" if he.holdout == "parts" else "combinations"
    sentences = [
        f"Homomorphism Error (HE) is the share of a layer's variance that the {he.operator} operator "
        f"fails to predict from the parts, for {unseen} that it was not fitted on.",
        f"At the site {he.site}, {subject} is {show(he.value)}{_interval(he.ci)}"
        + (": no better than guessing the mean." if he.value >= 1 else "."),
    ]
    if figures.get("floor") is not None:
        sentences.append(
            f"Its floor, the variation among inputs of one combination, is {show(figures['floor'])}, "
            f"which leaves an interaction of {show(figures['interaction'])} for how the parts combine."
        )
    if figures.get("he_transfer") is not None:
        sentences.append(f"On the held-out combinations (transfer HE) it is {show(figures['he_transfer'])}.")

    controls = {}
    # One-hots are identities and nothing more, so random codes in their place show nothing.
    parts = results.codes.parts[results.headline.site]
    if not all(np.isin(part, (0, 1)).all() and (part.sum(axis=1) == 1).all() for part in parts):
        meaning = "the parts' own codes tell no more than their identities do"
        controls["with random codes for the parts"] = he.details.get("random_parts"), meaning
    for part, without in he.details.get("without", {}).items():
        controls[f"without {part}"] = without, f"{part} is not shown to help the prediction"
    highest = he.ci[1] if he.ci else he.value
    for control, (value, meaning) in controls.items():
        if value is not None and (value <= highest or show(value) == show(he.value)):
            sentences.append(f"It is not clearly higher {control} ({show(value)}), so {meaning}.")
    if run.config.get("he_reg"):
        sentences.append(
            "The HE loss lowers HE directly, so judge it by held-out accuracy and by other sites."
        )
    return " ".join(sentences)


def _binding_paragraph(results: Results) -> str:
    """Whether the headline site's codes say which value is in which slot."""
    place = results.codes.sites.index(results.headline.site)
    binding = results.by_site("binding")[place]
    if binding.value is None:
        return ""
    untrained = results.by_site("binding", step=results.run.untrained_step)[place].value
    text = (
        "Binding is the share of left-out rows whose code is nearer its own order of values than any other. "
        f"It is {show(binding.value)}{_interval(binding.ci)}, "
        f"where chance is {show(binding.details['chance'])}"
    )
    text += "." if untrained is None else f" and the untrained network has {show(untrained)}."
    if binding.details["bag_of_parts"]:
        return (
            f"{text} So the code is a bag of parts: its low HE says which values are there, and not which "
            "is in which slot. That is a fault only if their order matters."
        )
    return f"{text} That cannot be told from chance." if binding.details["at_chance"] else text


def _interval(ci: tuple[float, float] | None) -> str:
    return f" (95% interval {show_interval(ci)})" if ci else ""
