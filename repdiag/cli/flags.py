"""The fields of settings as flags. Values stay text: the settings convert and check them."""

import argparse
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo


def add_flag(parser: argparse._ActionsContainer, name: str, field: FieldInfo) -> None:
    """Add the flag for a field. Its title, if it has one, stands for the value in the help."""
    kinds = [field.annotation]
    if get_origin(field.annotation) is not tuple:
        kinds += get_args(field.annotation)  # the members of a union, such as int | None
    choices: list[str] = []
    for kind in kinds:
        if get_origin(kind) is Literal:
            choices += map(str, get_args(kind))

    form: dict[str, Any] = {"metavar": field.title or "|".join(choices) or ("N" if int in kinds else "VALUE")}
    if bool in kinds:
        form = {"action": argparse.BooleanOptionalAction}
    elif any(get_origin(kind) is tuple for kind in kinds):
        form = {"nargs": "+", "metavar": field.title or "VALUE"}
    flag = "--" + name.replace("_", "-")
    parser.add_argument(
        flag, default=argparse.SUPPRESS, required=field.is_required(), help=_help(field), **form
    )


def _help(field: FieldInfo) -> str:
    """A field's description on one line, with its default."""
    text = " ".join((field.description or "").split())
    default = None if field.is_required() else field.default
    if isinstance(default, tuple):
        default = " ".join(map(str, default))
    if default not in (None, ""):
        text += f" (default: {default})"
    return text.replace("%", "%%")  # argparse takes % for a format
