"""Topographic similarity: do inputs with close meanings get close codes?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.stats
from scipy.spatial.distance import pdist

from repdiag.core.arrays import ArrayLike, as_matrix, same_rows, to_numpy
from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.plots import bars
from repdiag.core.result import Result
from repdiag.diagnostics.cka import group_means
from repdiag.diagnostics.probes.inputs import generator, groups_of, repeated_rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METRICS = ("euclidean", "cosine")
MOST_ITEMS = 1000  # half a million pairs
_FEWEST = 4
_NOISY_BELOW = 10


@dataclass(frozen=True, repr=False, eq=False)
class TopographicSimilarity(Result):
    """value: Spearman's ρ between distances in meaning and distances between codes, over pairs of items.

    ceiling: the most that codes without tied distances can reach, given the ties among the meanings.
    items: the number of rows, or of groups, compared.
    """

    value: float
    ceiling: float
    items: int
    metric: str
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([{name: getattr(self, name) for name in ("value", "ceiling", "items", "metric")}])

    def _draw(self, ax: "Axes") -> None:
        bars(ax, ["value", "ceiling"], [self.value, self.ceiling], xlabel="topographic similarity")


def topographic_similarity(
    meanings: ArrayLike,
    codes: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    seed: int = 0,
) -> TopographicSimilarity:
    """The rank correlation between distances in meaning and distances between codes.

    meanings: [n, k] part ids, whose distance is the number of parts that differ; or a list of [n, d_k] part
        codes, whose distance is the sum of each part's `metric` distance, scaled to a mean of 1.
    codes: [n, d], the wholes.
    groups: [n] or [n, k] ids of rows to average first. Part ids are their own groups by default.
    metric: "euclidean" or "cosine", for the distances between codes.
    seed: picks the 1,000 items that are compared when there are more.
    """
    require_choice("metric", metric, METRICS)
    rng, whole = generator(seed), as_matrix(codes, "codes")
    coded = isinstance(meanings, list | tuple) and len(meanings) > 0 and _is_matrix(meanings[0])
    if coded:
        parts = {f"meanings[{k}]": as_matrix(part, f"meanings[{k}]") for k, part in enumerate(meanings)}
    else:
        parts = {"meanings": _part_indices(meanings)}
    rows = same_rows(parts | {"codes": whole})

    notes = []
    if groups is None and coded:
        notes += repeated_rows(np.hstack([*parts.values()]), "meanings", "pairs of copies raise the value")
        index = np.arange(rows)
    else:
        index = groups_of(parts["meanings"] if groups is None else groups, whole, "codes").of_row
    count = int(index.max()) + 1
    if count < _FEWEST:
        raise InputError(
            f"meanings has {count} distinct items in {rows} rows; at least {_FEWEST} are needed."
        )
    if count < _NOISY_BELOW:
        notes.append(f"With only {count} items, topographic similarity is noisy.")
    chosen = rng.permutation(count)[:MOST_ITEMS]

    def distances(array: np.ndarray, name: str) -> np.ndarray:
        return _distances((group_means(array, index) + array[0])[chosen], name, metric)

    if coded:
        apart = sum(distances(part, name) for name, part in parts.items())
    else:
        ids = parts["meanings"][np.unique(index, return_index=True)[1]]
        if (ids[index] != parts["meanings"]).any():
            raise InputError(f"groups ({count} ids) joins rows with different part ids. Leave groups out.")
        apart = pdist(ids[chosen], "hamming")
    ranks = _ranks(np.asarray(apart), "meanings", len(chosen))
    value = np.corrcoef(ranks, _ranks(distances(whole, "codes"), "codes", len(chosen)))[0, 1]
    ceiling = ranks.std() / np.arange(len(ranks)).std()
    return TopographicSimilarity(float(value), float(ceiling), len(chosen), metric, warn(notes))


def _is_matrix(value: ArrayLike) -> bool:
    return getattr(value, "ndim", 0) >= 2 or (isinstance(value, list) and np.ndim(value[:1]) >= 2)


def _part_indices(meanings: ArrayLike) -> np.ndarray:
    ids = to_numpy(meanings, "meanings")
    if ids.ndim != 2 or ids.shape[1] < 2 or (ids.dtype.kind == "f" and (ids % 1 != 0).any()):
        raise InputError(
            f"meanings (shape {ids.shape}, type {ids.dtype}) must be [n, k] ids of two or more parts. "
            "Pass part codes as a list of [n, d] arrays."
        )
    found = groups_of(meanings, ids, "meanings")
    return found.ids[found.of_row]


def _distances(items: np.ndarray, name: str, metric: str) -> np.ndarray:
    """The distance within each pair of items, scaled to a mean of 1."""
    if metric == "cosine" and (zeros := int((~items.any(axis=1)).sum())):
        raise InputError(f"{name} is all zeros for {zeros} of {len(items)} items; use metric='euclidean'.")
    distances = pdist(items, metric)
    if metric == "cosine":
        distances[distances < 1e-14] = 0  # parallel items differ by rounding error alone
    return distances / (distances.mean() or 1.0)


def _ranks(distances: np.ndarray, name: str, items: int) -> np.ndarray:
    ranks = scipy.stats.rankdata(distances.round(9))  # rounding error must not break exact ties
    if np.ptp(ranks) == 0:
        raise InputError(f"All {items} items of {name} are equally far apart, so there is nothing to rank.")
    return ranks
