"""What each relation asks of a pair of digits, and which pairs are trained on. Imports no torch.

A statement is the symbols that a display must show: X and Y, then the answer if the relation has one.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Pair = tuple[int, int]
SIGNS = "<=>"  # the answers of compare, in the order of their numbers
ANSWERED = ("compare", "minus")
FORMS = {">": "X > Y", "<": "X < Y", "compare": "X <, = or > Y", "minus": "X − Y = Z"}
EVERY_PAIR = [(x, y) for x in range(10) for y in range(10)]
POST_HELDOUT = ((7, 3), (8, 2), (9, 1), (6, 4))  # those of "The Coverage Boundary"
_EQUAL_HELDOUT = ((3, 3), (7, 7))


def sign(pair: Pair) -> str:
    left, right = pair
    if left == right:
        return "="
    return ">" if left > right else "<"


def statements(relation: str) -> dict[Pair, tuple[int, ...]]:
    """Every true statement, by its pair."""
    if relation == "compare":
        return {pair: (*pair, SIGNS.index(sign(pair))) for pair in EVERY_PAIR}
    if relation == "minus":
        return {(x, y): (x, y, x - y) for x, y in EVERY_PAIR if x >= y}
    return {pair: pair for pair in EVERY_PAIR if sign(pair) == relation}


def written(relation: str, symbols: Sequence[int]) -> str:
    """A statement, true or not, as text."""
    x, y, *answer = symbols
    if relation == "minus":
        return f"{x} − {y} = {answer[0]}"
    return f"{x} {SIGNS[answer[0]] if answer else relation} {y}"


@dataclass(frozen=True)
class PairSplit:
    """A relation's pairs of digits that are trained on, and those held out. The rest are unused."""

    relation: str
    seen: list[Pair]
    heldout: list[Pair]

    @property
    def pairs(self) -> list[Pair]:
        """All that the relation has a statement for."""
        return list(statements(self.relation))

    @property
    def outside(self) -> list[Pair]:
        """The pairs that could be drawn, but would be false. With an answer to give, there are none."""
        return [] if self.relation in ANSWERED else sorted(set(EVERY_PAIR) - set(self.pairs))

    def status(self, pair: Pair) -> Literal["seen", "heldout", "unused"]:
        if pair in self.seen:
            return "seen"
        return "heldout" if pair in self.heldout else "unused"

    def familiar(self, pair: Pair) -> bool:
        """Whether each of its digits is trained on, on that side."""
        left, right = pair
        return any(x == left for x, _ in self.seen) and any(y == right for _, y in self.seen)

    def recombined(self) -> list[Pair]:
        """The pairs that are not held out, and whose digits are each trained on, on that side."""
        return [pair for pair in self.pairs if pair not in self.heldout and self.familiar(pair)]


def default_heldout(split: str, relation: str) -> list[Pair]:
    if split == "primitives":
        return [pair for pair in statements(relation) if min(pair) >= 5]
    mirrored = [(y, x) for x, y in POST_HELDOUT]
    if relation == "compare":
        return [*POST_HELDOUT, *mirrored, *_EQUAL_HELDOUT]
    return mirrored if relation == "<" else list(POST_HELDOUT)


def trainable(split: str, relation: str, heldout: list[Pair]) -> list[Pair]:
    if split == "primitives":
        return [pair for pair in statements(relation) if max(pair) < 5]
    return [pair for pair in statements(relation) if pair not in heldout]


def make_split(split: str, relation: str, heldout: list[Pair], count: int, seed: int) -> PairSplit:
    """Thin the trainable pairs to `count`. For one seed, a smaller count gives a subset of a larger one."""
    generator = random.Random(seed)
    # random() is the one method whose sequence Python promises to keep across versions.
    order = sorted(trainable(split, relation, heldout), key=lambda _: generator.random())
    # First come pairs that show each held-out symbol in its slot, so that thinning keeps them.
    missing, needed = symbols(relation, heldout), []
    for pair in order:
        shown = symbols(relation, [pair])
        if shown & missing:
            needed.append(pair)
            missing -= shown
    seen = (needed + [pair for pair in order if pair not in needed])[:count]
    return PairSplit(relation, sorted(seen), heldout)


def read_pair(text: str, relation: str) -> Pair:
    """A pair from "7>3", "7,3", "7-3" or "73"."""
    match = re.fullmatch(r"\s*([0-9])\s*(?:([<=>])|[,−-]?)\s*([0-9])\s*", text)
    if match:
        pair = int(match[1]), int(match[3])
        if pair in statements(relation) and match[2] in (None, sign(pair)):
            return pair
    raise ValueError(
        f"The held-out pair {text!r} is not two digits with {FORMS[relation]}. "
        "Write it as 7,3 or, in quotes, '7>3'."
    )


def name(pair: Pair, relation: str) -> str:
    return f"{pair[0]}{'-' if relation == 'minus' else sign(pair)}{pair[1]}"


def symbols(relation: str, pairs: list[Pair]) -> set[tuple[int, int]]:
    """Each (slot, symbol) that the pairs' statements show. The answer's slot is 2."""
    true = statements(relation)
    return {shown for pair in pairs for shown in enumerate(true[pair])}
