"""A run's report as a terminal shows it: the answer, a few figures under plain names, and the next step."""

from repdiag.report.cells import show, show_interval, show_share
from repdiag.report.run.accuracy import accuracy_of, accuracy_sentence
from repdiag.report.run.findings import words_of
from repdiag.report.run.verdict import next_step
from repdiag.report.terminal import Brief
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary


def run_brief(run: Run, summary: Summary) -> Brief:
    evaluation = run.evaluation()
    accuracy, words = accuracy_of(evaluation, run.codes(), run.plan), words_of(evaluation, run.config)
    shares = {
        "Accuracy on seen combinations" if accuracy.heldout is not None else "Accuracy": accuracy.seen,
        "Held-out accuracy": accuracy.heldout,
        "  estimated without labels": accuracy.estimate and round(accuracy.estimate, 3),
        "  after mending": accuracy.mended,
    }
    figures = {name: show_share(share) for name, share in shares.items() if share is not None}

    he = summary.first(kind="he")
    figures[f"Homomorphism Error at {he.site}"] = show(he.value) + (
        f" ({show_interval(he.ci)})" if he.ci else ""
    )
    for name, column in (
        ("  on held-out combinations", "he_transfer"),
        ("  before training", "he_untrained"),
    ):
        if summary.diagnostics.get(column) is not None:
            figures[name] = show(summary.diagnostics[column])
    width = max(map(len, figures))

    answer = " ".join([accuracy_sentence(accuracy, evaluation, run.plan), *words.estimate])
    warnings = [f"Warning: {sentence}" for sentence in words.warnings]
    return Brief(
        [answer, *warnings, *words.verdict[:1]],
        [f"  {name:<{width}}  {figure}" for name, figure in figures.items()],
        next_step(run, evaluation, accuracy, words),
    )


def steps_sentence(run: Run, summary: Summary) -> str:
    return (
        f"HE over training was measured at {len(summary.steps)} of the {len(run.steps):,} recorded "
        "steps, evenly spaced. Ask for all with --all-steps, or all_steps=True."
    )
