"""Tables for the terminal."""

from collections.abc import Mapping, Sequence


def aligned(rows: Sequence[Mapping[str, object]]) -> str:
    """Rows with the same keys as aligned columns under a header."""
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def interval(ci: tuple[float, float] | None) -> str:
    return _cell(None) if ci is None else f"{_cell(ci[0])} to {_cell(ci[1])}"


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
