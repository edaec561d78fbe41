"""What a tracked run says of itself when it is finished: its steps, its outcomes and any doubts."""

import dataclasses
from collections.abc import Collection

from repdiag.core.errors import some, warn
from repdiag.runs import adaptations
from repdiag.runs.evaluation import Evaluation, Plan, Table
from repdiag.runs.forecasts import SIGNALS
from repdiag.runs.journal import Contents
from repdiag.runs.manifest import Tracked, Weights
from repdiag.runs.reader import Run
from repdiag.workflows.tracking.timeline import Timeline, restart_sentence
from repdiag.workflows.tracking.weights import buffers_differ, known_to_differ, known_to_match


def describe_steps(contents: Contents, weights: Weights | None, missed: Collection[int]) -> Evaluation:
    """Sentences on what was recorded. It warns if the last record is not of the model as it is.

    weights: the model's at the end. missed: the steps at which recording failed.
    """
    steps = _tracked_steps(contents)
    first, last = min(steps), max(steps)
    if len(steps) == 1:
        opening = f"Codes were recorded at step {last}."
    else:
        opening = f"Codes were recorded at {len(steps)} steps, from {first} to {last}."
    if contents.control is None and contents.steps[first].untrained:
        opening += " The untrained network is the model as it was at step 0."

    doubts = []
    for step, tracked in steps.items():
        if tracked.restarted_after is not None:
            doubts.append(restart_sentence(tracked.restarted_after, step))
    lacking = [str(step) for step in sorted(missed) if step not in steps]
    if lacking:
        doubts.append(f"These steps could not be recorded: {some(lacking)}.")
    doubts += steps[last].warnings
    doubts += warn(_changes_since_last_step(steps, weights))
    return Evaluation({}, sentences=[opening, *doubts], warnings=doubts)


def complete(
    timeline: Timeline, plan: Plan, outcomes: dict[str, float], description: Evaluation, forecast: Evaluation
) -> None:
    """Write the finished run. Call it inside `timeline.finishing()`."""
    steps = _tracked_steps(timeline.journal.contents)
    last = max(steps)
    if f"he@{plan.he.site}" not in steps[last].figures:
        warn([f"The headline site {plan.he.site!r} has no HE at step {last}, so neither will the run."])

    evaluation = Evaluation(outcomes) + description
    if forecast.exhibits and outcomes:
        rows = [{"outcome": name, "value": value} for name, value in outcomes.items()]
        evaluation += Evaluation({}, exhibits=[Table("Outcomes", "", rows)])
    evaluation += forecast
    evaluation = dataclasses.replace(evaluation, outcomes=evaluation.outcomes | outcomes)  # the user's win

    primary = plan.primary
    if not primary and forecast.outcomes:
        # How far a forecast missed is an outcome too, and must not be taken for a measure of generalization.
        primary = tuple(outcomes)
    recorded = forecast.diagnostics | forecast.outcomes
    directions = {name: True for name in (*SIGNALS, *adaptations.COLUMNS) if name in recorded}
    directions |= plan.higher_is_better
    plan = plan.model_copy(update={"primary": primary, "higher_is_better": directions})

    history = [{"step": step, **tracked.figures} for step, tracked in steps.items()]
    timeline.journal.finish(plan, evaluation, history)


def complete_again(timeline: Timeline, plan: Plan, outcomes: dict[str, float]) -> None:
    """Check a repeated `finish` against the finished run, and keep what it newly declares of the outcomes."""
    run = Run(timeline.folder)
    has_same_outcomes = outcomes.items() <= run.evaluation().outcomes.items()
    if plan.he != run.plan.he or not has_same_outcomes:
        raise timeline.finished_otherwise("its outcomes or its headline are not these")
    declared = {
        "primary": plan.primary or run.plan.primary,
        "higher_is_better": run.plan.higher_is_better | plan.higher_is_better,
    }
    new_plan = run.plan.model_copy(update=declared)
    if new_plan != run.plan:
        timeline.journal.update_manifest(plan=new_plan)  # no figure depends on it


def _tracked_steps(contents: Contents) -> dict[int, Tracked]:
    return {step: snapshot.tracked for step, snapshot in contents.steps.items() if snapshot.tracked}


def _changes_since_last_step(steps: dict[int, Tracked], weights: Weights | None) -> list[str]:
    last = max(steps)
    if known_to_differ(weights, steps[last].weights):
        what = "The weights"
    elif buffers_differ(weights, steps[last].weights):
        what = "Buffers, such as batch norm's statistics,"
    else:
        return []
    text = (
        f"{what} changed after step {last}, the last that was recorded, so the diagnostics may be of "
        "another model than the outcomes. "
    )
    for step, tracked in steps.items():
        if step != last and known_to_match(weights, tracked.weights):
            text += f"The model has the weights of step {step}. "
            break
    return [text + f"To measure a model as it ends, record it before finish, as in record({last + 1})."]
