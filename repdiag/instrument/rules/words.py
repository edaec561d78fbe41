"""The rules about words: the token that each brings, the frames that it fills, and its stand-ins.

A frame is a pair with blanks for its lexicon words. In an idiom, a word does not bring its token.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from repdiag.core.progress import counted
from repdiag.instrument.rules.sequences import Pairs, Words, stretches

Lexicon = dict[str, str]  # each word's token

RELIABLE = 0.98  # the share of its tests that any rule must pass
LEAST_SUPPORT = 5  # the pairs that must show a join or a phrase
_MOST = 0.9
Shape = tuple[str | None, ...]  # an input, with None for each lexicon word
Template = tuple[str | int, ...]  # an answer, with the number of a blank in place of that word's token
StandIns = dict[str, Words]  # for each word, those that may be asked in its place, commonest first

_NEAR_BEST = 0.9
_LEAST_SHARE = 0.3
_MOST_STAND_INS = 20
_MOST_CANDIDATES = 5000  # only the commonest words can be stand-ins, so time does not grow with the square
_BLOCK = 256  # words whose shares are held in memory at once


def find_lexicon(pairs: Pairs) -> Lexicon:
    """The words that account for a token. "ate" and "eaten" may share one."""
    answers = [set(answer) for answer in pairs.values()]
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, words in enumerate(pairs):
        for word in dict.fromkeys(words):
            rows_of[word].append(row)
    frequency = Counter(token for answer in answers for token in answer)

    claimants = defaultdict(list)
    for word in sorted(rows_of, key=lambda word: (-len(rows_of[word]), word)):
        token = _brought(word, [answers[row] for row in rows_of[word]], frequency)
        if token is not None:
            claimants[token].append(word)

    lexicon = {}
    for token, words_of_token in claimants.items():
        kept = []
        covered: set[int] = set()
        for word in words_of_token:
            rows = {row for row in rows_of[word] if token in answers[row]}
            if len(rows - covered) > len(rows) / 2:
                kept.append(word)
                covered |= rows
        if len(covered) >= _MOST * frequency[token] and frequency[token] < _MOST * len(pairs):
            lexicon.update(dict.fromkeys(kept, token))
    return lexicon


def _brought(word: str, answers: list[set[str]], frequency: Counter[str]) -> str | None:
    """The rarest token that nearly all of a word's answers have. A tie goes to the one spelt like it."""
    counts: Counter[str] = Counter()
    for answer in answers:
        counts.update(answer)
    brought = [token for token, count in counts.items() if count >= RELIABLE * len(answers)]
    least = min((frequency[token] for token in brought), default=0)
    rarest = [token for token in brought if frequency[token] == least]
    if len(rarest) > 1:
        rarest = [token for token in rarest if token.casefold() == word.casefold()]
    return rarest[0] if len(rarest) == 1 else None


def lacking(words: Words, answer: Words, lexicon: Lexicon) -> list[str]:
    """The words whose tokens are not in the answer."""
    return [word for word in words if word in lexicon and lexicon[word] not in answer]


def find_idioms(pairs: Pairs, lexicon: Lexicon) -> set[Words]:
    """The stretches in which a word has never brought its token, such as "kicked the bucket"."""
    idioms: set[Words] = set()
    regular = []
    for words, answer in pairs.items():
        odd = set(lacking(words, answer, lexicon))
        if odd:
            idioms.update(stretch for stretch in short_stretches(words) if odd.intersection(stretch))
        else:
            regular.append(words)
    for words in regular if idioms else ():
        idioms.difference_update(short_stretches(words))
    return idioms


def short_stretches(words: Words) -> Iterable[Words]:
    return (*stretches(words, 2), *stretches(words, 3))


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
