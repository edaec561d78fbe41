"""`repdiag export`."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("task", help="A task whose data is text, such as scan.")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder to write into.")
    parser.add_argument(
        "--split", metavar="S", help="Write this split's train.txt and test.txt. (default: all, as tasks.txt)"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="Fixes a random split. (default: 0)")


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from repdiag.workflows.export import export

    written = export(args.task, args.out, split=args.split, seed=args.seed)
    result = {"files": [{"path": path, "lines": lines} for path, lines in written.items()]}
    return result, "\n".join(f"Wrote {lines:,} lines to {path}." for path, lines in written.items())
