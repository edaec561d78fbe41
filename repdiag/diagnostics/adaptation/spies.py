"""Spies: labelled rows that are hidden among the new ones, to see what a fit does to trained combinations.

The name is from learning with positive and unlabelled examples. The decoder is fitted again without the
spies' labels, so a spy fares just as a new row of its combination would. That shows which uncommon
combinations draw no more rows than chance gives them, and how many of the new rows that were taken for
common ones are unlike real ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.decoder import Decoded, decode, refit
from repdiag.diagnostics.adaptation.geometry import Labelled
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.row_slices import row_slices, softmax

FEWEST_SPIES = 20
_FOLDS = 4  # so a quarter of the labelled rows spy at a time
_ENOUGH_SPIES = 1000
_MOST_ROWS = 4000  # of the new rows, and of the labelled ones that they are compared with
_MOST_LABELLED, _ROWS_EACH = 6000, 20  # in these fits; or so many for each combination, if that is more
_SCORES_FOR_TEMPERATURE = 1 << 18  # in each fold
_HOTTEST = 200
_NEIGHBOURS = 2
_TOUCHING = 1e-3  # a squared distance that is as good as none
_PRIOR_ROWS = 5  # how far a candidate with few rows is judged by what holds for all
_SPIES_KEPT = 0.99  # the share of spies that an absent combination must leave alone
_STRAY_SHARE = 0.3  # of a candidate's rows, above which it counts as absent
_FAR = 1.2  # times the distance that only 1% of spies exceed


@dataclass(frozen=True, eq=False)
class Yardstick:
    """How true rows of trained combinations fare in a fit, which any later rows can be held against.

    drawn: [c] the share of the common combinations' spies that each candidate drew.
    margin: the lead over the common candidates that uncommon ones reach in only 1% of those spies.
    distances: the spies' distances from their likeliest candidates, sorted.
    temperature: what to divide the logits by, so that their softmax is as sure as the spies bear out.
    """

    drawn: np.ndarray
    margin: float
    distances: np.ndarray
    temperature: float

    @property
    def far(self) -> float:
        """The distance beyond which a row is unlike its candidate."""
        return _FAR * float(np.quantile(self.distances, _SPIES_KEPT))

    def absent(self, rows: np.ndarray, candidates: Candidates) -> np.ndarray:
        """[c] the uncommon candidates many of whose `rows` [c] would have strayed there from common ones."""
        common = candidates.common
        common_rows = min(rows[common].sum() / max(self.drawn[common].sum(), 1e-9), rows.sum())
        strays = self.drawn * common_rows
        overall_share = strays[~common].sum() / max(rows[~common].sum(), 1e-9)
        stray_share = (strays + _PRIOR_ROWS * overall_share) / (rows + _PRIOR_ROWS)
        return ~common & (stray_share > _STRAY_SHARE)


class Fold:
    """A fit of the `known` rows: the `others` with their labels, and the `spies` without.

    Args:
        sample: the positions in `new` of the rows that the spies hide among.
        compared: those of the others that the new rows are held against.

    Attributes:
        of_common: how the spies of common combinations were read. distances: each spy's from its reading.
        unfamiliar: the number of sampled rows that only pass for common combinations, and its variance.
    """

    def __init__(
        self,
        known: Labelled,
        spies: np.ndarray,
        others: np.ndarray,
        new: np.ndarray,
        sample: np.ndarray,
        compared: np.ndarray,
    ) -> None:
        self.known, self.spies, self.sampled = known, spies, len(sample)
        candidates = known.candidates
        unlabelled = np.concatenate([new[sample], known.codes(spies)])
        is_spy = np.arange(len(unlabelled)) >= len(sample)
        self.decoder = refit(Labelled(known.codes(others), known.of_row[others], candidates), unlabelled)
        mixture = self.decoder.mixture
        assert mixture is not None
        is_common_spy = np.pad(candidates.common[known.of_row[spies]], (len(sample), 0))
        self.of_common = decode(self.decoder, unlabelled[is_common_spy])
        likeliest = np.zeros(len(unlabelled), int)
        likeliest[is_common_spy] = self.of_common.likeliest
        likeliest[~is_common_spy] = decode(self.decoder, unlabelled[~is_common_spy]).likeliest

        whitened = mixture.whiten(unlabelled)
        own = likeliest[is_spy]
        residuals = (whitened[is_spy] - mixture.means[own]) / np.sqrt(mixture.variances[own])
        self.distances = np.linalg.norm(residuals, axis=1)
        self.unfamiliar = 0.0, 0.0
        if len(sample):
            passes = candidates.common[likeliest]
            isolation = _isolation(whitened[passes], whitened, mixture.whiten(known.codes(compared)))
            self.unfamiliar = _unfamiliar_rows(isolation, likeliest[passes], is_spy[passes])

    def decoded(self, answers: Values | None, handicaps: np.ndarray) -> Decoded:
        """The spies as they are read with these handicaps. answers: the model's, for all labelled rows."""
        decoder = replace(self.decoder, handicaps=handicaps)
        return decode(decoder, self.known.codes(self.spies), answers and answers.of(self.spies))


