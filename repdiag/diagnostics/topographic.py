"""Topographic similarity: do inputs with close meanings get close codes?"""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from rapidfuzz.distance import Hamming, Levenshtein
from rapidfuzz.process import cdist
from scipy.spatial.distance import pdist, squareform

from repdiag.core.arrays import ArrayLike, as_matrix, require_same_order, same_rows
from repdiag.core.columns import as_ids, as_table
from repdiag.core.errors import InputError, require_choice, require_seed, warn
from repdiag.core.plots import bars
from repdiag.core.result import Result
from repdiag.diagnostics.groups import Groups, read_groups

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_SYMBOLIC: dict[str, Any] = {"hamming": Hamming.distance, "edit": Levenshtein.distance}
METRICS = ("euclidean", "cosine", *_SYMBOLIC)
MOST_ITEMS = 1000  # half a million pairs
_FEWEST = 4
_NOISY_BELOW = 10
_NARROW = 128  # columns
_CLOSE = 1e-4


@dataclass(frozen=True, repr=False, eq=False)
class TopographicSimilarity(Result):
    """Whether inputs with close meanings have close codes.

    Attributes:
        value: Spearman's ρ between distances in meaning and distances between codes, over pairs of items.
        ceiling: The most that codes without tied distances can reach, given the ties among the meanings.
            Symbols can tie, so theirs is 1.
        items: The number of rows, or of groups, that were compared.
        metric: The distance between codes.
        warnings: Reasons to doubt the value.

    Example:
        >>> import numpy as np, repdiag
        >>> ids = np.array([(a, b) for a in range(6) for b in range(6)])
        >>> codes = np.hstack([np.eye(6)[slot] for slot in ids.T])  # a one-hot for each part
        >>> repdiag.topographic_similarity(ids, codes).items
        36
    """

    value: float
    ceiling: float
    items: int
    metric: str
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row, with the value, its ceiling, the number of items and the metric."""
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

    Args:
        meanings: [n, k] part ids, whose distance is the number of parts that differ. Or a list of [n, d_k]
            part codes, whose distance is the sum of the parts' own, each scaled to a mean of 1.
        codes: [n, d] wholes. For "hamming" and "edit", n messages of any lengths: rows of symbols, or texts.
        groups: [n] or [n, k] ids of rows that count once, by their mean or their commonest message. Part ids
            are their own groups by default.
        metric: Between codes: "euclidean" or "cosine" for vectors, "hamming" or "edit" for symbols.
        seed: Picks the 1,000 items that are compared when there are more.

    Returns:
        A `TopographicSimilarity`.

    Example:
        >>> import numpy as np, repdiag
        >>> ids = np.array([(a, b) for a in range(6) for b in range(6)])
        >>> codes = np.hstack([np.eye(6)[slot] for slot in ids.T])  # a one-hot for each part
        >>> round(repdiag.topographic_similarity(ids, codes).value, 3)
        1.0
    """
    require_choice("metric", metric, METRICS)
    require_seed(seed)
    require_same_order(meanings=meanings, codes=codes, groups=groups)
    notes = []
    whole = _messages(codes) if metric in _SYMBOLIC else as_matrix(codes, "codes")
    if whole.dtype.kind in "iu" and len(np.unique(whole)) > 2:
        notes.append(
            "codes holds integers, which were taken as magnitudes. If they are symbols, call "
            "topographic_similarity with metric='hamming' or 'edit'. If not, pass them as floats."
        )
    has_part_codes = isinstance(meanings, list | tuple) and len(meanings) > 0 and _is_matrix(meanings[0])
    if has_part_codes:
        parts = {f"meanings[{k}]": as_matrix(part, f"meanings[{k}]") for k, part in enumerate(meanings)}
    else:
        parts = {"meanings": _part_indices(meanings)}
    rows = same_rows(parts | {"codes": whole})

    if groups is None:
        groups = "rows" if has_part_codes else parts["meanings"]
    grouping = read_groups(groups, rows, None, "codes").joining_copies([*parts.values()])
    item_of_row, count = grouping.of_row, len(grouping)
    if count < _FEWEST:
        raise InputError(
            f"meanings has {count} distinct items in {rows} rows; at least {_FEWEST} are needed."
        )
    if count < _NOISY_BELOW:
        notes.append(f"With only {count} items, topographic similarity is noisy.")
    chosen = np.random.default_rng(seed).permutation(count)[:MOST_ITEMS]

    def distances(array: np.ndarray, name: str) -> np.ndarray:
        return _distances((grouping.means(array) + array[0])[chosen], name, metric)

    if has_part_codes:
        meaning_distances = sum(distances(part, name) for name, part in parts.items())
    else:
        _, first_rows = np.unique(item_of_row, return_index=True)
        ids = parts["meanings"][first_rows]
        if (ids[item_of_row] != parts["meanings"]).any():
            raise InputError(f"groups ({count} ids) joins rows with different part ids. Leave groups out.")
        meaning_distances = pdist(ids[chosen], "hamming")
    ranks = _ranks(np.asarray(meaning_distances), "meanings", len(chosen))
    if metric in _SYMBOLIC:
        messages, varied = _commonest(whole, grouping)
        items, ceiling = messages[chosen].tolist(), 1.0
        code_distances = squareform(cdist(items, items, scorer=_SYMBOLIC[metric]))
        if varied:
            notes.append(f"{varied} of {count} items have several messages. Each counts by its commonest.")
    else:
        code_distances = distances(whole, "codes")
        ceiling = ranks.std() / np.arange(len(ranks)).std()
    value = np.corrcoef(ranks, _ranks(code_distances, "codes", len(chosen)))[0, 1]
    return TopographicSimilarity(float(value), float(ceiling), len(chosen), metric, warn(notes))


