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
from repdiag.diagnostics.adaptation.decoder import Decoded, Decoder, decode, refit
from repdiag.diagnostics.adaptation.geometry import Labelled, whiten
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


@dataclass(frozen=True, eq=False)
class Spies:
    """The spies of all folds.

    folds: for each, the spies' positions among the labelled rows, and the decoder that lacked their labels.
    unfamiliar_share, unfamiliar_error: the share of new rows that were taken for a common combination
        but do not lie among its labelled rows, and the standard error of that.
    """

    folds: list[tuple[np.ndarray, Decoder]]
    yardstick: Yardstick
    unfamiliar_share: float
    unfamiliar_error: float

    @property
    def rows(self) -> np.ndarray:
        """Their positions among the labelled rows."""
        return np.concatenate([rows for rows, _ in self.folds])

    def decoded(self, known: Labelled, answers: Values | None, handicaps: np.ndarray) -> Decoded:
        """The spies as they are read with these handicaps. answers: the model's, for all labelled rows."""
        pieces = []
        for rows, decoder in self.folds:
            own_answers = answers and answers.of(rows)
            pieces.append(decode(replace(decoder, handicaps=handicaps), known.codes(rows), own_answers))
        return Decoded.joined(pieces)


@dataclass(frozen=True, eq=False)
class Report:
    """What one fold of spies showed.

    spies: their positions among the labelled rows. decoder: the one that was fitted without their labels.
    of_common: how the spies of common combinations were read. distances: each spy's from its reading.
    unfamiliar: the number of new rows that only pass for common combinations, and its variance.
    """

    spies: np.ndarray
    decoder: Decoder
    of_common: Decoded
    distances: np.ndarray
    unfamiliar: tuple[float, float]


class Mission:
    """The spies' folds, and a sample of the new rows for them to hide among.

    Attributes:
        folds: for each, a call that fits again and gives its `Report`. There is none with too few rows.
    """

    def __init__(self, known: Labelled, new: np.ndarray, seed: int) -> None:
        self.known, self.rng = known, np.random.default_rng(seed)
        count = max(_MOST_LABELLED, _ROWS_EACH * known.candidates.trained_count)
        chosen = _even_sample(known.of_row, count, self.rng)
        self.new, self.sample = new, self.rng.permutation(len(new))[:_MOST_ROWS]

        self.folds: list[Callable[[], Report]] = []
        spy_folds = _spy_folds(known.of_row[chosen])
        for fold in spy_folds if sum(map(len, spy_folds)) >= FEWEST_SPIES else []:
            others = np.delete(chosen, fold)
            compared = self.rng.permutation(others)[:_MOST_ROWS] if len(new) else others[:0]
            self.folds.append(partial(self._send, chosen[fold], others, compared))

    def _send(self, spies: np.ndarray, others: np.ndarray, compared: np.ndarray) -> Report:
        """Fit the `others` with labels and the `spies` without. New rows are held against `compared`."""
        known, candidates, count = self.known, self.known.candidates, len(self.sample)
        unlabelled = np.concatenate([self.new[self.sample], known.codes(spies)])
        is_spy = np.arange(len(unlabelled)) >= count
        decoder = refit(Labelled(known.codes(others), known.of_row[others], candidates), unlabelled)
        mixture = decoder.mixture
        assert mixture is not None
        is_common_spy = np.pad(candidates.common[known.of_row[spies]], (count, 0))
        of_common = decode(decoder, unlabelled[is_common_spy])
        likeliest = np.zeros(len(unlabelled), int)
        likeliest[is_common_spy] = of_common.likeliest
        likeliest[~is_common_spy] = decode(decoder, unlabelled[~is_common_spy]).likeliest

        whitened = whiten(unlabelled, mixture.centre, mixture.basis)
        own = likeliest[is_spy]
        residuals = (whitened[is_spy] - mixture.means[own]) / np.sqrt(mixture.variances[own])
        unfamiliar = 0.0, 0.0
        if count:
            labelled = whiten(known.codes(compared), mixture.centre, mixture.basis)
            passes = candidates.common[likeliest]
            isolation = _isolation(whitened[passes], whitened, labelled)
            unfamiliar = _unfamiliar_rows(isolation, likeliest[passes], is_spy[passes])
        return Report(spies, decoder, of_common, np.linalg.norm(residuals, axis=1), unfamiliar)

    def spies(self, reports: list[Report]) -> Spies:
        """What all the folds showed together."""
        folds = [(report.spies, report.decoder) for report in reports]
        common = Decoded.joined([report.of_common for report in reports])
        yardstick = Yardstick(
            drawn=common.rows / len(common.lead),
            margin=float(np.quantile(common.lead, _SPIES_KEPT, method="higher")),
            distances=np.sort(np.concatenate([report.distances for report in reports])),
            temperature=_temperature(folds, self.known, self.rng),
        )
        rows, variance = np.mean([report.unfamiliar for report in reports], axis=0)
        count = max(len(self.sample), 1)
        return Spies(folds, yardstick, float(rows / count), float(np.sqrt(variance) / count))


def _temperature(folds: list[tuple[np.ndarray, Decoder]], known: Labelled, rng: np.random.Generator) -> float:
    """The temperature that makes the spies' own combinations likeliest (Guo and others, 2017)."""
    pieces, truth = [], []
    for spies, decoder in folds:
        rows = rng.permutation(spies)[: max(FEWEST_SPIES, _SCORES_FOR_TEMPERATURE // len(decoder.candidates))]
        pieces.append(decoder.logits(known.codes(rows)))
        truth += known.of_row[rows].tolist()
    logits = np.concatenate(pieces, axis=1)
    true_logits = logits[truth, np.arange(len(truth))]

    def cross_entropy(log_temperature: float) -> float:
        temperature = np.float32(np.exp(log_temperature))
        return float(np.mean(softmax(logits / temperature)[1] - true_logits / temperature))

    best = optimize.minimize_scalar(cross_entropy, bounds=(0, np.log(_HOTTEST)), options={"xatol": 0.05})
    return float(np.exp(best.x))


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
