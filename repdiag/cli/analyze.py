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


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.analyze import analyze

    analysis = analyze(args.path, out=args.out, analysis=args.analysis)
    return analysis.summary | {"report": analysis.report}, str(analysis)
