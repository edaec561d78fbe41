"""`repdiag diagnose`. Its arguments are the fields of a Request."""

import argparse
from typing import Any

from repdiag.cli.flags import add_flag
from repdiag.workflows.pretrained.request import Request

# The sections of the help, by their first fields
_SECTIONS = {"text": "the table's columns", "sites": "how the model is read", "stop": "with --answer"}


def add_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    section: argparse._ActionsContainer = parser
    for name, field in Request.model_fields.items():
        if name in _SECTIONS:
            section = parser.add_argument_group(_SECTIONS[name])
        if name in ("model", "table"):
            parser.add_argument(name, metavar=name.upper(), help=field.description)
        else:
            add_flag(section, name, field)


def run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    request = Request.parse(vars(args))

    from repdiag.workflows.pretrained.command import diagnose_table

    analysis, pages = diagnose_table(request)
    result = analysis.summary | {"sentences": analysis.sentences}
    result |= {"path": request.folder, "report": analysis.report} | pages
    lines = [f"{name.capitalize()}: {path}" for name, path in pages.items()]
    return result, "\n".join([str(analysis), *lines])
