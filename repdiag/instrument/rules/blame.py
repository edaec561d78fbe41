"""Which rule a wrong answer broke, and the question that shows it."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

from repdiag.instrument.rules.grammar import Grammar
from repdiag.instrument.rules.joins import Join, Lookup
from repdiag.instrument.rules.questions import Questions
from repdiag.instrument.rules.sequences import Model, Words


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
