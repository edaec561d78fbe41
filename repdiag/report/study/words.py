"""Phrases that a study's regressions and comparisons share."""

from collections.abc import Sequence

from repdiag.stats.inference import ALPHA

_NAMED = 4  # findings that a paragraph spells out; the tables hold the rest


def significant(p: float | None) -> bool:
    return p is not None and p < ALPHA


def spoken(column: str) -> str:
    """A column's name in a sentence, where "he" would read as the pronoun."""
    return "HE" if column == "he" else column


def tally(tests: int, noun: str, passed: int, clauses: Sequence[str]) -> str:
    """How many of a family of tests are significant, and the `clauses` that say what those found."""
    if tests == 1:
        text = f"The one {noun} is {'significant' if passed else 'not significant'}"
    else:
        verb = "are" if passed > 1 else "is"
        text = f"Of {tests} {noun}s, {passed or 'none'} {verb} significant after Holm's correction"
    if not passed:
        return f"{text}."
    more = "; and more in the tables" if len(clauses) > _NAMED else ""
    return f"{text}: {'; '.join(clauses[:_NAMED])}{more}."
