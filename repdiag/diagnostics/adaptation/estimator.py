"""`AdaptedClassifier`: `adapt` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from repdiag.core.arrays import ArrayLike, as_numbers, require_same_order, same_rows
from repdiag.core.errors import InputError
from repdiag.diagnostics.adaptation.adapt import adapt
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.inputs import read_columns, read_values


class AdaptedClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of several factors, which learns from unlabelled rows where new combinations lie.

    It is `adapt` without a model's answers. With one factor it returns single arrays, and with several it
    follows scikit-learn's multi-output classifiers. It reads a row's direction, and not its length.

    Args:
        combinations: The untrained combinations that can occur. By default, all.
        seed: Chooses the rows that the checks use.

    Attributes:
        classes_: Each factor's values, in the order of `predict_proba`'s columns.
        adaptation_: The `Adaptation`, with the unlabelled rows' `answers`, the `warnings` and `check`.

    Example:
        >>> import numpy as np, pandas as pd, repdiag
        >>> colours, shapes = ["red", "green", "blue"], ["car", "hat", "cup"]
        >>> rows = pd.DataFrame([(c, s) for c in colours for s in shapes] * 40, columns=["colour", "shape"])
        >>> X = pd.get_dummies(rows).to_numpy(float) + np.random.default_rng(0).normal(0, 0.1, (360, 6))
        >>> is_labelled = (rows.index < 180) & ((rows["colour"] != "blue") | (rows["shape"] != "car"))
        >>> y = rows.where(is_labelled)
        >>> repdiag.AdaptedClassifier().fit(X, y).predict(X[[6]]).tolist()
        [['blue', 'car']]
    """

    def __init__(self, *, combinations: Any = None, seed: int = 0) -> None:
        self.combinations = combinations
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit labelled and unlabelled rows together.

        Args:
            X: [n, d] the codes.
            y: [n, k] a table with a column for each factor. The rows that are None or NaN throughout are new.

        Returns:
            The classifier itself.
        """
        if y is None:
            raise InputError("AdaptedClassifier requires y to be passed, but the target y is None.")
        require_same_order(X=X, y=y)
        codes = validate_data(self, X, ensure_min_samples=2, ensure_min_features=2)
        columns = read_columns(y, "y", len(codes))
        is_new = np.all(list(map(pd.isna, columns.values())), axis=0)
        groups = {factor: column[~is_new] for factor, column in columns.items()}
        if len(pd.DataFrame(groups).drop_duplicates()) < 2:
            raise InputError("y has one class or none. Label rows of two trained combinations or more.")
        if len(groups) == 1:
            check_classification_targets(next(iter(groups.values())).tolist())

        index = y.index[is_new] if hasattr(y, "iloc") else np.flatnonzero(is_new)
        new_codes = pd.DataFrame(codes[is_new], index)
        self.adaptation_ = adapt(codes[~is_new], groups, new_codes, None, self.combinations, seed=self.seed)
        self.classes_ = _one_or_all(self._candidates.originals)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """[n, k] each factor's likeliest value; or [n] values, if there is one factor."""
        columns = []
        for table, classes in zip(self._probabilities(X), self._candidates.originals, strict=True):
            columns.append(classes[table.argmax(axis=1)])
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def predict_proba(self, X: ArrayLike) -> Any:
        """For each factor, the [n, values] probabilities of its `classes_`."""
        return _one_or_all(self._probabilities(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows in which every value that `y` gives is right. Unlabelled rows are left out."""
        require_same_order(X=X, y=y, sample_weight=sample_weight)
        likeliest = np.column_stack([table.argmax(axis=1) for table in self._probabilities(X)])
        truth = read_values(y, "y", self._candidates, len(likeliest), gaps=True)
        if not truth.present.any():
            raise InputError("y must have labels in some rows.")
        is_right = ((likeliest[:, truth.factors] == truth.positions) | pd.isna(truth.given)).all(axis=1)
        if sample_weight is None:
            sample_weight = np.ones(len(is_right))
        weights = as_numbers(sample_weight, "sample_weight")
        same_rows({"X": is_right, "sample_weight": weights})
        return float(np.average(is_right, weights=truth.present * weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _candidates(self) -> Candidates:
        return self.adaptation_._fit.decoder.candidates

    def _probabilities(self, X: ArrayLike) -> list[np.ndarray]:
        check_is_fitted(self)
        tables = self.adaptation_.predict_proba(validate_data(self, X, reset=False))
        return [table.to_numpy() for table in tables.values()]


def _one_or_all(by_factor: list[np.ndarray]) -> Any:
    return by_factor[0] if len(by_factor) == 1 else by_factor
