import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from repdiag import InputError, RepdiagWarning, check_split, split_factors

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
GRID = pd.DataFrame(
    2 * list(itertools.product(["cube", "sphere", "cone"], ["red", "blue", "green"])),
    columns=["shape", "colour"],
)
BLUE_CUBES = (GRID["shape"] == "cube") & (GRID["colour"] == "blue")


def test_a_clean_split_passes():
    split = check_split(GRID, BLUE_CUBES)
    assert (split.ok, split.leaked, split.uncovered, split.warnings) == (True, (), (), ())
    assert split.heldout_cells == (("cube", "blue"),)
    assert len(split.train_cells) == 8
    assert split.to_frame()[["train_rows", "heldout_rows"]].sum().tolist() == [16, 2]
    assert len(split.plot(Figure().subplots()).patches) == 18


def test_leaked_cells_and_uncovered_values_are_named():
    heldout = (GRID["shape"] == "cone") | (GRID.index == 0)
    with pytest.warns(RepdiagWarning):
        split = check_split(GRID, heldout)
    assert (split.ok, split.leaked, split.uncovered) == (False, (("cube", "red"),), (("shape", "cone"),))
    assert "cube / red" in split.warnings[0]
    assert "shape = cone" in split.warnings[1]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_a_value_must_be_covered_in_its_own_factor(form):
    with pytest.warns(RepdiagWarning):
        split = check_split(form([(2, 1), (1, 0), (2, 2)]), [0, 0, 1])
    assert (split.leaked, split.uncovered) == ((), (("factor 1", 2),))


def test_numbers_beside_text_stay_numbers():
    assert split_factors([("a", 1), ("a", 2), ("b", 1)], heldout=[("a", 1)]).heldout.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("factors", "heldout", "message"),
    [
        (GRID, [True, False], "each of the 18 rows"),
        (GRID, range(18), "one true or false.*starts with"),
        (GRID, ["test"] * 18, "one true or false.*starts with"),
        (GRID, [False] * 18, "true for 0 of 18"),
        ({"a": ["x", None], "b": [1, 2]}, [0, 1], r"factors\['a'\] has 1 missing.*row 1"),
        ({"a": ["x", np.nan], "b": [1, 2]}, [0, 1], "row 1"),
        ({"a": [1], "b": [1, 2]}, [0, 1], "has 1.*has 2"),
        ([1, 2], [0, 1], r"\[n, k\] array"),
        ({}, [], "empty"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], "twice"),
    ],
)
def test_bad_input_is_named(factors, heldout, message):
    with pytest.raises(InputError, match=message):
        check_split(factors, heldout)


def test_chosen_cells_are_spread_over_the_values_and_depend_on_the_seed_alone():
    splits = [split_factors(GRID, heldout=3, seed=seed) for seed in range(10)]
    assert all(min(len(set(values)) for values in zip(*s.heldout_cells, strict=True)) >= 2 for s in splits)
    assert len({split.heldout_cells for split in splits}) > 3
    assert split_factors(GRID[::-1], heldout=1 / 3, seed=4).heldout_cells == splits[4].heldout_cells


@pytest.mark.parametrize(
    "cells",
    [
        [("cube", "blue")],
        [{"colour": "blue", "shape": "cube"}],
        GRID[BLUE_CUBES],
        GRID[BLUE_CUBES].to_numpy(),
    ],
)
def test_cells_of_the_users_choice(cells):
    assert (split_factors(GRID, heldout=cells).heldout == BLUE_CUBES).all()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sets(st.tuples(*[st.integers(0, 3)] * 3), min_size=4, max_size=9), st.integers(1, 6))
def test_a_split_is_found_exactly_when_brute_force_finds_one(cells, count):
    def values(some):
        return {pair for cell in some for pair in enumerate(cell)}

    cells = sorted(cells)
    kept = itertools.combinations(cells, max(0, len(cells) - count))
    if any(values(some) == values(cells) for some in kept):
        split = split_factors(cells, heldout=count)
        assert (len(split.heldout_cells), values(split.train_cells)) == (count, values(cells))
    else:
        with pytest.raises(InputError, match=r"cannot be split.*'factor \d'"):
            split_factors(cells, heldout=count)


def test_a_large_grid_is_split():
    cells = np.indices((30, 30, 20)).reshape(3, -1).T
    with warnings.catch_warnings(action="error"):
        assert split_factors(cells, heldout=0.5).heldout.sum() == 9000


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        (GRID, {"heldout": 7}, "'shape' has 3 values. Hold out at most 6"),
        (GRID.assign(id=range(18)), {}, "'id' has 18 values"),
        (GRID.assign(colour="red"), {}, "'colour' has 1"),
        (GRID, {"heldout": [("cube", c) for c in ("red", "blue", "green")]}, "never sees shape = cube"),
        (GRID, {"heldout": [("cube", "bleu")]}, "Did you mean.*blue"),
        (GRID, {"heldout": ("cube", "blue")}, "each with a value for 'shape', 'colour'"),
        (GRID, {"heldout": []}, "empty"),
        (GRID, {"heldout": 1.0}, "share between 0 and 1"),
        (GRID, {"seed": -1}, "seed"),
    ],
)
def test_a_grid_that_cannot_be_split_says_why(factors, options, message):
    with pytest.raises(InputError, match=message):
        split_factors(factors, **options)
