"""Linear HE against scikit-learn and himalaya doing the same nested grouped ridge, and at scale.

repdiag computes the value, its interval and its controls in float64. The rivals compute only the value,
on the same folds and penalties, in float32, which is their fastest. scikit-learn gets its best solver and
number of threads. himalaya needs minutes, so it is timed on one of the 20 inner splits and multiplied up,
unless --all-of-himalaya is given.

    python experiments/benchmarks/he_speed.py
"""

import argparse
import json
import os
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import torch
from himalaya.backend import set_backend
from himalaya.ridge import solve_ridge_cv_svd, solve_ridge_svd
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import repdiag
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import plan_combinations
from repdiag.diagnostics.he.learner import PENALTIES


def timed(function, repeats=1):
    """The least of several times, in seconds, and the last output."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        output = function()
        times.append(time.perf_counter() - start)
    return min(times), output


def simulate(rows, width=256, out=256, shape=(10, 20), folder=None):
    """Two parts, each an embedding plus noise, and a whole that is a noisy, mildly nonlinear map of them."""
    rng = np.random.default_rng(0)
    ids = rng.integers(shape, size=(rows, 2))
    tables = [rng.standard_normal((count, width), np.float32) for count in shape]
    weights = rng.standard_normal((2 * width, out), np.float32) / (2 * width**0.5)
    arrays = [
        np.lib.format.open_memmap(folder / f"{k}.npy", "w+", np.float32, (rows, columns))
        if folder
        else np.empty((rows, columns), np.float32)
        for k, columns in enumerate((width, width, out))
    ]
    for start in range(0, rows, 20_000):
        left, right, whole = (array[start : start + 20_000] for array in arrays)
        for part, table, slot in zip((left, right), tables, ids[start : start + 20_000].T, strict=True):
            part[:] = table[slot] + rng.standard_normal(part.shape, np.float32)
        whole[:] = np.tanh(np.hstack([left, right]) @ weights) + 0.5 * rng.random(whole.shape, np.float32)
    if folder:
        for array in arrays:
            array.flush()
        arrays = [np.load(folder / f"{k}.npy", mmap_mode="r") for k in range(3)]
    return {"parts": arrays[:2], "whole": arrays[2], "groups": ids}


class Rivals:
    """Each solver takes training rows, new rows and penalties, and gives a squared error for each."""

    def __init__(self, parts, whole, groups):
        self.parts, self.whole, self.alphas = parts, whole, (PENALTIES * len(whole)).astype(np.float32)
        self.groups = read_groups(groups, len(whole), 2)
        self.plan = plan_combinations(self.groups, seed=0)

    def sets(self, split):
        train, new = (mask[self.groups.of_row] for mask in split)
        x = np.hstack([part / np.sqrt(part[train].var(axis=0).sum()) for part in self.parts])
        x, y = x - x[train].mean(axis=0), self.whole - self.whole[train].mean(axis=0)
        return x[train], y[train], x[new], y[new]

    def value(self, solver):
        error = spread = 0.0
        for fold in self.plan.folds:
            best = np.argmin(sum(solver(*self.sets(split), self.alphas) for split in fold.inner))
            sets = self.sets(fold.fits[0])
            error += solver(*sets, self.alphas[best : best + 1])[0]
            spread += np.square(sets[3]).sum(dtype=float)
        return float(error / spread)

    def estimate(self, solver, penalties=None):
        """Seconds for the inner splits alone, from one of them, and from its first `penalties` if given."""
        sets, alphas = self.sets(self.plan.folds[0].inner[0]), self.alphas[:penalties]
        splits = sum(len(fold.inner) for fold in self.plan.folds)
        return timed(lambda: solver(*sets, alphas))[0] * splits * len(self.alphas) / len(alphas)


def sklearn_cholesky(x, y, new_x, new_y, alphas):
    models = (Ridge(alpha, solver="cholesky", fit_intercept=False, copy_X=False) for alpha in alphas)
    return np.array([np.square(model.fit(x, y).predict(new_x) - new_y).sum(dtype=float) for model in models])


def sklearn_cholesky_one_thread(*arguments):
    """NumPy's and SciPy's BLAS threads can get in each other's way."""
    with threadpool_limits(1):
        return sklearn_cholesky(*arguments)


