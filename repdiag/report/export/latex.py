"""Tables as LaTeX with booktabs. Whatever a user named is printed as it was typed, and never run."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from pylatexenc.latexencode import UnicodeToLatexEncoder

from repdiag.report.cells import MISSING, Estimate, show
from repdiag.report.labels import spelled_out

_LONGEST_UNWRAPPED = 40  # characters. A column with longer text is set as paragraphs.
_LONGEST_WORD = 24  # one that is longer would run out of its paragraph, over the next column
_NUMBER = re.compile(r"(-?\d[\d.]*)(?:e([-+]\d+))?")
_NUMERIC_TEXT = re.compile(r"[-+]?\d[\d.,]*%?")

# What pdfLaTeX prints with no package: ASCII, the Latin letters of its default fonts, Greek, and some signs
_BUILT_IN = re.compile(r"(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])[ -~¡-žΑ-ΡΣ-Ωα-ω–—‘’“”†…→−≤≥]")
# Characters that would be read as arguments at the start of a row, join in a ligature, or print as others
_GUARDED = {char: f"{{{char}}}" for char in "[]*'-"} | {
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
}
_ENCODER = UnicodeToLatexEncoder(replacement_latex_protection="braces-all", unknown_char_warning=False)
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
% Shrinks a figure or a table that is wider or taller than the page
\newsavebox{\content}
\newcommand{\fitted}[1]{%
  \sbox{\content}{#1}%
  \ifdim\wd\content>\linewidth \sbox{\content}{\resizebox{\linewidth}{!}{\usebox{\content}}}\fi
  \ifdim\dimexpr\ht\content+\dp\content\relax>0.85\textheight
    \sbox{\content}{\resizebox*{!}{0.85\textheight}{\usebox{\content}}}\fi
  \usebox{\content}}
\begin{document}"""


def tabular(rows: Sequence[Mapping[str, Any]]) -> str:
    r"""A `tabular` alone, to be \input into a paper's own `table`."""
    columns = list(rows[0])
    alignment = "".join(_alignment([row.get(column) for row in rows]) for column in columns)
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row([escape(str(column)) for column in columns]),
        r"\midrule",
        *(_row([_cell(row.get(column)) for column in columns]) for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def preview(title: str, index: Sequence[Mapping[str, str]]) -> str:
    """A document with each figure and table of an export's index, above its file's name and its caption."""
    lines = [_PREAMBLE, rf"\section*{{{escape(title)}}}"]
    shown = [entry for entry in index if not entry["file"].endswith(".csv")]
    for section, entries in itertools.groupby(shown, key=lambda entry: entry["section"]):
        lines.append(rf"\subsection*{{{escape(section)}}}")
        for entry in entries:
            file = entry["file"]
            command = "includegraphics" if file.endswith(".pdf") else "input"
            lines.append(rf"\fitted{{\{command}{{{file}}}}}\par\nopagebreak")
            lines += [rf"\texttt{{{file}}}\quad {escape(entry['caption'])}", ""]
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def escape(text: str) -> str:
    """LaTeX that prints `text`, on one line."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(map(_character, line))


def _character(char: str) -> str:
    if _BUILT_IN.fullmatch(char):
        return _GUARDED.get(char) or _ENCODER.unicode_to_latex(char)
    if not char.isprintable():
        return escape(spelled_out(char))
    # XeLaTeX and LuaLaTeX, which have \Umathcode, read any character. pdfLaTeX would stop at this one.
    return rf"\ifdefined\Umathcode {char}\else{{}}{escape(spelled_out(char))}\fi{{}}"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(value: Any) -> str:
    text = show(value)
    if isinstance(value, str) or not _is_numeric(value) or text == MISSING:
        return escape(text)
    return _NUMBER.sub(_number, text).replace(MISSING, "--").replace("%", r"\%")


def _number(match: re.Match[str]) -> str:
    """A number with a true minus sign, and with a power of ten in place of an e."""
    digits, exponent = match.groups()
    if exponent:
        return rf"${digits} \times 10^{{{int(exponent)}}}$"
    return f"${digits}$" if digits.startswith("-") else digits


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Estimate | int | float):
        return True
    text = show(value)
    return text == MISSING or bool(_NUMBER.fullmatch(text) or _NUMERIC_TEXT.fullmatch(text))


def _alignment(cells: Sequence[Any]) -> str:
    if all(map(_is_numeric, cells)):
        return "r"
    texts = [show(cell) for cell in cells]
    is_long = any(len(text) > _LONGEST_UNWRAPPED for text in texts)
    can_wrap = all(len(word) <= _LONGEST_WORD for text in texts for word in text.split())
    return "p{16em}" if is_long and can_wrap else "l"
