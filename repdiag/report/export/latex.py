"""Tables as LaTeX with booktabs. Whatever a user named is printed as it was typed, and never run."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from repdiag.report.cells import MISSING, Estimate, Interval, RSquared, show
from repdiag.report.labels import spelled_out

_LONGEST_UNWRAPPED = 40  # characters. A column with longer text is set as paragraphs.
_LONGEST_WORD = 24  # one that is longer would run out of its paragraph, over the next column
_NUMBER = re.compile(r"(-?\d[\d.]*)(?:e([-+]\d+))?")
_NUMERIC_TEXT = re.compile(r"[-+]?\d[\d.,]*%?")

_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "  # noqa: SIM905
        "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
_COMMANDS = {
    # TeX's own syntax
    **{char: f"\\{char}" for char in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # At the start of a row, these would be read as arguments of the \\ before it.
    **{char: f"{{{char}}}" for char in "[]*"},
    # These print as something else in the default font, or join their neighbours in a ligature.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "'": "'{}",
    "-": "-{}",
    # What reports and labels often hold beyond ASCII
    **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
    **{"²": "$^2$", "×": r"$\times$", "−": "$-$", "±": r"$\pm$", "≤": r"$\leq$", "≥": r"$\geq$"},
    **{"†": r"$\dagger$", "→": r"$\to$", "°": r"$^\circ$", "…": r"\ldots{}", "–": "--{}", "—": "---{}"},
    **{"“": "``{}", "”": "''{}", "‘": "`{}", "’": "'{}"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}"},
}
# Unicode's combining accents, and the commands that put each on a letter
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)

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


class Shown(NamedTuple):
    """A figure's or a table's file, as the preview shows it."""

    section: str
    file: str
    caption: str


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


def preview(title: str, shown: Sequence[Shown]) -> str:
    """A document with every exported figure and table, each above its file's name and its caption."""
    lines = [_PREAMBLE, rf"\section*{{{escape(title)}}}"]
    last_section = None
    for section, file, caption in shown:
        if section != last_section:
            lines.append(rf"\subsection*{{{escape(section)}}}")
        last_section = section
        command = "includegraphics" if file.endswith(".pdf") else "input"
        lines += [
            rf"\fitted{{\{command}{{{file}}}}}\par\nopagebreak",
            rf"\texttt{{{file}}}\quad {escape(caption)}",
            "",
        ]
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def escape(text: str) -> str:
    """LaTeX that prints `text`, on one line."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(map(_character, line))


def _character(char: str) -> str:
    if char in _COMMANDS:
        return _COMMANDS[char]
    if char.isascii():
        return char if char.isprintable() else " "
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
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
    return _NUMBER.sub(_number, text).replace(MISSING, "--")


def _number(match: re.Match[str]) -> str:
    """A number with a true minus sign, and with a power of ten in place of an e."""
    digits, exponent = match.groups()
    if exponent:
        return rf"${digits} \times 10^{{{int(exponent)}}}$"
    return f"${digits}$" if digits.startswith("-") else digits


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Estimate | Interval | RSquared | int | float):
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
