"""Values in a user's table that differ only in how they are spelt."""

import pandas as pd

from repdiag.stats.table.columns import folded, listing


def spelling_warnings(parts: pd.DataFrame) -> list[str]:
    """A warning for each part with values such as "car", "CAR" and "car.", which may be slips of typing."""
    warnings = []
    for name, column in parts.items():
        values = column.dropna().drop_duplicates().astype(str)
        spellings = values.groupby(values.map(folded).str.removesuffix(".")).agg(list)
        twins = [alike for alike in spellings if len(alike) > 1]
        if twins:
            warnings.append(
                f"The values {listing(map(repr, twins[0]))} of {name} are kept apart. "
                "If they are one, spell them alike."
            )
    return warnings
