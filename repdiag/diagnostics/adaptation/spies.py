"""Spies: labelled rows that are hidden among the new ones, to see what a fit does to trained combinations.

The name is from learning with positive and unlabelled examples. The decoder is fitted again without the
spies' labels, so a spy fares just as a new row of its combination would. That shows two things:
which untrained combinations draw no more rows than chance gives them, and how many of the new rows that
were taken for trained ones are unlike real ones.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from repdiag.diagnostics.adaptation.answers import Decoded, decode
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.decoder import fit_decoder
from repdiag.diagnostics.adaptation.geometry import whiten

FEWEST_SPIES = 20
_FOLDS = 4  # so a quarter of the labelled rows spy at a time
_ENOUGH_SPIES = 1000
_MOST_ROWS = 4000  # of the new rows, and of the labelled ones that they are compared with
_MOST_LABELLED, _ROWS_EACH = 6000, 20  # in these fits; or so many for each combination, if that is more
_NEIGHBOURS = 2
_TOUCHING = 1e-3  # a squared distance that is as good as none
_PRIOR_ROWS = 5  # how far a candidate with few rows is judged by what holds for all
_SPIES_KEPT = 0.99  # the share of spies that an absent combination must leave alone


@dataclass(frozen=True, eq=False)
class SpyReport:
    """How the spies fared, over all folds.

    named: [count, k] whether each one's likeliest candidate had its own value of each factor.
    drawn: [c] the share of them that each candidate drew. new_odds: [count] as in `Decoded`.
    unfamiliar_share, unfamiliar_error: the share of new rows that were taken for a trained combination
        but do not lie among its labelled rows, and the standard error of that.
    outlier_distance: the distance from its likeliest candidate that only 1% of spies exceed.
    """

    named: np.ndarray
    drawn: np.ndarray
    new_odds: np.ndarray
    unfamiliar_share: float
    unfamiliar_error: float
    outlier_distance: float

    @property
    def recognised(self) -> float:
        """The share whose likeliest candidate was their own."""
        return float(self.named.all(axis=1).mean())


def send_spies(
    labelled: np.ndarray, of_row: np.ndarray, new: np.ndarray, candidates: Candidates, seed: int
) -> SpyReport | None:
    """Fit again with each fold of spies. None if there are too few labelled rows to spare."""
    rng = np.random.default_rng(seed)
    chosen = _even_sample(of_row, max(_MOST_LABELLED, _ROWS_EACH * candidates.trained_count), rng)
    labelled, of_row = labelled[chosen], of_row[chosen]
    folds = _spy_folds(of_row)
    count = sum(map(len, folds))
    if count < FEWEST_SPIES:
        return None
    new = new[rng.permutation(len(new))[:_MOST_ROWS]]

    drawn = np.zeros(len(candidates))
    new_odds, named, distances, unfamiliar, variances = [], [], [], [], []
    for spies in folds:
        others = np.delete(np.arange(len(labelled)), spies)
        unlabelled = np.concatenate([new, labelled[spies]])
        is_spy = np.arange(len(unlabelled)) >= len(new)
        decoder, geometry = fit_decoder(labelled[others], of_row[others], unlabelled, candidates)
        assert decoder.mixture is not None
        decoded = decode(decoder, unlabelled)

        drawn += decode(decoder, labelled[spies]).rows
        new_odds.append(decoded.new_odds[is_spy])
        named.append(decoded.cells[is_spy] == candidates.cells[of_row[spies]])

        whitened = whiten(unlabelled, geometry.centre, geometry.basis)
        residuals = whitened[is_spy] - decoder.mixture.means[decoded.likeliest[is_spy]]
        distances.append(np.linalg.norm(residuals, axis=1))

        known = whiten(labelled[rng.permutation(others)[:_MOST_ROWS]], geometry.centre, geometry.basis)
        share, variance = _unfamiliar_share(_isolation(whitened, known), decoded, is_spy)
        unfamiliar.append(share)
        variances.append(variance)

    return SpyReport(
        np.concatenate(named),
        drawn / count,
        np.concatenate(new_odds),
        float(np.mean(unfamiliar)),
        float(np.sqrt(np.mean(variances))),
        float(np.quantile(np.concatenate(distances), _SPIES_KEPT)),
    )


def _even_sample(of_row: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most `count` rows in a random order. Those left out are of the commonest combinations."""
    shuffled = rng.permutation(len(of_row))
    rank_in_combination = pd.Series(shuffled).groupby(of_row[shuffled]).cumcount().to_numpy()
    return shuffled[np.argsort(rank_in_combination, kind="stable")[:count]]


