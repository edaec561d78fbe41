"""New pairs from training pairs: by swapping words, joining known parts, and putting phrases in."""

import random
from collections import defaultdict
from collections.abc import Callable

from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.lexicon import lacking
from repdiag.instrument.rules.phrases import Phrase
from repdiag.instrument.rules.sequences import MOST_TOKENS, Words, stretches

Pair = tuple[Words, Words]

_PATIENCE = 5000  # draws in a row that give nothing new, after which there is taken to be none
_MOST_NESTED = 8


def recombined(grammar: Grammar, count: int, seed: int, avoid: set[Words]) -> list[Pair]:
    """Up to `count` pairs that training lacks, drawn with replacement. None holds a stretch in `avoid`."""
    ways = _Recombiner(grammar, random.Random(seed)).ways()
    lengths = set(map(len, avoid))
    pairs: list[Pair] = []
    draws = failures = 0
    while ways and len(pairs) < count and failures < _PATIENCE:
        words, answer = ways[draws % len(ways)]()
        draws, failures = draws + 1, failures + 1
        if answer is None or words in grammar.pairs or max(len(words), len(answer)) > MOST_TOKENS:
            continue
        if all(avoid.isdisjoint(stretches(words, length)) for length in lengths):
            pairs.append((words, answer))
            failures = 0
    return pairs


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
        names = {}
        for word in grammar.frames.fillers(old):
            names[word] = self._rng.choice([word, *self._replacements[word]])
        words = tuple(names.get(word, word) for word in old)
        renaming = set(zip(grammar.frames.tokens(old), grammar.frames.tokens(words), strict=True))
        tokens = dict(renaming)
        if len(tokens) < len(renaming) or lacking(old, grammar.pairs[old], grammar.lexicon):
            return words, None
        answer = tuple(tokens.get(token, token) for token in grammar.pairs[old])
        return words, answer if grammar.answer(words) == answer else None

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
        words, _ = self._swap()
        heads = [position for position, word in enumerate(words) if self._headed_by(word)]
        if not heads:
            return words, None
        position = self._rng.choice(heads)
        for _ in range(self._rng.randint(1, _MOST_NESTED)):
            phrases = self._headed_by(words[position])
            if not phrases:
                break
            added = self._instance(self._rng.choice(phrases))[1:]
            words = (*words[: position + 1], *added, *words[position + 1 :])
            position += len(added)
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
