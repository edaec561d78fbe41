"""`repdiag diagnose`."""

import argparse
from typing import Any

from repdiag.workflows.pretrained.request import Request


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="A transformers or timm model: a hub name or a folder."
    )
    parser.add_argument("table", metavar="TABLE", help="A CSV, TSV or .xlsx file with a row for each input.")
    parser.add_argument(
        "--out", metavar="DIR", help="The run folder. (default: under runs/, named from MODEL and TABLE)"
    )

    group = parser.add_argument_group("the table's columns")
    inputs = group.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--text", metavar="COLUMN", help="Each row's text.")
    inputs.add_argument("--image", metavar="COLUMN", help="Each row's image file, from the table's folder.")
    group.add_argument(
        "--parts",
        metavar="COLUMN",
        nargs="+",
        required=True,
        help="What each input is composed of: two or more.",
    )
    group.add_argument(
        "--heldout",
        metavar="COLUMN",
        help="Yes for the rows of combinations to test transfer HE and adapt on.",
    )
    group.add_argument(
        "--answer", metavar="COLUMN", help="The true answer to each text. The model then generates its own."
    )

    group = parser.add_argument_group("how the model is read")
    group.add_argument(
        "--sites", metavar="SITE", nargs="+", help="Layers, by name or pattern. (default: each block)"
    )
    group.add_argument("--headline", metavar="SITE", help="The site of the verdict. (default: the last)")
    group.add_argument(
        "--pool",
        choices=("mean", "max", "first", "last"),
        help="How positions become one code. (default: last for a causal model, and otherwise mean)",
    )
    group.add_argument(
        "--parts-as",
        choices=("texts", "ids"),
        help="Run each part alone, or let one-hots stand in. (default: texts, where that suits)",
    )
    wrapping = group.add_mutually_exclusive_group()
    wrapping.add_argument(
        "--prefix", metavar="TEXT", default="", help="Goes before each text, and is not pooled."
    )
    wrapping.add_argument("--chat", action="store_true", help="Put each text in the model's chat template.")
    group.add_argument(
        "--no-untrained",
        dest="untrained",
        action="store_false",
        help="Skip the untrained control, which takes as much memory again as the model.",
    )
    group.add_argument(
        "--batch-size", metavar="N", type=int, default=Request.batch_size, help="(default: %(default)s)"
    )
    group.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda", "mps"),
        default=Request.device,
        help="Where the model runs. (default: CUDA if there is one, or else the CPU)",
    )

    group = parser.add_argument_group("with --answer")
    group.add_argument(
        "--stop",
        metavar="TEXT",
        type=lambda text: text.replace("\\n", "\n"),
        help="A text that ends an answer, or '' for none. (default: \\n, a line break)",
    )
    group.add_argument(
        "--max-new-tokens",
        metavar="N",
        type=int,
        help="The most tokens in an answer, after any reasoning. (default: the longest true one's, and 8)",
    )
    group.add_argument(
        "--strict", action="store_true", help="Let case, spacing, a final full stop and 4.0 for 4 count."
    )


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    request = Request(**{name: value for name, value in vars(args).items() if name != "json"})

    from repdiag.workflows.pretrained.command import diagnose_table

    analysis, pages = diagnose_table(request)
    result = analysis.summary | {"sentences": analysis.sentences}
    result |= {"path": request.folder, "report": analysis.report} | pages
    lines = [f"{name.capitalize()}: {path}" for name, path in pages.items()]
    return result, "\n".join([str(analysis), *lines])
