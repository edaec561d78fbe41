"""`repdiag adapt`."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("table", metavar="TABLE", help="A CSV, TSV, .xlsx or Parquet file.")
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="The folder for the answers and the report."
    )
    columns: dict[str, Any] = {"metavar": "COLUMN", "nargs": "+", "default": []}
    parser.add_argument(
        "--factors",
        **columns,
        required=True,
        help="The labels. The rows where all are empty are the new ones.",
    )
    parser.add_argument(
        "--answers", **columns, help="The model's answers for the first factors, in the order of --factors."
    )
    parser.add_argument(
        "--check", **columns, help="True values of the rows marked to_check, in that order too: a spot check."
    )
    parser.add_argument(
        "--calibrate",
        action="store_true",
        help="Correct the estimate by the labelled rows' answers, if the model never trained on those rows.",
    )
    parser.add_argument("--all-new", action="store_true", help="No new row is of a trained combination.")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="(default: %(default)s)")

    codes = parser.add_argument_group("the codes")
    source = codes.add_mutually_exclusive_group()
    source.add_argument(
        "--codes", metavar="FILE", help="A .npy, .npz or .safetensors file, in the table's order."
    )
    source.add_argument(
        "--code-columns",
        **columns,
        help="Names, or patterns such as 'unit_*'. (default: a column of vectors, or else a run of numbered "
        "columns, or else every other column of numbers but ids)",
    )
    codes.add_argument("--key", metavar="NAME", help="The array to read, if the file has several.")


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.adapting.command import adapt_table

    return adapt_table(args)
