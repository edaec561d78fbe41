"""Familiar questions to put to a model: to vote on an answer, and to find the rule that an answer broke."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping
from typing import NamedTuple

from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.joins import Join, Lookup
from repdiag.instrument.rules.sequences import Model, Words, stretches

_DRAWS = 24
_SWAPS_ASKED = 4
_STRETCH = 4
_UNSEEN = 0.01  # the count of a stretch that training lacks
_UNSOUND = 0.001  # the share of its vote that is left to a reply with the wrong tokens
_EDGE = ("",)


class Questions:
    """What is familiar to a model that was trained on a grammar's pairs."""

    def __init__(self, grammar: Grammar, seed: int) -> None:
        self._grammar, self._seed = grammar, seed
        self._longest = max(map(len, grammar.pairs))
        self._counts: Counter[tuple] = Counter()
        for words in grammar.pairs:
            self._counts.update(self._stretches(words))

    def about(self, words: Words) -> list[Words]:
        """An input, and the most familiar of some random swaps of its words for their stand-ins."""
        rng = random.Random(f"{self._seed} {words}")  # so the other inputs have no bearing on this one
        drawn = [self._grammar.frames.swapped(words, self._grammar.stand_ins, rng) for _ in range(_DRAWS)]
        swaps = [swap for swap in dict.fromkeys(drawn) if swap != words and self._renames(words, swap)]
        return [words, *sorted(swaps, key=self._familiarity, reverse=True)[:_SWAPS_ASKED]]

    def vote(self, questions: list[Words], replies: Mapping[Words, Words]) -> tuple[Words, list[Words]]:
        """The answer that the replies favour, and its witnesses: the familiar questions that gave it.

        The first question is the input. Each reply is renamed to its words, and weighed by familiarity.
        """
        weights: dict[Words, float] = defaultdict(float)
        witnesses = defaultdict(list)
        for question in questions:
            answer = self.renamed(replies[question], question, questions[0])
            sound = self._is_sound(question, replies[question])
            weights[answer] += self._familiarity(question) * (1 if sound else _UNSOUND)
            if sound and self._is_familiar(question):
                witnesses[answer].append(question)
        winner = max(weights, key=weights.__getitem__)
        return winner, witnesses[winner]

    def renamed(self, reply: Words, question: Words, words: Words) -> Words:
        """What a reply to `question` says of `words`, of which that is a swap."""
        tokens = self._grammar.frames.tokens
        names = dict(zip(tokens(question), tokens(words), strict=True))
        return tuple(names.get(token, token) for token in reply)

    def single_swaps(self, words: Words) -> list[Words]:
        """For each word that is new between its neighbours, the input with a familiar stand-in there."""
        swaps = []
        for before, word, after in self._contexts(words):
            if self._counts[before, word, after]:
                continue
            for stand_in in self._grammar.stand_ins[word]:
                swap = tuple(stand_in if each == word else each for each in words)
                if self._counts[before, stand_in, after] and self._renames(words, swap):
                    swaps.append(swap)
                    break
        return swaps

    def strangest(self, words: Words, swap: Words) -> str:
        """Of the words that a swap replaces, the one that is least familiar between its neighbours."""
        replaced = {word for word, other in zip(words, swap, strict=True) if word != other}
        contexts = [context for context in self._contexts(words) if context[1] in replaced]
        return min(contexts, key=self._counts.__getitem__)[1]

    def _renames(self, words: Words, swap: Words) -> bool:
        """Whether the swap is one to one in tokens, and neither side is an idiom."""
        old, new = self._grammar.frames.tokens(words), self._grammar.frames.tokens(swap)
        one_to_one = len(set(old)) == len(set(new)) == len(set(zip(old, new, strict=True)))
        return one_to_one and not (self._grammar.is_idiomatic(words) or self._grammar.is_idiomatic(swap))

    def _is_sound(self, question: Words, reply: Words) -> bool:
        """Whether a reply has the token of each of the question's words, and of no other word."""
        return self._grammar.word_tokens.intersection(reply) == set(self._grammar.frames.tokens(question))

    def _is_familiar(self, words: Words) -> bool:
        return len(words) <= self._longest and all(map(self._counts.get, self._stretches(words)))

    def _familiarity(self, words: Words) -> float:
        """The geometric mean of how often training has each of the stretches."""
        logs = [math.log(self._counts[stretch] or _UNSEEN) for stretch in self._stretches(words)]
        return math.exp(sum(logs) / len(logs))

    def _stretches(self, words: Words) -> list[tuple]:
        padded = _EDGE + self._grammar.frames.shape(words) + _EDGE
        return [*stretches(padded, min(_STRETCH, len(padded))), *self._contexts(words)]

    def _contexts(self, words: Words) -> list[tuple]:
        """Each lexicon word between its neighbours, which are blanked."""
        padded = _EDGE + self._grammar.frames.shape(words) + _EDGE
        contexts = zip(padded, words, padded[2:], strict=False)
        return [context for context in contexts if context[1] in self._grammar.lexicon]


class Blame(NamedTuple):
    """The smallest `part` of an input that the model gets wrong, and `questions` that it gets right.

    kind: "word", "join" or "phrase", where the rule leads from the replies to those questions to the part's
        answer. Otherwise "training", for a training input, or "frame", for a part whose like are all wrong.
    word: the word that the rule is about, if any.
    """

    kind: str
    rule: str
    part: Words
    questions: list[Words]
    word: str = ""


Search = Generator[list[Words], None, Blame]  # it yields the questions that it needs replies to


class Blamer:
    """Follows wrong answers down to their cause. `answer` gives the answer that is believed."""

    def __init__(self, grammar: Grammar, questions: Questions, model: Model, answer: Lookup) -> None:
        self._grammar, self._questions, self._model, self._answer = grammar, questions, model, answer

    def blame(self, inputs: Iterable[Words]) -> dict[Words, Blame]:
        """All the searches go forward together, so that their questions share batches."""
        searches = {words: self._search(words) for words in inputs}
        found = {}
        while searches:
            needed = []
            for words, search in list(searches.items()):
                try:
                    needed += next(search)
                except StopIteration as end:
                    found[words] = end.value
                    del searches[words]
            self._model.ask(needed)
        return found

    def _search(self, words: Words) -> Search:
        if words in self._grammar.pairs:
            return Blame("training", "a training pair", words, [])
        step = self._grammar.cut(words) or self._grammar.shorten(words)
        if step:
            yield step.parts
            for part in step.parts:
                if self._answer(part) not in (None, self._model.replies[part]):
                    return (yield from self._search(part))

        blame = yield from self._swap_that_mends(words, self._questions.single_swaps(words))
        if blame:
            return blame
        if step and isinstance(step.rule, Join):
            return Blame("join", step.rule.name, words, step.parts, step.rule.word)
        if step:
            return Blame("phrase", step.rule.name, words, step.parts)
        blame = yield from self._swap_that_mends(words, self._questions.about(words)[1:])
        return blame or Blame("frame", "training pairs of the same frame", words, [])

    def _swap_that_mends(
        self, words: Words, swaps: list[Words]
    ) -> Generator[list[Words], None, Blame | None]:
        """Of several swapped words, the one that training has least often in its place takes the blame."""
        for swap in swaps:
            yield [swap]
            if self._questions.renamed(self._model.replies[swap], swap, words) == self._answer(words):
                word = self._questions.strangest(words, swap)
                return Blame("word", f"{word} is like its stand-ins", words, [swap], word)
        return None
