"""Answers and their table, for the terminal."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 80


def terminal_text(answers: Sequence[str], table: "pd.DataFrame", caption: str) -> str:
    """The paragraphs, and under them the table, which is cut into parts that fit the screen."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_on_hyphens=False)
    named = table.set_index(table.columns[0]).rename_axis(None)
    figures = named.to_string(float_format="{:.3g}".format, na_rep="-", line_width=_WIDTH)
    return "\n\n".join([*map(wrapper.fill, answers), figures, wrapper.fill(caption)])
