"""New pairs from training pairs: by swapping words, joining known parts, and putting phrases in."""

import random
from collections import defaultdict
from collections.abc import Callable
from itertools import cycle, islice

from repdiag.core.progress import counted
from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.phrases import Phrase
from repdiag.instrument.rules.sequences import MOST_TOKENS, Pairs, Words, stretches
from repdiag.instrument.rules.words import lacking

Pair = tuple[Words, Words]

_PATIENCE = 5000  # draws in a row that give nothing new, after which there is taken to be none
_DRAWS_PER_PAIR = 3
_MOST_NESTED = 12


def recombined(grammar: Grammar, count: int, seed: int, avoid: set[Words]) -> list[Pair]:
    """`count` pairs that training lacks, if there is any. If there are too few, they repeat evenly."""
    lengths = set(map(len, avoid))  # of the stretches that no input may hold
    distinct: Pairs = {}
    successes = failures = 0
    for way in counted(cycle(_Recombiner(grammar, random.Random(seed)).ways())):
        if len(distinct) == count or successes == _DRAWS_PER_PAIR * count or failures == _PATIENCE:
            break
        words, answer = way()
        is_new = words not in grammar.pairs
        is_allowed = is_new and all(avoid.isdisjoint(stretches(words, length)) for length in lengths)
        if answer and is_allowed and max(len(words), len(answer)) <= MOST_TOKENS:
            distinct[words] = answer
            successes, failures = successes + 1, 0
        else:
            failures += 1
    return list(islice(cycle(distinct.items()), count))


class _Recombiner:
    """Each way draws an input, with its answer or None."""

    def __init__(self, grammar: Grammar, rng: random.Random) -> None:
        self._grammar, self._rng = grammar, rng
        self._inputs = list(grammar.pairs)
        self._pieces = list(grammar.pieces)
        self._replacements = defaultdict(list)  # for each word, those that it stands in for
        for word, stand_ins in grammar.stand_ins.items():
            for stand_in in stand_ins:
                self._replacements[stand_in].append(word)
        self._fillers = {phrase: list(map(sorted, phrase.places)) for phrase in grammar.phrases}
        self._hosts = {}  # for each kind of head, the training inputs that have one
        for head in dict.fromkeys(phrase.shape[0] for phrase in grammar.phrases):
            self._hosts[head] = [words for words in self._inputs if head in grammar.frames.shape(words)]

    def ways(self) -> list[Callable[[], tuple[Words, Words | None]]]:
        grammar = self._grammar
        offered = [
            (self._swap, grammar.stand_ins),
            (self._join, grammar.levels and self._pieces),
            (self._nest, grammar.phrases),
        ]
        return [way for way, rules in offered if rules]

    def _swap(self) -> tuple[Words, Words | None]:
        """Put words where their stand-ins stand. The other rules may veto the answer."""
        grammar = self._grammar
        old = self._rng.choice(self._inputs)
        words = self._swapped(old)
        renaming = set(zip(grammar.frames.tokens(old), grammar.frames.tokens(words), strict=True))
        tokens = dict(renaming)
        if len(tokens) < len(renaming) or lacking(old, grammar.pairs[old], grammar.lexicon):
            return words, None
        answer = tuple(tokens.get(token, token) for token in grammar.pairs[old])
        return words, answer if grammar.answer(words) == answer else None

    def _swapped(self, words: Words) -> Words:
        return self._grammar.frames.swapped(words, self._replacements, self._rng)

    def _join(self) -> tuple[Words, Words | None]:
        words = self._joined(0)
        return words, self._grammar.answer(words)

    def _joined(self, level: int) -> Words:
        """A known piece, under one join or none of each precedence from `level` on."""
        if level == len(self._grammar.levels):
            return self._rng.choice(self._pieces)
        join = self._rng.choice([None, *self._grammar.levels[level]])
        first = self._joined(level + 1)
        if join is None:
            return first
        return (*first, join.word) if join.times else (*first, join.word, *self._joined(level + 1))

    def _nest(self) -> tuple[Words, Words | None]:
        """Put a phrase in place of a head, then another in place of that phrase's last word, and so on."""
        head = self._rng.choice(self._grammar.phrases).shape[0]
        words = self._rng.choice(self._hosts[head])
        shape = self._grammar.frames.shape(words)
        position = self._rng.choice([position for position, word in enumerate(shape) if word == head])
        for _ in range(self._rng.randint(1, _MOST_NESTED)):
            phrases = self._headed_by(words[position])
            if not phrases:
                break
            added = self._instance(self._rng.choice(phrases))[1:]
            words = (*words[: position + 1], *added, *words[position + 1 :])
            position += len(added)
        words = self._swapped(words)
        return words, self._grammar.answer(words)

    def _headed_by(self, word: str) -> list[Phrase]:
        frames = self._grammar.frames
        if word not in frames.lexicon:
            return [phrase for phrase in self._fillers if phrase.shape[0] == word]
        blank_headed = [phrase for phrase in self._fillers if phrase.shape[0] is None]
        return [phrase for phrase in blank_headed if frames.fits(word, phrase.places[0])]

    def _instance(self, phrase: Phrase) -> Words:
        places = iter(self._fillers[phrase])
        return tuple(word or self._rng.choice(next(places)) for word in phrase.shape)
