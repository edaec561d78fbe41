"""The halves, the choice of layers and the rank correlations of compounds.py."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse, stats

from repdiag import InputError

FEWEST = 20  # compounds in a half
MEAN = "Mean"
# The scores that get a layer of their own: the network, and the column of its scores
CHOSEN = {
    "he": ("trained", "he"),
    "additive": ("trained", "additive"),
    "cosine": ("trained", "cosine"),
    "he_untrained": ("untrained", "he"),
    "additive_untrained": ("untrained", "additive"),
    "cosine_untrained": ("untrained", "cosine"),
}
DIFFERENCES = [("he", "cosine"), ("additive", "cosine"), ("he", "he_untrained")]


def word_ids(compounds: pd.Index) -> np.ndarray:
    """[n, 2] numbers. A word has the same one in either slot and in any case."""
    return np.unique([text.casefold().split() for text in compounds], return_inverse=True)[1].reshape(-1, 2)


def split_halves(ratings: pd.Series, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of two halves that share no word. A compound with a word in each is in neither.

    Shared words chain most compounds together, so the words are bisected, cutting few compounds.
    """
    if len(ratings) < 2 * FEWEST:
        raise InputError(f"The table has {len(ratings)} compounds, but at least {2 * FEWEST} are needed.")
    ids = word_ids(ratings.index)
    sides = nx.community.kernighan_lin_bisection(nx.Graph(ids.tolist()), seed=seed)
    choosing, reporting = (np.isin(ids, list(side)).all(axis=1) for side in sides)
    for half in (choosing, reporting):
        if half.sum() < FEWEST:
            raise InputError(
                f"Halves that share no word hold {choosing.sum()} and {reporting.sum()} of the {len(ids)} "
                f"compounds, but each needs {FEWEST}. Add compounds of other words."
            )
        if half.sum() - ratings[half].value_counts().max() < 2:
            raise InputError(
                "The ratings of one half of the compounds hardly vary, so nothing can follow them."
            )
    return choosing, reporting


def spearman(score: np.ndarray, rating: np.ndarray, controls: np.ndarray | None = None) -> float:
    """Pearson's r of the ranks, with ties at their mean, after regressing both on any controls' ranks.

    It is 0 if either has nothing left to vary.
    """
    ranks = stats.rankdata([score, rating], axis=1).T
    ranks -= ranks.mean(axis=0)
    if controls is not None:
        controls = stats.rankdata(controls, axis=0) - (len(controls) + 1) / 2
        ranks -= controls @ np.linalg.lstsq(controls, ranks, rcond=None)[0]
    lengths = np.linalg.norm(ranks, axis=0)
    return float(ranks[:, 0] @ ranks[:, 1] / lengths.prod()) if lengths.min() > 1e-6 else 0.0


def jackknife(statistic: Callable[[np.ndarray], float], count: int) -> np.ndarray:
    """The statistic of all rows, then without each in turn. Such arrays can be subtracted and averaged."""
    rows = np.arange(count)
    return np.array([statistic(rows), *(statistic(rows[rows != row]) for row in rows)])


def interval(replicates: np.ndarray, ids: np.ndarray) -> tuple[float, float]:
    """The 95% interval from `jackknife`, allowing compounds that share a word to be correlated.

    The variance sums the products of influences over every pair with a common word, and is never less than
    for independent compounds.
    """
    count = len(ids)
    influence = replicates[1:].mean() - replicates[1:]
    words = sparse.csr_array((np.ones(ids.size), (np.arange(count).repeat(2), ids.ravel())))
    linked = (words @ words.T).sign()
    variance = max(influence @ (linked @ influence), influence @ influence) * (count - 1) / count
    reach = stats.t.ppf(0.975, count - 1) * np.sqrt(variance)
    return replicates[0] - reach, replicates[0] + reach


def compare_scores(
    measured: dict[str, dict], ratings: pd.Series, choosing: np.ndarray, reporting: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each model's correlations on the reporting half, with intervals; and those of every layer, without."""
    ids, rated = word_ids(ratings.index), ratings.to_numpy()
    halves = {"choosing": choosing, "reporting": reporting}
    layers = pd.DataFrame(
        {"model": label, "network": network, "layer": depth}
        | {key: layer[key] for key in ("he", "he_additive")}
        | {
            f"rho_{score}_{name}": spearman(layer["scores"][score][half], rated[half])
            for score in ("he", "additive", "cosine")
            for name, half in halves.items()
        }
        | {"warnings": layer["warnings"]}
        for label, model in measured.items()
        for network in ("trained", "untrained")
        for depth, layer in enumerate(model[network], 1)
    )
    depths, replicates = {}, {}
    for label, model in measured.items():
        picked = {}
        for name, (network, score) in CHOSEN.items():
            own = layers[(layers["model"] == label) & (layers["network"] == network)]
            depths[label, name] = depth = own["layer"][own[f"rho_{score}_choosing"].idxmax()]
            picked[name] = model[network][depth - 1]["scores"]
        replicates[label] = _replicates(picked, model["tokens"], ids, rated, reporting)
    if len(measured) > 1:
        replicates[MEAN] = sum(replicates.values()) / len(measured)
    results = pd.DataFrame(
        [
            (label, name, depths.get((label, name)), values[0], *interval(values.to_numpy(), ids[reporting]))
            for label, frame in replicates.items()
            for name, values in frame.items()
        ],
        columns=["model", "score", "layer", "rho", "ci_low", "ci_high"],
    )
    return results.astype({"layer": "Int64"}), layers


def _replicates(
    picked: dict[str, pd.DataFrame], tokens: np.ndarray, ids: np.ndarray, rated: np.ndarray, half: np.ndarray
) -> pd.DataFrame:
    """A column of `jackknife` for each figure of one model. picked: the scores at each chosen layer."""

    def rho(score: pd.Series | np.ndarray, controls: np.ndarray | None = None) -> np.ndarray:
        x, y, z = np.asarray(score)[half], rated[half], None if controls is None else controls[half]
        return jackknife(lambda rows: spearman(x[rows], y[rows], None if z is None else z[rows]), len(x))

    found = {name: rho(picked[name][score]) for name, (_, score) in CHOSEN.items()}
    found |= {f"{a}-{b}": found[a] - found[b] for a, b in DIFFERENCES}
    found |= {name: rho(picked["he"][name]) for name in ("relative", "spread")}
    found["tokens"] = rho(tokens.sum(axis=1))
    # A word that recurs may have been fitted on, in another compound
    recurrences = np.bincount(ids.ravel())[ids]
    lengths = pd.get_dummies(pd.Series(map(tuple, tokens))).to_numpy(float)
    cosine = picked["cosine"][["cosine"]].to_numpy()
    for name in ("he", "additive"):
        sizes = picked[name][["spread", "norm"]]
        found[f"{name}|confounds"] = rho(picked[name][name], np.hstack([sizes, lengths, recurrences]))
        found[f"{name}|cosine"] = rho(picked[name][name], cosine)
    return pd.DataFrame(found)
