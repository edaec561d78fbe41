"""`repdiag compare`."""

import argparse
import dataclasses
from typing import Any

from repdiag.cli.columns import aligned, interval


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
    from repdiag.stats.compare import compare

    result = compare(
        args.table,
        outcome=args.outcome,
        by=args.by,
        unit=args.unit,
        reference=args.reference,
        controls=args.controls,
    )
    rows = [
        {
            "level": item.level,
            "pairs": item.n_units,
            "mean": item.mean,
            "reference": item.reference_mean,
            "difference": item.difference,
            "95% interval": interval(item.ci),
            "p": item.p,
            "p (exact)": item.p_exact,
            "p (Holm)": item.p_holm,
        }
        for item in result.levels
    ]
    data = dataclasses.asdict(result)
    only = data["levels"][0] if len(rows) == 1 else {}
    data |= {key: only.get(key) for key in ("difference", "ci", "p", "p_exact")}
    data["levels"] = {item["level"]: item for item in data["levels"]}
    heading = (
        f"{result.outcome}: each level of {result.by} minus {result.reference}, paired by {result.unit}."
    )
    return data, f"{heading}\n{aligned(rows)}"
