"""What the explorer shows, as plain data: some rows, and where they lie at each site and step."""

from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA


@dataclass(frozen=True)
class View:
    """One site at one step. A row without an error has NaN."""

    points: np.ndarray  # [n, 2]
    variance: np.ndarray  # the share of it along each axis
    errors: np.ndarray
    caption: str


@dataclass(frozen=True)
class Scene:
    """Every array has an entry for each row that is shown, in the order of drawing."""

    title: str
    notes: tuple[str, ...]
    rows: np.ndarray  # their numbers among the codes
    heldout: np.ndarray
    combinations: list[str]
    labels: dict[str, np.ndarray]
    texts: list[str]  # empty if there are none
    images: list[str]  # as data URLs; likewise
    steps: dict[int, str]  # what to call each
    views: dict[str, dict[int, View]]  # by site and step
    first_site: str


def choose_rows(heldout: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows. Held-out ones may take half, or their share if that is more.

    The order is random, so that no class is always drawn over another, but held-out rows are on top.
    """
    order = np.random.default_rng(0).permutation(len(heldout))
    kept, held = order[~heldout[order]], order[heldout[order]]
    held = held[: max(most // 2, int(most * heldout.mean()), most - len(kept))]
    return np.concatenate([kept[: most - len(held)], held])


def project(whole: np.ndarray, fitting: np.ndarray, like: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row on the two principal components of the rows in the mask, and their shares of the variance.

    A component's sign is arbitrary. It is chosen to agree with the points in `like`, such as another step's.
    """
    points, variance = np.zeros((len(whole), 2), np.float32), np.zeros(2)
    whole = whole.astype(np.float64 if whole.itemsize > 4 else np.float32)
    fitted = whole[fitting] if fitting.any() else whole
    if np.ptp(fitted, axis=0).any():
        # Centred and scaled here, since PCA's quickest solver loses a small spread beside a large mean.
        centred = whole - fitted.mean(axis=0)
        scale = np.abs(centred).max()
        count = min(2, *fitted.shape)
        pca = PCA(count, random_state=0).fit((centred[fitting] if fitting.any() else centred) / scale)
        points[:, :count], variance[:count] = (
            pca.transform(centred / scale) * scale,
            pca.explained_variance_ratio_,
        )
    if like is not None:
        points *= np.where((points * like).sum(axis=0) < 0, -1, 1)
    return points, variance
