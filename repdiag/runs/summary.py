"""What was measured on a run, as typed records. summary.json, runs.csv and the report are views of them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from repdiag.core.files import json_ready

DEPTH_KINDS = ("he_depth", "he_transfer_depth")  # of the records about the depths of trees


@dataclass(frozen=True)
class Record:
    """One measurement. Where it could not be taken, `value` is None and `warnings` says why."""

    kind: str = ""  # the diagnostic's name
    column: str | None = None  # its name in tables, if it has one
    composition: str | None = None
    site: str | None = None
    operator: str | None = None
    holdout: str | None = None
    step: int | None = None
    label: str | None = None  # tells apart the records that a diagnostic takes at one site
    value: float | None = None
    ci: tuple[float, float] | None = None
    warnings: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)  # the controls of its kind, as JSON values
    result: Any = None  # what the public function returned; it is not stored

    def to_json(self) -> dict[str, Any]:
        return json_ready({name: getattr(self, name) for name in _STORED} | self.details)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        details = {name: value for name, value in stored.items() if name not in _STORED}
        return cls(**{name: stored[name] for name in _STORED}, details=details)


_STORED = [item.name for item in dataclasses.fields(Record) if item.name not in ("details", "result")]


@dataclass(frozen=True)
class Summary:
    """The content of summary.json. docs/reference/run-format.md describes the fields."""

    metrics_version: int
    definitions: dict[str, dict[str, Any]]
    source: str
    scope: str
    outcomes: dict[str, float]
    diagnostics: dict[str, float | None]
    by_site: dict[str, float | None]
    higher_is_better: dict[str, bool]
    records: list[Record]
    steps: list[int] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return json_ready(vars(self) | {"records": [record.to_json() for record in self.records]})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "records": [Record.from_json(record) for record in stored["records"]]})

    def all(self, **wanted: Any) -> list[Record]:
        """The records that have these fields."""
        return [record for record in self.records if wanted.items() <= vars(record).items()]

    def first(self, **wanted: Any) -> Record:
        """The first record that has these fields, or an empty one. The headline site's come first."""
        return next(iter(self.all(**wanted)), Record())

    def headline_warnings(self) -> list[str]:
        """The reasons to doubt the headline HE."""
        he = self.first(kind="he")
        warnings = list(he.warnings)
        warnings += [f"Transfer HE: {sentence}" for sentence in self.first(kind="he_transfer").warnings]
        binding = self.first(kind="binding", composition=he.composition, site=he.site, step=he.step)
        if binding.details.get("bag_of_parts"):
            warnings += binding.warnings
        return warnings
