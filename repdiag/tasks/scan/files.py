"""SCAN's line format: `IN: jump twice OUT: I_JUMP I_JUMP`."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.core.files import decode, read_at_most
from repdiag.tasks.scan.grammar import Example, Words

MOST_BYTES = 256 * 2**20
MOST_TOKENS = 1024  # in one line; attention's cost grows with its square
_FORMAT = "A line reads like 'IN: jump twice OUT: I_JUMP I_JUMP'."


def as_text(examples: Iterable[Example]) -> str:
    return "".join(f"IN: {' '.join(command)} OUT: {' '.join(actions)}\n" for command, actions in examples)


def checksum(train: Iterable[Example], test: Iterable[Example]) -> str:
    """Depends on the examples and their order, not on a file's encoding or spacing."""
    return hashlib.sha256(f"{as_text(train)}\n{as_text(test)}".encode()).hexdigest()[:16]


def read_split(train_file: Path, test_file: Path) -> tuple[list[Example], list[Example]]:
    """Both files' examples. A command may repeat within a file, but may not be in both."""
    train, test = _read(train_file), _read(test_file)
    # Reversed, so that a command which repeats is given its first line
    trained = {example.command: number for number, example in reversed(train.items())}
    leaked = [number for number, example in test.items() if example.command in trained]
    if leaked:
        command = test[leaked[0]].command
        raise InputError(
            f"{test_file}, line {leaked[0]}: {' '.join(command)!r} is also on line {trained[command]} of "
            f"{train_file}, so it is not held out. Remove the {len(leaked)} such lines from the test file."
        )
    return list(train.values()), list(test.values())


def _read(path: Path) -> dict[int, Example]:
    """The examples by line number."""
    examples: dict[int, Example] = {}
    first_line: dict[Words, int] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(path)), start=1):
        tokens = line.split()
        if not tokens:
            continue
        problem = _problem(tokens)
        if problem:
            raise InputError(f"{path}, line {number}: {problem}")
        cut = tokens.index("OUT:")
        example = examples[number] = Example(tuple(tokens[1:cut]), tuple(tokens[cut + 1 :]))
        earlier = first_line.setdefault(example.command, number)
        if examples[earlier] != example:
            raise InputError(
                f"{path}, line {number}: {' '.join(example.command)!r} has other actions on line {earlier}. "
                "Exact match needs one answer for each command."
            )
    if not examples:
        raise InputError(f"{path} has no commands. {_FORMAT}")
    return examples


def _problem(tokens: list[str]) -> str | None:
    if tokens[0] != "IN:":
        return f"it starts with {tokens[0][:40]!r}, not 'IN:'. {_FORMAT}"
    for marker in ("IN:", "OUT:"):
        if tokens.count(marker) != 1:
            return f"it has {marker!r} {tokens.count(marker)} times, not once. {_FORMAT}"
    if tokens[1] == "OUT:":
        return f"the command is empty. {_FORMAT}"
    if tokens[-1] == "OUT:":
        return f"there are no actions. {_FORMAT}"
    if len(tokens) - 2 > MOST_TOKENS:
        return f"it has {len(tokens) - 2} words and actions; the limit is {MOST_TOKENS}."
    return None


def _text(path: Path) -> str:
    raw = read_at_most(path.expanduser(), MOST_BYTES)
    return unicodedata.normalize("NFC", decode(raw, path))  # é is one word, however it is stored
