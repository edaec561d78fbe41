"""Codes on a plane, as the report and the explorer both draw them."""

import numpy as np
from scipy.sparse.linalg import svds


def project(whole: np.ndarray, fitting: np.ndarray, like: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place on two principal components, [n, 2], and each component's share of the variance.

    Args:
        whole: [n, d] codes.
        fitting: A mask of the rows that the components are fitted on. If it is empty, all are.
        like: Points to agree with, such as another step's. A component's sign is otherwise arbitrary.
    """
    whole = whole.astype(np.float64 if whole.itemsize > 4 else np.float32)
    rows = fitting if fitting.any() else ~fitting
    if not np.ptp(whole[rows], axis=0).any():
        return np.zeros((len(whole), 2), np.float32), np.zeros(2)

    whole -= whole[rows].mean(axis=0)
    fitted = np.pad(whole[rows], (0, 2))  # the solver needs more rows and columns than components
    fitted /= np.abs(fitted).max()
    _, strengths, components = svds(fitted, 2, random_state=0)  # the weaker comes first
    points = (whole @ components[::-1, :-2].T).astype(np.float32)
    lean = components[::-1].max(axis=1) + components[::-1].min(axis=1)
    if like is not None:
        lean = (points * like).sum(axis=0)
    points[:, lean < 0] *= -1
    return points, strengths[::-1] ** 2 / np.einsum("ij,ij->i", fitted, fitted).sum()
