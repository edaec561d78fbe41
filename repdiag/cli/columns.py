"""Tables for the terminal."""

from collections.abc import Mapping, Sequence


def aligned(rows: Sequence[Mapping[str, object]]) -> str:
    """Rows with the same keys as aligned columns under a header."""
    table = [list(rows[0])]
    for row in rows:
        table.append([_cell(value) for value in row.values()])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        padded = map(str.ljust, cells, widths)
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def interval(ci: tuple[float, float] | None) -> str:
    """An interval as one cell: "0.1 to 0.3"."""
    if ci is None:
        return _cell(None)
    return f"{_cell(ci[0])} to {_cell(ci[1])}"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3g}"
    return str(value)
