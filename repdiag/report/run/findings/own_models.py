"""What a Tracker and `repdiag diagnose` say of a user's model."""

from collections.abc import Sequence

from repdiag.core.errors import some
from repdiag.report.run.findings.words import Context, Words

__all__ = ["changed_after", "missed_steps", "pretrained", "restarted", "tracked_steps"]


def tracked_steps(run: Context, count: int, first: int, last: int, first_is_control: bool) -> Words:
    text = f"Codes were recorded at {count} steps, from {first} to {last}."
    if count == 1:
        text = f"Codes were recorded at step {last}."
    if first_is_control:
        text += " The untrained network is the model as it was at step 0."
    return Words(about=[text])


def restarted(run: Context, before: int, after: int) -> Words:
    text = (
        f"The steps up to {before} were recorded before a restart, and nothing shows that the training from "
        f"step {after} on continues them. If it does not, the curves over training join two trainings. To be "
        "sure, keep tracker.state_dict() in your checkpoints."
    )
    return Words(warnings=[text])


def missed_steps(run: Context, steps: Sequence[int]) -> Words:
    return Words(warnings=[f"These steps could not be recorded: {some(list(map(str, steps)))}."])


def changed_after(run: Context, step: int, weights: bool, as_at: int | None) -> Words:
    """weights: False if only buffers changed. as_at: an earlier step whose weights the model has."""
    what = "The weights" if weights else "Buffers, such as batch norm's statistics,"
    text = (
        f"{what} changed after step {step}, the last that was recorded, so the diagnostics may be of "
        "another model than the outcomes. "
    )
    if as_at is not None:
        text += f"The model has the weights of step {as_at}. "
    text += f"To measure a model as it ends, record it before finish, as in record({step + 1})."
    return Words(warnings=[text])


def pretrained(
    run: Context,
    choices: Sequence[str],
    warnings: Sequence[str],
    has_heldout: bool,
    can_answer: bool,
    answers: str,
) -> Words:
    """choices: as the command printed them. answers: "none", "scored" or "misshapen"."""
    words = Words(about=list(choices), warnings=list(warnings))
    if has_heldout:
        words.about.append(
            "The held-out combinations are kept from the operator, the probes and adapt. "
            "The model may well have met them in its own training."
        )
    if answers == "misshapen":
        words.next_steps.append("mend the form of the answers, as the warning says.")
    elif can_answer:
        words.next_steps.append(
            "add a column of true answers for --answer, since HE does not say where the model fails."
        )
    elif answers == "none" and has_heldout:
        words.next_steps.append("another model on the same table, or another --pool, to compare with.")
    elif answers == "none":
        words.next_steps.append(
            "mark some combinations in a column for --heldout, to test on ones that no fit has seen."
        )
    return words
