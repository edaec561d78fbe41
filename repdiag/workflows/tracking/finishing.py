"""What a tracked run says of itself when it is finished: its steps, its outcomes and any doubts."""

from collections.abc import Collection

from repdiag.core.errors import warn
from repdiag.report.run.findings import words_of
from repdiag.runs.evaluation import Evaluation, Plan, finding
from repdiag.runs.journal import Contents
from repdiag.runs.manifest import Tracked, Weights
from repdiag.runs.reader import Run
from repdiag.runs.writer import redeclared, with_own_outcomes
from repdiag.workflows.tracking.timeline import Timeline
from repdiag.workflows.tracking.weights import buffers_differ, known_to_differ, known_to_match


def describe_steps(contents: Contents, weights: Weights | None, missed: Collection[int]) -> Evaluation:
    """Findings on what was recorded. It warns if the last record is not of the model as it is.

    weights: the model's at the end. missed: the steps at which recording failed.
    """
    steps = _tracked_steps(contents)
    first, last = min(steps), max(steps)
    is_control = contents.control is None and contents.steps[first].untrained
    evaluation = finding(
        "tracked_steps", count=len(steps), first=first, last=last, first_is_control=is_control
    )
    for step, tracked in steps.items():
        if tracked.restarted_after is not None:
            evaluation += finding("restarted", before=tracked.restarted_after, after=step)
    if lacking := sorted(set(missed) - steps.keys()):
        evaluation += finding("missed_steps", steps=lacking)
    for sentence in steps[last].warnings:
        evaluation += finding("warning", text=sentence)
    changes = _changes_since_last_step(steps, weights)
    warn(words_of(changes).warnings)
    return evaluation + changes


def complete(timeline: Timeline, plan: Plan, outcomes: dict[str, float], derived: Evaluation) -> None:
    """Write the finished run. Call it inside `timeline.finishing()`."""
    steps = _tracked_steps(timeline.journal.contents)
    last = max(steps)
    if f"he@{plan.he.site}" not in steps[last].figures:
        warn([f"The headline site {plan.he.site!r} has no HE at step {last}, so neither will the run."])
    evaluation, plan = with_own_outcomes(derived, plan, outcomes)
    history = [{"step": step, **tracked.figures} for step, tracked in steps.items()]
    timeline.journal.finish(plan, evaluation, history)


def complete_again(timeline: Timeline, plan: Plan, outcomes: dict[str, float]) -> None:
    """Check a repeated `finish` against the finished run, and keep what it newly declares of the outcomes."""
    run = Run(timeline.folder)
    has_same_outcomes = outcomes.items() <= run.evaluation().outcomes.items()
    if plan.he != run.plan.he or not has_same_outcomes:
        raise timeline.finished_otherwise("its outcomes or its headline are not these")
    if (declared := redeclared(run.plan, plan)) != run.plan:
        timeline.journal.update_manifest(plan=declared)


def _tracked_steps(contents: Contents) -> dict[int, Tracked]:
    return {step: snapshot.tracked for step, snapshot in contents.steps.items() if snapshot.tracked}


def _changes_since_last_step(steps: dict[int, Tracked], weights: Weights | None) -> Evaluation:
    last = max(steps)
    weights_changed = known_to_differ(weights, steps[last].weights)
    if not weights_changed and not buffers_differ(weights, steps[last].weights):
        return Evaluation()
    earlier = (step for step in steps if step != last and known_to_match(weights, steps[step].weights))
    return finding("changed_after", step=last, weights=weights_changed, as_at=next(earlier, None))
