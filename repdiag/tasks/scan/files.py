"""Files of pairs: SCAN's lines, `IN: jump twice OUT: I_JUMP I_JUMP`, or a table such as COGS's."""

import csv
import hashlib
import io
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from repdiag.core.errors import InputError, require_choice
from repdiag.core.files import decode, read_at_most, write_file
from repdiag.instrument.rules.sequences import MOST_TOKENS
from repdiag.tasks.scan.grammar import Example, Words

MOST_BYTES = 256 * 2**20
_FORMAT = "A line reads like 'IN: jump twice OUT: I_JUMP I_JUMP', or is an input, a tab and its output."
_INPUT_NAMES = {"input", "inputs", "source", "src", "command", "commands", "sentence", "question", "text"}
_OUTPUT_NAMES = {"output", "outputs", "target", "tgt", "action", "actions", "logical_form", "lf", "answer"}
_MOST_TITLE_ROWS = 10

Lines = Iterator[tuple[int, Example]]


def as_text(examples: Iterable[Example]) -> str:
    return "".join(f"IN: {' '.join(command)} OUT: {' '.join(actions)}\n" for command, actions in examples)


def require_new_file(path: Path) -> None:
    require_choice(f"The suffix of {path}", path.suffix.lower(), [".tsv", ".csv", ".txt"])
    if path.exists():
        raise InputError(f"{path} exists. Remove it, or choose another name.")


def write_pairs(path: Path, pairs: list[tuple[str, str]]) -> None:
    """A .txt file gets SCAN's lines, a .tsv file COGS's, and a .csv file a header too."""
    text = io.StringIO()
    if path.suffix.lower() == ".csv":
        csv.writer(text, lineterminator="\n").writerows([("input", "output"), *pairs])
    else:
        line = "{}\t{}\n" if path.suffix.lower() == ".tsv" else "IN: {} OUT: {}\n"
        text.writelines(line.format(*pair) for pair in pairs)
    write_file(path, text.getvalue())


def checksum(train: Iterable[Example], test: Iterable[Example]) -> str:
    """Depends on the examples and their order, not on a file's encoding or spacing."""
    return hashlib.sha256(f"{as_text(train)}\n{as_text(test)}".encode()).hexdigest()[:16]


def read_split(train_file: Path, test_file: Path) -> tuple[list[Example], list[Example]]:
    """Both files' examples. A command may repeat within a file, but may not be in both."""
    train, test = read_examples(train_file), read_examples(test_file)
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


def read_examples(path: Path) -> dict[int, Example]:
    """The examples by line number."""
    path = path.expanduser()
    text = "" if path.suffix.lower() == ".xlsx" else decode(read_at_most(path, MOST_BYTES), path)
    is_scan = re.search(r"(?<!\S)OUT:(?!\S)", text)
    examples: dict[int, Example] = {}
    first_line: dict[Words, int] = {}
    for number, example in _scan_lines(text, path) if is_scan else _table_rows(path):
        place, tokens = f"{path}, line {number}", example.command + example.actions
        if not all(example):
            raise InputError(f"{place}: the command is empty, or there are no actions. {_FORMAT}")
        if "\0" in "".join(tokens):
            raise InputError(f"{place}: it has a NUL character, which would make a new word. Remove it.")
        if len(tokens) > MOST_TOKENS:
            raise InputError(f"{place}: it has {len(tokens)} words and actions; the limit is {MOST_TOKENS}.")
        examples[number] = example
        earlier = first_line.setdefault(example.command, number)
        if examples[earlier] != example:
            raise InputError(f"{place}: its command has other actions on line {earlier}. Keep one answer.")
    if not examples:
        raise InputError(f"{path} has no commands. {_FORMAT}")
    return examples


def _scan_lines(text: str, path: Path) -> Lines:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        tokens = _words(line)
        if not tokens:
            continue
        if tokens[0] != "IN:" or tokens.count("IN:") != 1 or tokens.count("OUT:") != 1:
            raise InputError(f"{path}, line {number}: it must start with IN: and have one OUT:. {_FORMAT}")
        cut = tokens.index("OUT:")
        yield number, Example(tokens[1:cut], tokens[cut + 1 :])


def _table_rows(path: Path) -> Lines:
    """The two columns that a header names, or else the first two."""
    from repdiag.stats.table.cells import read_rows  # here, so that `repdiag train --help` needs no pandas

    sheet = read_rows(path, _INPUT_NAMES, as_text=True)
    rows = [(number, list(map(_words, cells))) for number, cells in sheet.rows]
    for position, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        names = ["_".join(cell).casefold() for cell in cells]
        inputs = [column for column, name in enumerate(names) if name in _INPUT_NAMES]
        outputs = [column for column, name in enumerate(names) if name in _OUTPUT_NAMES]
        if inputs and outputs:
            header, rows, columns = cells, rows[position + 1 :], (inputs[0], outputs[0])
            break
    else:
        header, columns = [], (0, 1)
        _require_no_header(rows, path)
    width = max(2, len(header), statistics.mode([len(cells) for _, cells in rows] or [0]))
    for number, cells in rows:
        if any(cells[width:]) or len(cells) <= max(columns):
            raise InputError(f"{path}, line {number}: it has {len(cells)} cells, not {width}. {_FORMAT}")
        if cells != header:  # files that were joined repeat it
            yield number, Example(cells[columns[0]], cells[columns[1]])


def _require_no_header(rows: list[tuple[int, list[Words]]], path: Path) -> None:
    """A first row whose words are nowhere else may be a header, unless its output repeats its input."""
    if len(rows) < 2 or len(rows[0][1]) < 2:
        return
    number, (command, actions, *_) = rows[0]
    elsewhere = {word for _, cells in rows[1:] for cell in cells for word in cell}
    spelt_alike = command and command[0].casefold() in " ".join(actions).casefold()
    if elsewhere.isdisjoint(command + actions) and not spelt_alike:
        raise InputError(
            f"{path}, line {number}: {' '.join(command)!r:.40} and {' '.join(actions)!r:.40} may be a "
            "pair or a header. Start the file with a header that names its columns input and output."
        )


def _words(text: str) -> Words:
    """é is one word, however it is stored."""
    return tuple(unicodedata.normalize("NFC", text).split())
