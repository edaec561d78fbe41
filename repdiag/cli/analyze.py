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
        help="Where to write. (default: into the folder; for a file, a folder of the same name beside it)",
    )


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.analyze import analyze

    analysis = analyze(args.path, out=args.out)
    return analysis.summary | {"report": analysis.report}, str(analysis)
