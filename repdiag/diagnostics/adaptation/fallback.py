"""When to return the model's own answers, because adapting is likely to spoil more of them than it mends.

The thresholds were chosen on development seeds of the families and arms in experiments/adapt.
"""

from dataclasses import dataclass, replace

HARM = 0.03  # no more than this share of the answers can be spoilt, if no more are changed
COMMON_SHIFT = 0.07
_SHIFT_FOR_EACH_RARE_ROW = 0.3  # a rare combination's place is uncertain, so its rows seem shifted
FAR_SHARE = 0.1
UNFAMILIAR_SHARE = 0.08
STANDARD_ERRORS = 1.5
_UNFAMILIAR_FOR_EACH_CHANGE = 0.6
_CHANGED_AFTER_SHIFT = 2 / 3
_CAUSES = "after drift or with new subjects"


@dataclass(frozen=True)
class Signs:
    """What a batch of rows shows of drift, and how much of it adapting would change. Shares are of all rows.

    common_shift: as in `Displacement`. far_share: the rows far from their candidates.
    unfamiliar_share, unfamiliar_error: as in `Spies`.
    rare_share: the rows that are read as rare combinations.
    changed_after_shift: `changed_share` if a shift was removed, or else 0.
    """

    common_shift: float = 0.0
    far_share: float = 0.0
    unfamiliar_share: float = 0.0
    unfamiliar_error: float = 0.0
    changed_share: float = 0.0
    rare_share: float = 0.0
    changed_after_shift: float = 0.0

    @property
    def is_unfamiliar(self) -> bool:
        """Whether the unfamiliar rows are many, and more than chance gives."""
        return self.unfamiliar_share > max(UNFAMILIAR_SHARE, STANDARD_ERRORS * self.unfamiliar_error)

    def beyond(self, accepted: "Signs") -> "Signs":
        """These signs of drift, less those of rows on which adapting was found to be safe."""
        names = ("common_shift", "far_share", "unfamiliar_share", "changed_after_shift")
        return replace(
            self, **{name: getattr(self, name) - max(getattr(accepted, name), 0) for name in names}
        )


def drift(signs: Signs) -> str | None:
    """A clause on the drift that is left in the rows, or None."""
    if signs.far_share > FAR_SHARE:
        return f"{signs.far_share:.0%} of the rows are unlike every candidate, as {_CAUSES}"
    if signs.common_shift > COMMON_SHIFT + _SHIFT_FOR_EACH_RARE_ROW * signs.rare_share:
        return "the rows have drifted from where their combinations should lie, by more than a shift"
    if signs.changed_after_shift > _CHANGED_AFTER_SHIFT:
        return "the rows have drifted, and too few seem to be of trained combinations to show how"
    return None


def likely_harm(signs: Signs) -> str | None:
    """A clause on why the proposed answers may be worse than the model's, or None."""
    if signs.changed_share <= HARM:
        return None
    at_stake = max(signs.changed_share, signs.rare_share)
    explains_changes = signs.unfamiliar_share > _UNFAMILIAR_FOR_EACH_CHANGE * at_stake
    if signs.is_unfamiliar and explains_changes:
        return drift(signs) or (
            f"about {signs.unfamiliar_share:.0%} of the rows are read as trained combinations but do not lie "
            f"among their labelled rows, as {_CAUSES}"
        )
    return drift(signs)


def fallback_sentence(harm: str) -> str:
    """What the user is told, given a clause of `likely_harm`."""
    return f"Adapting could spoil right answers, so the model's own are returned, with no estimate: {harm}."
