"""What each relation asks of a pair of digits. Imports no torch.

A statement is the symbols that a display must show: X and Y, then the answer if the relation has one.
"""

from collections.abc import Sequence

Pair = tuple[int, int]
SIGNS = "<=>"  # the answers of compare, in the order of their numbers
ANSWERED = ("compare", "minus")
FORMS = {">": "X > Y", "<": "X < Y", "compare": "X <, = or > Y", "minus": "X − Y = Z"}
EVERY_PAIR = [(x, y) for x in range(10) for y in range(10)]


def asked_for(relation: str) -> str:
    return {"compare": "both digits and the sign", "minus": "all three digits"}.get(relation, "both digits")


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
