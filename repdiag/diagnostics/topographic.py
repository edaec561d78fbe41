"""Topographic similarity: do inputs with similar parts get close codes?"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Hamming, Levenshtein
from rapidfuzz.process import cdist
from scipy.spatial.distance import pdist, squareform

from repdiag.core.arrays import ArrayLike, as_matrix, as_parts, require_same_order, same_rows
from repdiag.core.columns import as_ids, as_table, number_or_text
from repdiag.core.errors import InputError, require_choice, require_seed, warn
from repdiag.core.plots import Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.groups import Groups, read_groups

_SYMBOLIC: dict[str, Any] = {"hamming": Hamming.distance, "edit": Levenshtein.distance}
METRICS = ("euclidean", "cosine", *_SYMBOLIC)
MOST_ITEMS = 1000  # half a million pairs
_FEWEST = 4
_NOISY_BELOW = 10
_NARROW = 128  # columns
_CLOSE = 1e-4


@dataclass(frozen=True, repr=False, eq=False)
class TopographicSimilarity(Result):
    """Whether inputs with similar parts have close codes.

    Attributes:
        value: Spearman's ρ between the distances of the parts and those of the codes, over pairs of items.
        ceiling: The most that codes without tied distances can reach, given the ties among the parts.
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

    def to_frame(self) -> pd.DataFrame:
        """One row, with the value, its ceiling, the number of items and the metric."""
        return pd.DataFrame([{name: getattr(self, name) for name in ("value", "ceiling", "items", "metric")}])

    def _draw(self, ax: Axes) -> None:
        bars(ax, ["value", "ceiling"], [self.value, self.ceiling], xlabel="topographic similarity")


def topographic_similarity(
    parts: ArrayLike,
    codes: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    seed: int = 0,
) -> TopographicSimilarity:
    """The rank correlation between the distances of inputs' parts and those of their codes.

    Args:
        parts: [n, k] part ids, whose distance is the number of parts that differ. Or a list of [n, d_k]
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
    require_same_order(parts=parts, codes=codes, groups=groups)
    notes = []
    whole = _messages(codes) if metric in _SYMBOLIC else as_matrix(codes, "codes")
    if whole.dtype.kind in "iu" and len(np.unique(whole)) > 2:
        notes.append(
            "codes holds integers, which were taken as magnitudes. If they are symbols, call "
            "topographic_similarity with metric='hamming' or 'edit'. If not, pass them as floats."
        )
    has_part_codes = isinstance(parts, list | tuple) and len(parts) > 0 and _is_matrix(parts[0])
    matrices = as_parts(parts, "parts") if has_part_codes else [_part_indices(parts)]
    rows = same_rows({"parts": matrices[0], "codes": whole})

    if groups is None:
        groups = "rows" if has_part_codes else matrices[0]
    grouping = read_groups(groups, rows, None, "codes").joining_copies(matrices)
    count = len(grouping)
    if count < _FEWEST:
        raise InputError(f"parts has {count} distinct items in {rows} rows; at least {_FEWEST} are needed.")
    if count < _NOISY_BELOW:
        notes.append(f"With only {count} items, topographic similarity is noisy.")
    chosen = np.random.default_rng(seed).permutation(count)[:MOST_ITEMS]

    def distances(array: np.ndarray, name: str) -> np.ndarray:
        return _distances(grouping.means(array)[chosen] + array[0], name, metric)

    if has_part_codes:
        part_distances = sum(distances(part, f"parts[{k}]") for k, part in enumerate(matrices))
    else:
        ids = matrices[0][np.unique(grouping.of_row, return_index=True)[1]]
        if (ids[grouping.of_row] != matrices[0]).any():
            raise InputError(f"groups ({count} ids) joins rows with different part ids. Leave groups out.")
        part_distances = np.rint(pdist(ids[chosen], "hamming") * ids.shape[1]).astype(int)
    ranks = _ranks(np.asarray(part_distances), "parts", len(chosen))
    if metric in _SYMBOLIC:
        messages, varied = _commonest(whole, grouping)
        items, ceiling = messages[chosen].tolist(), 1.0
        code_distances = squareform(cdist(items, items, scorer=_SYMBOLIC[metric])).astype(int)
        if varied:
            notes.append(f"{varied} of {count} items have several messages. Each counts by its commonest.")
    else:
        code_distances = distances(whole, "codes")
        ceiling = ranks.std() / np.sqrt((len(ranks) ** 2 - 1) / 12)  # the spread of ranks without ties
    value = np.corrcoef(ranks, _ranks(code_distances, "codes", len(chosen)))[0, 1]
    return TopographicSimilarity(float(value), float(ceiling), len(chosen), metric, warn(notes))


def _is_matrix(value: ArrayLike) -> bool:
    return getattr(value, "ndim", 0) >= 2 or (isinstance(value, list) and np.ndim(value[:1]) >= 2)


def _part_indices(parts: ArrayLike) -> np.ndarray:
    ids = as_ids(as_table(parts, "parts"), "parts")
    if ids.ndim != 2 or ids.shape[1] < 2 or (ids.dtype.kind == "f" and (ids % 1 != 0).any()):
        raise InputError(
            f"parts (shape {ids.shape}, type {ids.dtype}) must be [n, k] ids of two or more parts. "
            "Pass part codes as a list of [n, d] arrays."
        )
    grouping = read_groups(parts, len(ids), None, "parts")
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
        plain = symbols.tolist()
        if symbols.dtype.kind == "U":  # a number is the same symbol in a message that also has text
            plain = map(number_or_text, row)
        messages.append(tuple(numbers.setdefault(symbol, len(numbers)) for symbol in plain))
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
    lengths = squareform(np.add.outer(products.diagonal(), products.diagonal()), checks=False)
    squares = lengths - 2 * squareform(products, checks=False)
    # Between items that are very close, the subtraction leaves too few digits to keep ties.
    return pdist(items) if (squares < _CLOSE * lengths).any() else np.sqrt(squares)


def _ranks(distances: np.ndarray, name: str, items: int) -> np.ndarray:
    """Each distance's rank, the mean one where they tie. Rounding error must not break a tie."""
    value = (
        distances if distances.dtype.kind == "i" else np.unique(distances.round(9), return_inverse=True)[1]
    )
    counts = np.bincount(value)
    if counts.max() == len(value):
        raise InputError(f"All {items} items of {name} are equally far apart, so there is nothing to rank.")
    return (np.cumsum(counts) - (counts - 1) / 2)[value]
