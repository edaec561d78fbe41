"""Which pairs of digits are trained on, left out, or held out. Imports no torch."""

import random
import re
from dataclasses import dataclass

Pair = tuple[int, int]
POST_HELDOUT = ((7, 3), (8, 2), (9, 1), (6, 4))  # those of "The Coverage Boundary"


@dataclass(frozen=True)
class PairSplit:
    pairs: list[Pair]  # all 45 that satisfy the relation
    seen: list[Pair]
    heldout: list[Pair]

    def status(self, pair: Pair) -> str:
        return "seen" if pair in self.seen else "heldout" if pair in self.heldout else "unused"

    def recombined(self) -> list[Pair]:
        """Every pair that is not held out and whose two digits are each trained on, on that side."""
        known = _sides(self.seen)
        return [pair for pair in self.pairs if pair not in self.heldout and _sides([pair]) <= known]


def all_pairs(relation: str) -> list[Pair]:
    return [(x, y) for x in range(10) for y in range(10) if (x > y if relation == ">" else x < y)]


def default_heldout(split: str, relation: str) -> list[Pair]:
    if split == "primitives":
        return [pair for pair in all_pairs(relation) if min(pair) >= 5]
    return [(x, y) if relation == ">" else (y, x) for x, y in POST_HELDOUT]


def trainable(split: str, relation: str, heldout: list[Pair]) -> list[Pair]:
    if split == "primitives":
        return [pair for pair in all_pairs(relation) if max(pair) < 5]
    return [pair for pair in all_pairs(relation) if pair not in heldout]


def fewest_pairs(split: str, heldout: list[Pair]) -> int:
    """A number of training pairs at which every seed can show each held-out digit on its side."""
    return 1 if split == "primitives" else len(_sides(heldout))


def make_split(split: str, relation: str, heldout: list[Pair], count: int, seed: int) -> PairSplit:
    """Thin the trainable pairs to `count`. For one seed, a smaller count gives a subset of a larger one."""
    generator = random.Random(seed)
    # random() is the one method whose sequence Python promises to keep across versions.
    order = sorted(trainable(split, relation, heldout), key=lambda _: generator.random())
    missing, needed = _sides(heldout), []
    for pair in order:
        if _sides([pair]) & missing:
            needed.append(pair)
            missing -= _sides([pair])
    seen = (needed + [pair for pair in order if pair not in needed])[:count]
    return PairSplit(all_pairs(relation), sorted(seen), heldout)


def read_pair(value: object, relation: str) -> Pair:
    """A pair from "7>3", "7,3", "7-3", "73" or (7, 3)."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*([0-9])\s*([<>,-]?)\s*([0-9])\s*", text)
    if match is None:
        raise ValueError(
            f"The held-out pair {value!r} is not two digits. Write it as 7,3 or, in quotes, '7>3'."
        )
    pair = int(match[1]), int(match[3])
    if pair not in all_pairs(relation) or match[2] in {"<", ">"} - {relation}:
        raise ValueError(f"The held-out pair {value!r} does not satisfy left {relation} right.")
    return pair


def name(pair: Pair) -> str:
    return f"{pair[0]}{'>' if pair[0] > pair[1] else '<'}{pair[1]}"


def _sides(pairs: list[Pair]) -> set[tuple[int, int]]:
    return {(side, pair[side]) for pair in pairs for side in (0, 1)}
