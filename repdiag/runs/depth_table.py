"""The records about the depths of trees, as the table that `diagnose` and a run's report share."""

from collections.abc import Iterable
from typing import Any

from repdiag.runs.summary import Record

DEPTH_KINDS = ("he_depth", "he_transfer_depth")
DEPTH_COLUMNS = ("site", "depth", "nodes", "he", "he_transfer", "transfer_ci_low", "transfer_ci_high")


def depth_table(records: Iterable[Record]) -> list[dict[str, Any]]:
    """A row for each site and depth, with None for what was not measured."""
    sites: dict[str | None, dict[int, dict[str, Any]]] = {}
    for record in records:
        if record.kind not in DEPTH_KINDS:
            continue
        blank = dict.fromkeys(DEPTH_COLUMNS) | {"site": record.site} | record.details
        row = sites.setdefault(record.site, {}).setdefault(record.details["depth"], blank)
        if record.kind == "he_depth":
            row["he"] = record.value
        else:
            row["he_transfer"] = record.value
            row["transfer_ci_low"], row["transfer_ci_high"] = record.ci or (None, None)
    return [rows[depth] for rows in sites.values() for depth in sorted(rows)]