def _is_matrix(value: ArrayLike) -> bool:
    return getattr(value, "ndim", 0) >= 2 or (isinstance(value, list) and np.ndim(value[:1]) >= 2)


def _part_indices(meanings: ArrayLike) -> np.ndarray:
    ids = as_ids(as_table(meanings, "meanings"), "meanings")
    if ids.ndim != 2 or ids.shape[1] < 2 or (ids.dtype.kind == "f" and (ids % 1 != 0).any()):
        raise InputError(
            f"meanings (shape {ids.shape}, type {ids.dtype}) must be [n, k] ids of two or more parts. "
            "Pass part codes as a list of [n, d] arrays."
        )
    grouping = read_groups(meanings, len(ids), None, "meanings")
    return grouping.ids[grouping.of_row]


def _messages(codes: ArrayLike) -> np.ndarray:
    """[n] tuples, with the symbols numbered. A text's symbols are its characters."""
    numbers: dict[object, int] = {}
    messages = []
    for row in codes if isinstance(codes, list | tuple) else np.atleast_1d(as_table(codes, "codes")):
        symbols = as_ids(list(row) if isinstance(row, str) else row, "Each message in codes")
        if symbols.ndim > 1 or (symbols.dtype.kind == "f" and (symbols % 1 != 0).any()):
            raise InputError(
                f"Each message in codes must be a row of symbols, but one is {symbols.dtype} of shape "
                f"{symbols.shape}. Take the argmax of one-hot or soft messages."
            )
        messages.append(tuple(numbers.setdefault(symbol, len(numbers)) for symbol in symbols.tolist()))
    return np.fromiter(messages, object, len(messages))


def _commonest(messages: np.ndarray, groups: Groups) -> tuple[np.ndarray, int]:
    """Each group's commonest message (of equals, the first), and how many groups have several."""
    counts: list[Counter[object]] = [Counter() for _ in range(len(groups))]
    for group, message in zip(groups.of_row, messages, strict=True):
        counts[group][message] += 1
    commonest = np.fromiter((count.most_common(1)[0][0] for count in counts), object, len(counts))
    return commonest, sum(len(count) > 1 for count in counts)


def _distances(items: np.ndarray, name: str, metric: str) -> np.ndarray:
    """The distance within each pair of items, scaled to a mean of 1."""
    if metric == "cosine":
        zeros = int((~items.any(axis=1)).sum())
        if zeros:
            raise InputError(
                f"{name} is all zeros for {zeros} of {len(items)} items; use metric='euclidean'."
            )
        distances = pdist(items, "cosine")
        distances[distances < 1e-14] = 0  # parallel items differ by rounding error alone
    else:
        distances = _euclidean(items)
    return distances / (distances.mean() or 1.0)


def _euclidean(items: np.ndarray) -> np.ndarray:
    """What `pdist` gives, for wide codes from one product of matrices."""
    if items.shape[1] <= _NARROW:
        return pdist(items)
    centred = items - items.mean(axis=0)
    products = centred @ centred.T
    lengths = products.diagonal()[:, None] + products.diagonal()
    squares = squareform(lengths - 2 * products, checks=False)
    # Between items that are very close, the subtraction leaves too few digits to keep ties.
    if (squares < _CLOSE * squareform(lengths, checks=False)).any():
        return pdist(items)
    return np.sqrt(squares)


def _ranks(distances: np.ndarray, name: str, items: int) -> np.ndarray:
    """Each distance's rank, the mean one where they tie. Rounding error must not break a tie."""
    _, value, counts = np.unique(distances.round(9), return_inverse=True, return_counts=True)
    if len(counts) == 1:
        raise InputError(f"All {items} items of {name} are equally far apart, so there is nothing to rank.")
    return (np.cumsum(counts) - (counts - 1) / 2)[value]
