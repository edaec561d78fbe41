"""The time and peak memory of `adapt` with all its checks, beside scikit-learn's LogisticRegression.

    python experiments/benchmarks/adapt_speed.py [NAME ...]

The codes are additive, with an interaction and correlated noise. The rival is fitted, with its defaults,
to the trained combinations of the same labelled rows: as they are, and standardized, which converges sooner.
Each measurement has a process of its own, whose peak includes the data. Each prints a line of JSON.
"""

import argparse
import json
import multiprocessing
import resource
import time
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

import repdiag

WIDTH = 768
# name: rows of each kind, values of each of two factors, the share of combinations trained, and what to time
BENCHMARKS = {
    "main": (20_000, 20, 0.5, ("adapt", "logistic_regression", "standardized_regression")),
    "tenth": (2_000, 20, 0.5, ("adapt",)),
    "tenfold": (200_000, 20, 0.5, ("adapt",)),
    "candidates": (20_000, 100, 0.1, ("adapt",)),
}


def make_data(rows, values, trained_share):
    """Labelled codes and their groups, then new codes of all combinations and their true groups."""
    rng = np.random.default_rng(0)
    cells = np.indices((values, values)).reshape(2, -1).T
    trained = rng.permutation(len(cells))[: int(trained_share * len(cells))]
    effects = rng.normal(size=(2, values, WIDTH))
    means = 0.2 * (
        effects[0, cells[:, 0]] + effects[1, cells[:, 1]] + 0.3 * rng.normal(size=(len(cells), WIDTH))
    )
    rotation = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    mixing = (rotation / np.sqrt(np.arange(1, WIDTH + 1))[:, None]).astype(
        np.float32
    )  # variances fall as 1/k

    def draw(chosen):
        codes = rng.standard_normal((rows, WIDTH), dtype=np.float32)
        codes += means.astype(np.float32)[chosen]
        return codes @ mixing, cells[chosen]

    return *draw(rng.choice(trained, rows)), *draw(rng.integers(len(cells), size=rows))


def measure(method, rows, values, trained_share):
    warnings.simplefilter("ignore")
    codes, groups, new_codes, truth = make_data(rows, values, trained_share)
    adapt = repdiag.adapt  # imports it
    began = time.perf_counter()
    if method == "adapt":
        answers = adapt(codes, groups, new_codes, answers=truth).answers.to_numpy()
        figures = {"answers_kept": (answers == truth).all(axis=1).mean()}
    else:
        scale = codes.std(axis=0) if method == "standardized_regression" else 1
        fitted = LogisticRegression().fit(codes / scale, groups @ [values, 1])
        figures = {"iterations": int(fitted.n_iter_[0])}
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"seconds": round(seconds, 2), "peak_mb": peak, **figures}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"Any of {', '.join(BENCHMARKS)}. By default, all.")
    for name in parser.parse_args().names or BENCHMARKS:
        *sizes, methods = BENCHMARKS[name]
        for method in methods:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(
                    json.dumps({"name": name, "method": method, **pool.apply(measure, (method, *sizes))}),
                    flush=True,
                )