def _spy_folds(of_row: np.ndarray) -> list[np.ndarray]:
    """Disjoint sets of rows, until there are enough. The first row of each combination is in none."""
    by_combination = np.argsort(of_row, kind="stable")
    is_first = np.diff(of_row[by_combination], prepend=-1) > 0
    spare = by_combination[~is_first]

    folds: list[np.ndarray] = []
    for fold in range(min(_FOLDS, len(spare))):
        if sum(map(len, folds)) < _ENOUGH_SPIES:
            folds.append(spare[fold::_FOLDS])
    return folds


def _isolation(unlabelled: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """For each unlabelled row, from 0 to 1: high if its nearest neighbours are unlabelled rows too."""
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute")
    to_labelled = np.square(search.fit(labelled).kneighbors(unlabelled)[0]).mean(axis=1) + _TOUCHING
    to_unlabelled = np.square(search.fit(unlabelled).kneighbors()[0]).mean(axis=1) + _TOUCHING
    return to_labelled / (to_labelled + to_unlabelled)


def _unfamiliar_share(isolation: np.ndarray, decoded: Decoded, is_spy: np.ndarray) -> tuple[float, float]:
    """The share of new rows that only pass for trained ones, and its variance.

    A true row of a trained combination is more isolated than half of that combination's spies, on average.
    A row of a cluster that has no labelled rows is more isolated than all of them. So the mean of
    2 × rank − 1 counts the second kind. Rows are compared within a combination, since any of those may be
    commoner among the new rows than among the labelled ones.
    """
    passes = ~decoded.taken_for_new
    total, variance = 0.0, 0.0
    for combination in np.unique(decoded.likeliest[passes & ~is_spy]):
        own = passes & (decoded.likeliest == combination)
        rows, spies = isolation[own & ~is_spy], isolation[own & is_spy]
        if not len(spies):  # then those of all combinations must do
            spies = isolation[passes & is_spy]
        if len(spies):
            total += np.sign(rows[:, None] - spies).mean(axis=1).sum()
            variance += len(rows) * (len(rows) + len(spies) + 1) / (3 * len(spies))  # Mann and Whitney's
    new_rows = max(1, int(np.count_nonzero(~is_spy)))
    return total / new_rows, variance / new_rows**2


def absent_combinations(spies: SpyReport, rows: np.ndarray, candidates: Candidates) -> np.ndarray:
    """[c] the untrained candidates most of whose `rows` [c] would have strayed there from trained ones."""
    trained = candidates.trained_count
    true_trained_rows = rows[:trained].sum() / max(spies.drawn[:trained].sum(), 1e-9)
    strays = spies.drawn[trained:] * min(true_trained_rows, rows.sum())
    overall_share = strays.sum() / max(rows[trained:].sum(), 1e-9)
    stray_share = (strays + _PRIOR_ROWS * overall_share) / (rows[trained:] + _PRIOR_ROWS)
    return np.concatenate([np.zeros(trained, bool), stray_share > 0.5])


def handicap(spies: SpyReport) -> float:
    """What to take off an absent combination's logit, so that it draws next to no trained rows."""
    return max(0.0, float(np.quantile(spies.new_odds, _SPIES_KEPT, method="higher")))
