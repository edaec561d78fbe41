"""Phrases that stand in for their first word, the head, and that nest: "cake on the table" for "cake"."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from repdiag.core.progress import counted
from repdiag.instrument.rules.joins import Lookup
from repdiag.instrument.rules.sequences import Pairs, Words
from repdiag.instrument.rules.words import (
    LEAST_SUPPORT,
    RELIABLE,
    Frames,
    Lexicon,
    Shape,
    Template,
    blanked,
    filled,
)

_LONGEST = 6  # words, with the head
_MOST_CLOSING = 2


@dataclass(frozen=True)
class Phrase:
    """Where `shape` replaces the head, `answer` replaces its token, and `closing` goes at the very end.

    `places` has the words that were seen in each blank, and their stand-ins.
    """

    shape: Shape
    head_token: str | None  # None where the head is a blank
    answer: Template
    closing: Words
    places: tuple[frozenset[str], ...] = ()
    support: int = 0
    exceptions: int = 0
    first_exception: str = ""

    @property
    def name(self) -> str:
        blanks = iter(range(1, _LONGEST + 1))
        words = [f"#{next(blanks)}" if word is None else word for word in self.shape]
        tokens = [f"#{item + 1}" if isinstance(item, int) else item for item in self.answer]
        closing = ["…", *self.closing] if self.closing else []
        return " ".join([*words, "→", *tokens, *closing])


class Use(NamedTuple):
    """A phrase in an input: its head's token, which of the input's `heads` it is, and what it becomes."""

    phrase: Phrase
    token: str
    rank: int
    heads: int
    expansion: Words

    def expand(self, answer: Words) -> Words | None:
        """The answer with the phrase, from the answer without it. A lone head may be named many times."""
        positions = [position for position, token in enumerate(answer) if token == self.token]
        if not positions or (self.heads > 1 and len(positions) != self.heads):
            return None
        for position in [positions[self.rank]] if self.heads > 1 else reversed(positions):
            answer = answer[:position] + self.expansion + answer[position + 1 :]
        return answer + self.phrase.closing


def shortenings(words: Words, phrases: Sequence[Phrase], frames: Frames) -> Iterator[tuple[Words, Use]]:
    """Take the phrases out one by one, from the right. Each time, what is left and what was taken."""
    shape = frames.shape(words)
    for start in reversed(range(len(words))):
        for phrase in phrases:
            stop = start + len(phrase.shape)
            if shape[start:stop] != phrase.shape:
                continue
            span = words[start:stop]
            if all(map(frames.fits, frames.fillers(span), phrase.places)):
                words, shape = words[: start + 1] + words[stop:], shape[: start + 1] + shape[stop:]
                token = phrase.head_token or frames.lexicon[span[0]]
                expansion = filled(phrase.answer, frames.tokens(span))
                yield words, Use(phrase, token, words[:start].count(span[0]), words.count(span[0]), expansion)
                break


def find_phrases(pairs: Pairs, lookup: Lookup, frames: Frames, lexicon: Lexicon) -> list[Phrase]:
    """The phrases that hold wherever the shorter input's answer is known. `lexicon` has syntax words too."""
    phrases = _candidates(pairs, lookup, frames, lexicon)
    while True:  # a phrase that is dropped uncovers others, so the rest are tested again
        tested = _tested(phrases, pairs, lookup, frames)
        if len(tested) == len(phrases):
            return tested
        phrases = tested


def _candidates(pairs: Pairs, lookup: Lookup, frames: Frames, lexicon: Lexicon) -> list[Phrase]:
    """The differences between a pair and a shorter one that recur, and that nest.

    A phrase nests if it ends in its own head word, or if its head has been seen to end a phrase like it.
    """
    spans, earlier_openings = defaultdict(list), defaultdict(set)
    for words, answer in counted(pairs.items()):
        shape = frames.shape(words)
        for start, last in _spans(words, shape, lexicon):
            shorter = lookup(words[: start + 1] + words[last + 1 :])
            difference = shorter and _difference(answer, shorter, lexicon[words[start]])
            if not difference:
                continue
            span = words[start : last + 1]
            template = blanked(difference[0], frames.tokens(span))
            head_token = shape[start] and lexicon[span[0]]
            phrase = Phrase(shape[start : last + 1], head_token, template, difference[1])
            spans[phrase].append(span)
            earlier = start - len(span) + 1
            if earlier >= 0 and shape[earlier : start + 1] == phrase.shape:
                earlier_openings[phrase].add(words[earlier + 1])

    candidates = []
    for phrase, seen in sorted(spans.items(), key=lambda item: -len(item[1])):
        nests = phrase.head_token or any(span[1] in earlier_openings[phrase] for span in seen)
        if nests and len(seen) >= LEAST_SUPPORT:
            places = []
            for fillers in zip(*map(frames.fillers, seen), strict=True):
                places.append(frozenset(fillers).union(*map(frames.stand_ins.__getitem__, set(fillers))))
            candidates.append(replace(phrase, places=tuple(places)))
    return candidates


def _spans(words: Words, shape: Shape, lexicon: Lexicon) -> Iterator[tuple[int, int]]:
    """The ends of each short stretch that stops as it starts: with a blank, or with the same word."""
    for start, head in enumerate(words):
        for last in range(start + 1, min(start + _LONGEST, len(words))):
            if head in lexicon and shape[last] == shape[start]:
                yield start, last


def _difference(longer: Words, shorter: Words, token: str) -> tuple[Words, Words] | None:
    """What the head's token has become in the longer answer, and what has been added at the end."""
    if shorter.count(token) != 1:
        return None
    position = shorter.index(token)
    before, after = shorter[:position], shorter[position + 1 :]
    for added in range(_MOST_CLOSING + 1):
        end = len(longer) - added
        expansion = longer[position : end - len(after)]
        if token in expansion and before + expansion + after == longer[:end]:
            return expansion, longer[end:]
    return None


def _tested(phrases: list[Phrase], pairs: Pairs, lookup: Lookup, frames: Frames) -> list[Phrase]:
    """The phrases that hold, each tested where it is the first to be taken out."""
    held: Counter[Phrase] = Counter()
    broken = defaultdict(list)
    for words, answer in counted(pairs.items() if phrases else ()):
        rest, use = next(shortenings(words, phrases, frames), ((), None))
        shorter = lookup(rest)
        if use and shorter and use.expand(shorter) == answer:
            held[use.phrase] += 1
        elif use and shorter:
            broken[use.phrase].append(" ".join(words))
    kept = []
    for phrase in phrases:
        support, exceptions = held[phrase], broken[phrase]
        if support >= max(LEAST_SUPPORT, RELIABLE * (support + len(exceptions))):
            first = exceptions[0] if exceptions else ""
            kept.append(replace(phrase, support=support, exceptions=len(exceptions), first_exception=first))
    return kept
