"""Frames, which are pairs with blanks for their lexicon words, and the stand-ins that they show."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from repdiag.core.progress import counted
from repdiag.instrument.rules.lexicon import Lexicon, lacking
from repdiag.instrument.rules.sequences import Pairs, Words

Shape = tuple[str | None, ...]  # an input, with None for each lexicon word
Template = tuple[str | int, ...]  # an answer, with the number of a blank in place of that word's token
StandIns = dict[str, Words]  # for each word, those that may be asked in its place, commonest first

_NEAR_BEST = 0.9
_LEAST_SHARE = 0.3
_MOST_STAND_INS = 20
_MOST_CANDIDATES = 5000  # only the commonest words can be stand-ins, so time does not grow with the square
_BLOCK = 256  # words whose shares are held in memory at once


class Frame(NamedTuple):
    """The answer to inputs of one shape. `same` gives, for each blank, the first blank with its token."""

    same: tuple[int, ...]
    answer: Template


def blanked(answer: Words, tokens: list[str]) -> Template:
    return tuple([tokens.index(token) if token in tokens else token for token in answer])


def filled(template: Template, tokens: list[str]) -> Words:
    return tuple([tokens[item] if isinstance(item, int) else item for item in template])


class Frames:
    """The frames of some pairs. A place is one blank of one frame, with a count of the words that fill it."""

    def __init__(self, pairs: Pairs, lexicon: Lexicon, stand_ins: StandIns) -> None:
        self.lexicon, self.stand_ins = lexicon, stand_ins
        self.places: dict[Shape, dict[Frame, list[Counter[str]]]] = defaultdict(dict)
        for words, answer in counted(pairs.items()):
            self.add(words, answer)

    def shape(self, words: Words) -> Shape:
        return tuple([None if word in self.lexicon else word for word in words])

    def fillers(self, words: Words) -> list[str]:
        return [word for word in words if word in self.lexicon]

    def tokens(self, words: Words) -> list[str]:
        return [self.lexicon[word] for word in words if word in self.lexicon]

    def swapped(self, words: Words, others: Mapping[str, Sequence[str]], rng: random.Random) -> Words:
        """The input with each lexicon word kept, or replaced throughout by one of its `others`, at random."""
        names = {word: rng.choice((word, *others[word])) for word in self.fillers(words)}
        return tuple(names.get(word, word) for word in words)

    def add(self, words: Words, answer: Words) -> None:
        if lacking(words, answer, self.lexicon):
            return
        tokens = self.tokens(words)
        frame = Frame(tuple(map(tokens.index, tokens)), blanked(answer, tokens))
        frames = self.places[self.shape(words)]
        if frame not in frames:
            frames[frame] = [Counter() for _ in tokens]
        for place, word in zip(frames[frame], self.fillers(words), strict=True):
            place[word] += 1

    def fits(self, word: str, place: Counter[str] | frozenset[str]) -> bool:
        return word in place or any(stand_in in place for stand_in in self.stand_ins[word])

    def answer(self, words: Words) -> Words | None:
        """The answer of the frames that these words fit with the fewest stand-ins, if those frames agree."""
        frames = self.places.get(self.shape(words))
        if not frames:
            return None
        fillers, tokens = self.fillers(words), self.tokens(words)
        answers = defaultdict(set)
        for frame, places in frames.items():
            if any(tokens[first] != token for first, token in zip(frame.same, tokens, strict=True)):
                continue
            if all(map(self.fits, fillers, places)):
                strangers = sum(word not in place for word, place in zip(fillers, places, strict=True))
                answers[strangers].add(filled(frame.answer, tokens))
        best = answers[min(answers, default=0)]
        return best.pop() if len(best) == 1 else None


def find_stand_ins(pairs: Pairs, lexicon: Lexicon) -> StandIns:
    """The stand-ins of the words that have any. The others are syntax, and stay in the frames."""
    while lexicon:
        stand_ins = _stand_ins(Frames(pairs, lexicon, {}))
        if len(stand_ins) == len(lexicon):
            return stand_ins
        lexicon = {word: lexicon[word] for word in stand_ins}
    return {}


def _stand_ins(frames: Frames) -> StandIns:
    """A word's stand-ins fill about as many of its places as any word does, counted by its occurrences."""
    shared = []
    for of_shape in frames.places.values():
        for places in of_shape.values():
            shared += [place for place in places if len(place) > 1]
    totals: Counter[str] = Counter()
    for place in shared:
        totals.update(place)
    words = sorted(totals, key=lambda word: (-totals[word], word))
    row_of = {word: row for row, word in enumerate(words)}

    rows, columns, counts = [], [], []
    for column, place in enumerate(shared):
        for word, count in place.items():
            rows.append(row_of[word])
            columns.append(column)
            counts.append(count)
    occurrences = sparse.csr_array((counts, (rows, columns)), shape=(len(words), len(shared)), dtype=float)
    fills = occurrences[:_MOST_CANDIDATES].sign().T.tocsr()

    stand_ins = {}
    for start in range(0, len(words), _BLOCK):
        overlaps = (occurrences[start : start + _BLOCK] @ fills).toarray()
        for row, overlap in enumerate(overlaps, start):
            overlap[row : row + 1] = 0
            if overlap.max() >= _LEAST_SHARE * totals[words[row]]:
                near_best = np.flatnonzero(overlap >= _NEAR_BEST * overlap.max())
                stand_ins[words[row]] = tuple(words[other] for other in near_best[:_MOST_STAND_INS])
    return stand_ins
