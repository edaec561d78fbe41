"""The verdict that opens a run's report: how accurate the model is, what HE says, and what to try next."""

from repdiag.report.cells import show_share
from repdiag.report.run.accuracy import (
    Accuracy,
    accuracy_of,
    accuracy_sentence,
    model_outcomes,
    worst_combinations,
)
from repdiag.report.run.findings import Words, words_of
from repdiag.report.run.he_words import binding_paragraph, controls_paragraph, he_paragraph
from repdiag.runs.evaluation import Evaluation
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary

_LEARNED = 0.85  # below this accuracy on seen combinations, failures need not be about composition
_NOTABLE = 0.05  # a difference in accuracy that is worth acting on


def run_verdict(run: Run, evaluation: Evaluation, summary: Summary) -> list[str]:
    """The verdict's paragraphs. Each says only what this run has the figures for."""
    accuracy, words = accuracy_of(evaluation, run.codes(), run.plan), words_of(evaluation, run.config)
    paragraphs = [
        f"{accuracy_sentence(accuracy, evaluation, run.plan)} {worst_combinations(accuracy)}".strip(),
        " ".join(words.estimate),
        " ".join(words.verdict),
        he_paragraph(run, summary),
        controls_paragraph(run, summary),
        binding_paragraph(run, summary),
        next_step(run, evaluation, accuracy, words),
    ]
    if summary.headline_warnings():
        paragraphs.append("Read the warnings under Homomorphism Error before relying on these figures.")
    return [paragraph for paragraph in paragraphs if paragraph]


def next_step(run: Run, evaluation: Evaluation, accuracy: Accuracy, words: Words) -> str:
    return (
        f"What to try next: {words.next_steps[0] if words.next_steps else _advice(accuracy, run, evaluation)}"
    )


def _advice(accuracy: Accuracy, run: Run, evaluation: Evaluation) -> str:
    seen, heldout, facts = accuracy.seen, accuracy.heldout, evaluation.facts("estimate")
    if heldout is None:
        return _advice_without_accuracy(run, evaluation)
    if seen is not None and seen < _LEARNED:
        return (
            "make the model more accurate on seen combinations first. "
            f"At {show_share(seen)} there, its failures on held-out ones need not be about composition."
        )
    if heldout > (1 if seen is None else seen) - _NOTABLE:
        return "a harder split, with fewer combinations to train on. This one leaves little to mend."
    if not accuracy.holds_out_combinations:
        return "hold out whole combinations, to learn whether these failures are about composition."

    collect = "train on more combinations, which repdiag.suggest_combinations helps to choose."
    if facts is None:
        return f"{collect} If the model's job is to name the parts, try repdiag.adapt, which needs no labels."
    if facts["method"] == "adapt" and (accuracy.mended or 0) > heldout + _NOTABLE:
        return f"use the answers of repdiag.adapt on new combinations. To mend the model itself, {collect}"
    return collect


def _advice_without_accuracy(run: Run, evaluation: Evaluation) -> str:
    if run.untrained_step is None:
        return "measure the same network untrained, since untrained networks often have a low HE too."
    if model_outcomes(evaluation):
        return "run other seeds, and analyze their folder to see whether HE predicts the outcome."
    return "score each row, and pass that as correct, since a low HE does not show that the model is right."
