"""Validated, frozen settings, and the TOML files that they are read from. Imports neither torch nor NumPy."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from repdiag.core.errors import InputError, suggest
from repdiag.core.files import decode, reading


class Settings(BaseModel):
    """Frozen settings that refuse unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"There is no option {key!r}. {suggest(key, cls.model_fields)}")
        return values

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """A field that is declared again for another default keeps its help text."""
        for name, field in cls.model_fields.items():
            inherited = getattr(cls.__mro__[1], "model_fields", {}).get(name)
            if inherited is not None and field.description is None:
                field.description = inherited.description

    @classmethod
    def parse(cls, values: Any, source: str = "") -> Self:
        """Validate `values`. The first problem becomes a one-line InputError that starts with `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError((f"{source}: " if source else "") + _describe(error.errors()[0])) from None


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return (f"{key}: " if key else "") + str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return f"{key} is required."
    rule = problem["msg"].replace("Input should", "it must", 1)
    return f"{key or 'The content'} cannot be {problem['input']!r:.80}: {rule}."


def read_toml(path: str | Path) -> dict[str, Any]:
    """A TOML file's content."""
    try:
        with reading(path):
            return tomllib.loads(decode(Path(path).read_bytes(), path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
