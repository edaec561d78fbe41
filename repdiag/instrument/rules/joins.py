"""Joins: words that put answers end to end, as "and" does, or repeat one, as "twice" does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from repdiag.instrument.rules.sequences import Words
from repdiag.instrument.rules.words import LEAST_SUPPORT, RELIABLE

Lookup = Callable[[Words], Words | None]
_LONGEST_ANSWER = 100_000  # "twice twice twice ..." must not fill the memory


@dataclass(frozen=True)
class Join:
    """`A word B` gives A's answer and B's, or B's first if `backwards`. With `times`, `A word` repeats A's.

    A lower precedence is cut first. Support and exceptions count training pairs.
    """

    word: str
    backwards: bool = False
    times: int = 0
    precedence: int = 0
    support: int = 0
    exceptions: int = 0
    first_exception: str = ""

    @property
    def name(self) -> str:
        if self.times:
            return f"A {self.word} → {' '.join('A' * self.times)}"
        return f"A {self.word} B → {'B A' if self.backwards else 'A B'}"

    def cut(self, words: Words) -> list[Words]:
        """The parts, in the order of their answers. There are none if the join does not apply."""
        if self.times:
            return [words[:-1]] if words[-1] == self.word and len(words) > 1 else []
        cuts = [position for position, word in enumerate(words) if word == self.word]
        parts = [words[start + 1 : stop] for start, stop in zip([-1, *cuts], [*cuts, None], strict=True)]
        if not cuts or not all(parts):
            return []
        return parts[::-1] if self.backwards else parts

    def combine(self, answers: Sequence[Words]) -> Words | None:
        joined = sum(answers, ()) * (self.times or 1)
        return joined if len(joined) <= _LONGEST_ANSWER else None

    def completed(self, answers: list[Words | None], whole: Words) -> list[Words]:
        """The parts' answers, if they give the whole's. A lone unknown one is what the others leave over."""
        known = [answer for answer in answers if answer]
        if len(known) == len(answers) - 1:
            unknown = answers.index(None)
            before, after = sum(map(len, known[:unknown])), sum(map(len, known[unknown:]))
            known.insert(unknown, whole[before : len(whole) // (self.times or 1) - after])
        return known if len(known) == len(answers) and all(known) and self.combine(known) == whole else []


def find_joins(pieces: Counter[Words], lookup: Lookup, taken: Container[str]) -> list[Join]:
    """The joins of two parts that hold on these inputs or, if there are none, the joins of one.

    `pieces` says how many training pairs hold each input. A word in `taken` is not tried.
    """
    holding = defaultdict(list)
    for words in pieces:
        for word in dict.fromkeys(words):
            if word not in taken:
                holding[word].append(words)

    two_parts, one_part = [], []
    for word, inputs in sorted(holding.items()):
        orders = [Join(word), Join(word, backwards=True)]
        repeats = [Join(word, times=times) for times in _repeats(word, inputs, lookup)]
        two_parts += _first_that_holds(orders, inputs, pieces, lookup)
        one_part += _first_that_holds(repeats, inputs, pieces, lookup)
    return two_parts or one_part


def _repeats(word: str, inputs: list[Words], lookup: Lookup) -> list[int]:
    """How many times longer a last `word` most often makes an answer, if that is ever known."""
    ratios: Counter[int] = Counter()
    for words in inputs:
        part = lookup(words[:-1]) if words[-1] == word else None
        if part:
            ratios[len(lookup(words) or ()) // len(part)] += 1
    return [times for times, _ in ratios.most_common(1) if times]


def _first_that_holds(
    joins: list[Join], inputs: list[Words], pieces: Counter[Words], lookup: Lookup
) -> list[Join]:
    """A join is borne out where all its parts are known. One known part is enough to refute it."""
    tolerated = (1 - RELIABLE) * sum(pieces[words] for words in inputs)
    for join in joins:
        held, broken, exceptions = [], [], 0
        for words in inputs:
            answers = [lookup(part) for part in join.cut(words)]
            if not any(answers) or answers.count(None) > 1:
                continue
            if not join.completed(answers, lookup(words) or ()):
                broken.append(words)
                exceptions += pieces[words]
                if exceptions > tolerated:
                    break
            elif all(answers):
                held.append(words)
        support = sum(pieces[words] for words in held)
        if len(held) > 1 and support >= max(LEAST_SUPPORT, RELIABLE * (support + exceptions)):
            first = " ".join(broken[0]) if broken else ""
            return [replace(join, support=support, exceptions=exceptions, first_exception=first)]
    return []
