"""Codes on a plane, as the report and the explorer both draw them."""

import numpy as np
from sklearn.decomposition import PCA


def project(whole: np.ndarray, fitting: np.ndarray, like: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place on two principal components, [n, 2], and each component's share of the variance.

    Args:
        whole: [n, d] codes.
        fitting: A mask of the rows that the components are fitted on. If it is empty, all are.
        like: Points to agree with, such as another step's. A component's sign is otherwise arbitrary.
    """
    points, variance = np.zeros((len(whole), 2), np.float32), np.zeros(2)
    whole = whole.astype(np.float64 if whole.itemsize > 4 else np.float32)
    rows = fitting if fitting.any() else ~fitting
    if not np.ptp(whole[rows], axis=0).any():
        return points, variance

    # Centred and scaled here, since PCA's quickest solver loses a small spread beside a large mean.
    centred = whole - whole[rows].mean(axis=0)
    scale = np.abs(centred).max()
    scaled = centred / scale
    count = min(2, int(rows.sum()), whole.shape[1])
    pca = PCA(count, random_state=0).fit(scaled[rows])
    points[:, :count] = pca.transform(scaled) * scale
    variance[:count] = pca.explained_variance_ratio_
    if like is not None:
        points *= np.where((points * like).sum(axis=0) < 0, -1, 1)
    return points, variance
