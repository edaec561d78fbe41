import itertools
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import repdiag


@pytest.fixture
def grid():
    """Makes codes on a grid: linear in the parts, with noise and a deviation for each combination."""

    def make(shape=(6, 6), *, ids=None, rows=3, width=8, out=8, style=0.0, noise=0.0, lookup=0.0, seed=0):
        rng = np.random.default_rng(seed)
        ids = np.array(list(itertools.product(*map(range, shape))) if ids is None else ids)
        group = np.repeat(np.arange(len(ids)), rows)
        parts = [rng.normal(size=(slot.max() + 1, width))[slot[group]] for slot in ids.T]
        parts = [part + style * rng.normal(size=part.shape) for part in parts]
        x = np.hstack(parts)
        signal = x @ rng.normal(size=(x.shape[1], out))
        signal /= np.sqrt(signal.var(axis=0).mean())
        whole = (
            signal + noise * rng.normal(size=signal.shape) + lookup * rng.normal(size=(len(ids), out))[group]
        )
        return SimpleNamespace(parts=parts, whole=whole, groups=ids[group], rng=rng)

    return make


@pytest.fixture
def he():
    """HE of such codes, bare unless asked otherwise, with its warnings left in the result."""

    def measure(codes, **options):
        given = {"parts": codes.parts, "whole": codes.whole, "groups": codes.groups}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", repdiag.RepdiagWarning)
            return repdiag.homomorphism_error(**given | {"controls": False, "interval": False} | options)

    return measure


@pytest.fixture
def triangle():
    return [(a, b) for a in range(10) for b in range(a)]
