"""A training set's rules together: finding them, and answering an input by them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from repdiag.instrument.rules.joins import Join, Lookup, find_joins
from repdiag.instrument.rules.phrases import Phrase, Use, find_phrases, shortenings
from repdiag.instrument.rules.sequences import Pairs, Words
from repdiag.instrument.rules.words import (
    Frames,
    Lexicon,
    StandIns,
    find_idioms,
    find_lexicon,
    find_stand_ins,
    short_stretches,
)


class Step(NamedTuple):
    """An input taken apart by one rule, with the way from its parts' answers to its own."""

    rule: Join | Phrase
    parts: list[Words]
    combine: Callable[[Sequence[Words]], Words | None]


class Grammar:
    """Training pairs and their rules.

    known: the answers of the training inputs, and of the parts that joins cut them into.
    pieces: the known inputs that no join cuts, each with the number of training pairs that hold it.
    """

    def __init__(
        self,
        pairs: Pairs,
        lexicon: Lexicon,
        stand_ins: StandIns,
        joins: Sequence[Join] = (),
        phrases: Sequence[Phrase] = (),
    ) -> None:
        self.pairs, self.lexicon, self.stand_ins = pairs, lexicon, stand_ins
        self.word_tokens = set(lexicon.values())
        self.known = dict(pairs)
        self.pieces = Counter(pairs.keys())
        self.frames = Frames(pairs, lexicon, stand_ins)
        self.idioms = find_idioms(pairs, lexicon)
        self.phrases = list(phrases)
        self.levels: list[list[Join]] = []  # the joins of each precedence
        for _, level in groupby(joins, lambda join: join.precedence):
            self.add_level(list(level))

    @property
    def joins(self) -> list[Join]:
        return [join for level in self.levels for join in level]

    @property
    def has_rules(self) -> bool:
        return bool(self.lexicon or self.levels or self.phrases)

    def is_idiomatic(self, words: Words) -> bool:
        return bool(self.idioms) and not self.idioms.isdisjoint(short_stretches(words))

    def lookup(self, words: Words) -> Words | None:
        """The answer that needs no join or phrase."""
        if words in self.known:
            return self.known[words]
        return None if self.is_idiomatic(words) else self.frames.answer(words)

    def answer(self, words: Words, otherwise: Lookup = lambda part: None) -> Words | None:
        """The rules' answer. A part that they cannot answer is put to `otherwise`."""
        if words in self.known:
            return self.known[words]
        step = self.cut(words)
        if step is None:
            if framed := self.lookup(words):
                return framed
            step = self.shorten(words)
        if step is None:
            return otherwise(words)
        answers = [self.answer(part, otherwise) for part in step.parts]
        return None if None in answers else step.combine(answers)  # type: ignore[arg-type]

    def cut(self, words: Words) -> Step | None:
        """Cut at the loosest join, unless two of one precedence put their parts in opposite orders."""
        for level in self.levels:
            steps = [Step(join, parts, join.combine) for join in level if (parts := join.cut(words))]
            if len({step.rule.backwards for step in steps}) > 1:  # type: ignore[union-attr]
                return None
            if steps:
                return steps[0]
        return None

    def shorten(self, words: Words) -> Step | None:
        """Take every phrase out."""
        if not self.phrases or self.is_idiomatic(words):
            return None
        taken = list(shortenings(words, self.phrases, self.frames))
        if not taken:
            return None
        rest, outermost = taken[-1]
        return Step(outermost.phrase, [rest], partial(_expanded, [use for _, use in taken]))

    def add_level(self, joins: list[Join]) -> None:
        """Cut the pieces at these joins. A lone unknown part gets the answer that is left over."""
        self.levels.append([replace(join, precedence=len(self.levels) + 1) for join in joins])
        steps = {words: step for words in self.pieces if (step := self.cut(words))}
        open_steps = steps
        while self._learn_parts(open_steps):
            open_steps = {words: step for words, step in open_steps.items() if self._unknown(step)}
        for words, step in steps.items():
            count = self.pieces.pop(words)
            self.pieces.update({part: count for part in step.parts if part in self.known})

    def _unknown(self, step: Step) -> bool:
        return any(part not in self.known for part in step.parts)

    def _learn_parts(self, steps: dict[Words, Step]) -> bool:
        """One pass over the pieces that were cut. Says whether any part became known."""
        before = len(self.known)
        for words, step in steps.items():
            if not self._unknown(step):
                continue
            answers = step.rule.completed(list(map(self.lookup, step.parts)), self.known[words])  # type: ignore[union-attr]
            for part, answer in zip(step.parts, answers, strict=False):
                if part not in self.known:
                    self.known[part] = answer
                    self.frames.add(part, answer)
        return len(self.known) > before


def _expanded(uses: list[Use], answers: Sequence[Words]) -> Words | None:
    answer: Words | None = answers[0]
    for use in reversed(uses):
        answer = answer and use.expand(answer)
    return answer


def find_grammar(pairs: Pairs) -> Grammar:
    lexicon = find_lexicon(pairs)
    return _with_joins_and_phrases(pairs, lexicon, find_stand_ins(pairs, lexicon), barred=set())


def without(grammar: Grammar, names: set[str]) -> Grammar:
    """Without the rules of these names. The others are tested again, since they may have relied on those."""
    stand_ins = grammar.stand_ins
    gone = names & set(stand_ins)
    while gone:
        kept = {word: others for word, others in stand_ins.items() if word not in gone}
        stand_ins = {word: tuple(other for other in kept[word] if other in kept) for word in kept}
        gone = {word for word, others in stand_ins.items() if not others}
    joins = {join.word for join in grammar.joins if names.isdisjoint((join.word, join.name))}
    phrases = {phrase.name for phrase in grammar.phrases} - names

    barred = set().union(*grammar.pairs) - joins
    smaller = _with_joins_and_phrases(grammar.pairs, find_lexicon(grammar.pairs), stand_ins, barred)
    smaller.phrases = [phrase for phrase in smaller.phrases if phrase.name in phrases]
    return smaller


def _with_joins_and_phrases(pairs: Pairs, lexicon: Lexicon, stand_ins: StandIns, barred: set[str]) -> Grammar:
    """No join has a `barred` word. `lexicon` still has the words that turned out to be syntax."""
    grammar = Grammar(pairs, {word: lexicon[word] for word in stand_ins}, stand_ins)
    taken = barred | set(stand_ins)
    while joins := find_joins(grammar.pieces, grammar.lookup, taken):
        grammar.add_level(joins)
        taken.update(join.word for join in joins)
    pieces = {words: grammar.known[words] for words in grammar.pieces}
    grammar.phrases = find_phrases(pieces, grammar.lookup, grammar.frames, lexicon)
    return grammar
