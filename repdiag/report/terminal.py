"""What a terminal shows: a report in no more than one screen, or some answers with their table."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_MOST_LINES = 23  # a command may add two, with further files
_WIDTH = 80


@dataclass(frozen=True)
class Brief:
    """A report in brief. Paragraphs come first, and those for which there is no room are counted."""

    paragraphs: Sequence[str]
    figures: Sequence[str]  # lines
    next_step: str = ""
    command: str = ""  # for that step. It is never wrapped, so that it can be copied.

    def text(self, last_line: str) -> str:
        command = [f"  {self.command}"] if self.command else []
        ending = ["", *_wrapped(self.next_step, 4), *command, last_line]
        if self.figures:
            ending = ["", *self.figures, *ending]
        room = _MOST_LINES - len(ending) - 1
        lines: list[str] = []
        for number, paragraph in enumerate(self.paragraphs):
            wrapped = _wrapped(paragraph, room)
            if len(lines) + len(wrapped) > room:
                lines.append(f"The report has {len(self.paragraphs) - number} more findings or warnings.")
                break
            lines += wrapped
        return "\n".join([*lines, *ending]).strip("\n")


def _wrapped(paragraph: str, most: int) -> list[str]:
    return textwrap.wrap(paragraph, _WIDTH, max_lines=most, break_on_hyphens=False, break_long_words=False)


def terminal_text(answers: Sequence[str], table: "pd.DataFrame", caption: str) -> str:
    """The paragraphs, and under them the table, which is cut into parts that fit the screen."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_on_hyphens=False)
    named = table.set_index(table.columns[0]).rename_axis(None)
    figures = named.to_string(float_format="{:.3g}".format, na_rep="-", line_width=_WIDTH)
    return "\n\n".join([*map(wrapper.fill, answers), figures, wrapper.fill(caption)])
