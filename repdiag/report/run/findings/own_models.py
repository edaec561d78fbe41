"""What a Tracker and `repdiag diagnose` say of a user's model."""

from collections.abc import Sequence

from repdiag.core.errors import some
from repdiag.report.run.findings.words import LEARNED, NOTABLE, Context, Words

_HARDLY_ABLE = 0.25  # an accuracy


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
    run: Context, choices: Sequence[str], warnings: Sequence[str], has_heldout: bool, **_: object
) -> Words:
    """choices: as the command printed them."""
    words = Words(about=list(choices), warnings=list(warnings))
    if has_heldout:
        words.about.append(
            "The held-out combinations are kept from the operator, the probes and adapt. "
            "The model may well have met them in its own training."
        )
    seen = run.figures.get("seen_exact", 0)
    if run.figures.get("exact", 1) < _HARDLY_ABLE:
        words.next_steps.append(
            "get more answers right first, with examples in --prefix or with a larger model. One that can "
            "hardly do the task says little about composition. answers.csv shows what it wrote."
        )
    elif seen >= LEARNED and run.figures.get("heldout_exact", 1) < seen - 2 * NOTABLE:
        words.next_steps.append(
            "if the model was trained without the held-out combinations, `repdiag rules` on its training "
            "pairs. repdiag.adapt_sequences mends answers by those rules."
        )
    return words


def wordy_answers(run: Context, count: int, total: int, given: str, true: str) -> Words:
    text = (
        f"{count:,} of the {total:,} answers count as wrong, but hold the true one among other words, "
        f"as {given!r:.80} holds {true!r:.60}."
    )
    return Words(warnings=[text], next_steps=["ask for a bare answer in the text, or end it with --stop."])


def empty_answers(run: Context, count: int, total: int) -> Words:
    text = f"{count:,} of the {total:,} answers are empty: the model wrote no visible text."
    return Words(warnings=[text], next_steps=["reword the texts or, for a chat model, use --chat."])


def endless_reasoning(run: Context, count: int, total: int) -> Words:
    text = f"In {count:,} of the {total:,} rows the model never ended its reasoning. They count as wrong."
    return Words(warnings=[text], next_steps=["a higher --max-new-tokens, which lets it reason for longer."])