def plan_folds(known: Labelled, new: np.ndarray, rng: np.random.Generator) -> list[Callable[[], Fold]]:
    """A call that fits each fold. Their spies are disjoint, and there is no fold if those are too few."""
    trained = known.candidates.trained_count
    chosen = _even_sample(known.of_row, max(_MOST_LABELLED, _ROWS_EACH * trained), rng)
    sample = rng.permutation(len(new))[:_MOST_ROWS]
    # Each combination's first row always keeps its label, and the rest are dealt to the folds in turn
    spare = trained + np.argsort(known.of_row[chosen[trained:]], kind="stable")
    if len(spare) < FEWEST_SPIES:
        return []
    calls: list[Callable[[], Fold]] = []
    sent = 0
    while len(calls) < _FOLDS and sent < _ENOUGH_SPIES:
        spies = spare[len(calls) :: _FOLDS]
        others = np.delete(chosen, spies)
        compared = rng.permutation(others)[:_MOST_ROWS] if len(new) else others[:0]
        calls.append(partial(Fold, known, chosen[spies], others, new, sample, compared))
        sent += len(spies)
    return calls


def find_yardstick(folds: list[Fold], rng: np.random.Generator) -> Yardstick:
    """How the spies of all folds fared."""
    common = Decoded.joined([fold.of_common for fold in folds])
    return Yardstick(
        drawn=common.rows / len(common.lead),
        margin=float(np.quantile(common.lead, _SPIES_KEPT, method="higher")),
        distances=np.sort(np.concatenate([fold.distances for fold in folds])),
        temperature=_temperature(folds, rng),
    )


def unfamiliar_share(folds: list[Fold]) -> tuple[float, float]:
    """The share of new rows that only pass for common combinations, and its standard error."""
    rows, variance = np.mean([fold.unfamiliar for fold in folds], axis=0)
    count = max(folds[0].sampled, 1)
    return float(rows / count), float(np.sqrt(variance) / count)


def _temperature(folds: list[Fold], rng: np.random.Generator) -> float:
    """The temperature that makes the spies' own combinations likeliest (Guo and others, 2017)."""
    pieces, truth = [], []
    known = folds[0].known
    count = max(FEWEST_SPIES, _SCORES_FOR_TEMPERATURE // len(known.candidates))
    for fold in folds:
        rows = rng.permutation(fold.spies)[:count]
        pieces.append(fold.decoder.logits(known.codes(rows)))
        truth += known.of_row[rows].tolist()
    logits = np.concatenate(pieces, axis=1)
    true_logits = logits[truth, np.arange(len(truth))]

    def cross_entropy(log_temperature: float) -> float:
        temperature = np.float32(np.exp(log_temperature))
        return float(np.mean(softmax(logits / temperature)[1] - true_logits / temperature))

    best = optimize.minimize_scalar(cross_entropy, bounds=(0, np.log(_HOTTEST)), options={"xatol": 0.05})
    return float(np.exp(best.x))


def _even_sample(of_row: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most `count` random rows: one of each combination, then a second of each that has one, and so on."""
    shuffled = rng.permutation(len(of_row))
    rank_in_combination = pd.Series(shuffled).groupby(of_row[shuffled]).cumcount().to_numpy()
    return shuffled[np.argsort(rank_in_combination, kind="stable")[:count]]


def _isolation(rows: np.ndarray, unlabelled: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """For some of the unlabelled rows, from 0 to 1: high if their nearest neighbours are unlabelled too."""
    to_labelled = _nearest(rows, labelled, _NEIGHBOURS).mean(axis=0) + _TOUCHING
    to_unlabelled = _nearest(rows, unlabelled, 1 + _NEIGHBOURS)[1:].mean(axis=0) + _TOUCHING  # but itself
    return np.round(to_labelled / (to_labelled + to_unlabelled), 5)  # so that copies of a row tie


def _nearest(rows: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """[count, n] squared distances to the nearest others. scikit-learn's search is slower, in float64."""
    distances = np.zeros((count, len(rows)))
    half_lengths = np.square(others).sum(axis=1) / 2
    for piece in row_slices(len(rows), len(others)):
        closeness = rows[piece] @ others.T
        closeness -= half_lengths
        for rank in range(count):
            nearest = closeness.argmax(axis=1)
            closeness[np.arange(len(nearest)), nearest] = -np.inf
            distances[rank, piece] = np.square(rows[piece] - others[nearest]).sum(axis=1)
    return np.sort(distances, axis=0)


def _unfamiliar_rows(isolation: np.ndarray, likeliest: np.ndarray, is_spy: np.ndarray) -> tuple[float, float]:
    """How many of the new rows that were taken for common combinations only pass for them, and its variance.

    A true row of a trained combination is more isolated than half of that combination's spies, on average.
    A row of a cluster that has no labelled rows is more isolated than all of them. So the sum of
    2 × rank − 1 counts the second kind. Rows are compared within a combination, since any of those may be
    commoner among the new rows than among the labelled ones.
    """
    total, variance = 0.0, 0.0
    for combination in np.unique(likeliest[~is_spy]):
        own = likeliest == combination
        rows, spies = isolation[own & ~is_spy], isolation[own & is_spy]
        if not len(spies):  # then those of all combinations must do
            spies = isolation[is_spy]
        if len(spies):
            excess, excess_variance = excess_rows(rows, np.sort(spies))
            total += excess
            variance += excess_variance
    return total, variance


def excess_rows(scores: np.ndarray, spy_scores: np.ndarray) -> tuple[float, float]:
    """The sum of 2 × rank − 1 for some rows' scores among the spies' sorted ones, and its variance."""
    rows, spies = len(scores), len(spy_scores)
    twice_the_ranks = spy_scores.searchsorted(scores, "left") + spy_scores.searchsorted(scores, "right")
    variance = rows * (rows + spies + 1) / (3 * spies)  # Mann and Whitney's
    return float(twice_the_ranks.sum() / spies - rows), variance