def sklearn_svd(x, y, new_x, new_y, alphas):
    """One SVD for all penalties, by giving each a copy of the targets."""
    model = Ridge(np.repeat(alphas, y.shape[1]), solver="svd", fit_intercept=False, copy_X=False)
    predicted = model.fit(x, np.tile(y, len(alphas))).predict(new_x).reshape(len(new_y), len(alphas), -1)
    return np.square(predicted - new_y[:, None]).sum(axis=(0, 2), dtype=float)


def himalaya_svd(x, y, new_x, new_y, alphas):
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    weights = (solve_ridge_svd(x, y, alpha=float(alpha), n_targets_batch=32).numpy() for alpha in alphas)
    return np.array([np.square(new_x @ w - new_y).sum(dtype=float) for w in weights])


def himalaya_path(x, y, new_x, new_y, alphas):
    """Its cross-validated solver, which shares one SVD among the penalties. Only its time is of use here."""
    cv = [(np.arange(len(x)), len(x) + np.arange(len(new_x)))]
    x, y = torch.from_numpy(np.vstack([x, new_x])), torch.from_numpy(np.vstack([y, new_y]))
    solve_ridge_cv_svd(x, y, alphas=torch.from_numpy(alphas), cv=cv, local_alpha=False, n_alphas_batch=1)


def against_rivals(rows, all_of_himalaya):
    data = simulate(rows)
    seconds, result = timed(lambda: repdiag.homomorphism_error(**data), 3)
    bare, _ = timed(lambda: repdiag.homomorphism_error(**data, controls=False, interval=False), 2)
    x, y = np.hstack(data["parts"], dtype=float), data["whole"].astype(float)
    floor, _ = timed(lambda: (x.T @ x, x.T @ y), 3)
    set_backend("torch")
    rivals = Rivals(**data)
    sklearn = (sklearn_cholesky, sklearn_cholesky_one_thread, sklearn_svd)
    estimates = {solver: rivals.estimate(solver) for solver in (*sklearn, himalaya_path)}
    estimates[himalaya_svd] = rivals.estimate(himalaya_svd, penalties=2)
    solvers = [min(sklearn, key=estimates.get)] + [himalaya_svd] * all_of_himalaya
    runs = {solver.__name__: timed(lambda solver=solver: rivals.value(solver)) for solver in solvers}
    fastest = min(*(run[0] for run in runs.values()), estimates[himalaya_svd], estimates[himalaya_path])
    return {
        "rows": rows,
        "repdiag": {"seconds": seconds, "value": result.value, "seconds_for_value_alone": bare},
        "gram_products_seconds": floor,
        **{name: {"seconds": run[0], "value": run[1]} for name, run in runs.items()},
        "estimated_seconds": {solver.__name__: estimate for solver, estimate in estimates.items()},
        "times_as_fast_as_fastest_rival": fastest / seconds,
        "largest_value_difference": max(abs(run[1] - result.value) for run in runs.values()),
    }


def from_disk(rows, parent):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        data = simulate(rows, folder=Path(folder))
        tracemalloc.start()
        seconds, result = timed(lambda: repdiag.homomorphism_error(**data))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return {"rows": rows, "seconds": seconds, "value": result.value, "peak_allocated_mb": peak / 1e6}


def small_calls():
    data = simulate(500, width=24, out=32, shape=(6, 7))
    calls = {"value_alone": {"controls": False, "interval": False}, "linear": {}}
    calls |= {operator: {"operator": operator} for operator in ("bilinear", "mlp")}
    return {
        name: timed(lambda o=o: repdiag.homomorphism_error(**data, **o), 2)[0] for name, o in calls.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000, help="scaling uses 10 times, and disk 50 times")
    parser.add_argument("--all-of-himalaya", action="store_true")
    parser.add_argument("--scratch", help="a folder with 3.1 GB free (default: the temporary folder)")
    options = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    figures = {"cores": os.cpu_count(), "seconds_at_500_rows": small_calls()}
    figures["against_rivals"] = against_rivals(options.rows, options.all_of_himalaya)
    data = simulate(10 * options.rows)
    seconds, _ = timed(lambda: repdiag.homomorphism_error(**data))
    ratio = seconds / figures["against_rivals"]["repdiag"]["seconds"]
    figures["ten_times_the_rows"] = {"seconds": seconds, "times_as_long": ratio}
    figures["from_disk"] = from_disk(50 * options.rows, options.scratch)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
