"""`repdiag compare`."""

import argparse
import dataclasses
from typing import Any

from repdiag.report.terminal import terminal_text


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("table", help="A CSV, TSV or .xlsx file with one row for each run.")
    parser.add_argument("--outcome", metavar="COL", required=True, help="The column to compare.")
    parser.add_argument("--by", metavar="COL", required=True, help="The column whose levels are compared.")
    parser.add_argument("--unit", metavar="COL", required=True, help="What pairs the runs, usually seed.")
    parser.add_argument(
        "--reference", metavar="LEVEL", help="The level that is subtracted. (default: first in sort order)"
    )
    parser.add_argument(
        "--controls", metavar="COL", nargs="*", help="The other settings, to hold fixed. (default: found)"
    )


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.report.effects import comparison_answer
    from repdiag.stats.compare import compare

    result = compare(**vars(args))
    data = dataclasses.asdict(result)
    only = data["levels"][0] if len(result.levels) == 1 else {}
    data |= {key: only.get(key) for key in ("difference", "ci", "p", "p_exact")}
    data["levels"] = {item["level"]: item for item in data["levels"]}
    answer = comparison_answer([({}, item) for item in result.levels], result.outcome, result.by, result.unit)
    table = result.to_frame().drop(columns=["reference", "reason"])
    caption = f"Each level of {result.by} minus {result.reference}, paired by {result.unit}."
    return data, terminal_text([answer], table, caption)
