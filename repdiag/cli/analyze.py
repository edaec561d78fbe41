"""`repdiag analyze`."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "path", help="A run folder, a folder of runs, or a .npz or .safetensors file of codes."
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="Where to write. (default: into the folder; for a file, <name>-analysis beside it)",
    )
    parser.add_argument(
        "--analysis",
        metavar="FILE",
        help="For a folder of runs: a TOML file with the [analysis] table that says what to test. "
        "(default: the study's own, or else exploratory tests of whatever varies)",
    )
    parser.add_argument(
        "--all-steps",
        action="store_true",
        help="Measure HE at every recorded step. (default: at up to 25, evenly spaced)",
    )
    parser.add_argument(
        "--export",
        metavar="DIR",
        help="Also write each figure there as a vector PDF, and each table as CSV and as LaTeX.",
    )


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.analyze import analyze

    analysis = analyze(**vars(args))
    text = str(analysis) + (f"\nFigures and tables: {args.export}" if args.export else "")
    return {"sentences": analysis.sentences} | analysis.summary | {"report": analysis.report}, text
