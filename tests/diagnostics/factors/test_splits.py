import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from repdiag import InputError, RepdiagWarning, cell_accuracy, check_split, split_factors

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
    assert split.undetermined == ()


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
    with pytest.warns(RepdiagWarning, match="do not determine"):
        split = split_factors([("a", 1), ("a", 2), ("b", 1)], heldout=[("a", 1)])
    assert split.heldout.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("factors", "heldout", "message"),
    [
        (GRID, [True, False], "each of the 18 rows"),
        (GRID, range(18), "one true or false.*starts with"),
        (GRID, ["test"] * 18, "one true or false.*holds 'test'"),
        (GRID, 0.25, "pass split_factors"),
        (GRID, [False] * 18, "true for 0 of 18"),
        ({"a": ["x", None], "b": [1, 2]}, [0, 1], r"groups\['a'\] has 1 missing.*row 1"),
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
        {("cube", "blue")},
        pd.Series([("cube", "blue")]),
        BLUE_CUBES,
        BLUE_CUBES.tolist(),
        torch.tensor(BLUE_CUBES.tolist()),
    ],
)
def test_cells_of_the_users_choice(cells):
    assert (split_factors(GRID, heldout=cells).heldout == BLUE_CUBES).all()
    assert (check_split(GRID, cells).heldout == BLUE_CUBES).all()
    assert cell_accuracy(GRID, ~BLUE_CUBES, cells).gap == 1


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sets(st.tuples(*[st.integers(0, 3)] * 3), min_size=4, max_size=9), st.integers(1, 6))
def test_a_split_is_found_exactly_when_the_rank_leaves_cells_to_spare(cells, count):
    def rank(some):
        return np.linalg.matrix_rank(np.eye(4)[np.array(some)].reshape(len(some), -1))

    cells = sorted(cells)
    if count <= len(cells) - rank(cells):
        split = split_factors(cells, heldout=count)
        assert (split.ok, len(split.heldout_cells), rank(split.train_cells)) == (True, count, rank(cells))
    else:
        with pytest.raises(InputError, match="cannot be split"):
            split_factors(cells, heldout=count)


def test_a_large_grid_is_split():
    cells = np.indices((30, 30, 20)).reshape(3, -1).T
    with warnings.catch_warnings(action="error"):
        assert split_factors(cells, heldout=0.5).heldout.sum() == 9000


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        (GRID, {"heldout": 7}, "'shape' has 3 values. Hold out at most 4"),
        (GRID.assign(id=range(18)), {}, "'id' has 18 values"),
        (GRID.assign(colour="red"), {}, "'colour' has 1"),
        (
            GRID,
            {"heldout": [("cube", c) for c in ("red", "blue", "green")]},
            "never trained on: shape = cube",
        ),
        (GRID, {"heldout": [("cube", "bleu")]}, "Did you mean.*blue"),
        (GRID, {"heldout": ("cube", "blue")}, "each with a value for 'shape', 'colour'"),
        (GRID, {"heldout": []}, "empty"),
        (GRID, {"heldout": 1.0}, "share between 0 and 1"),
        (GRID, {"heldout": GRID.index == 0}, "training and held-out rows: cube / red"),
        (GRID, {"seed": -1}, "seed"),
    ],
)
def test_a_grid_that_cannot_be_split_says_why(factors, options, message):
    with pytest.raises(InputError, match=message):
        split_factors(factors, **options)


def pairs(digits, colours):
    return pd.DataFrame(itertools.product(range(digits), range(colours)), columns=["digit", "colour"])


@pytest.mark.parametrize(
    ("trained", "cause"),
    [
        (lambda digit, colour: digit == colour, "colour always follows digit"),
        (
            lambda digit, colour: (digit < 1) == (colour < 2),
            "digit = 0 and colour = 0, 1 occur only with each",
        ),
    ],
)
def test_a_split_that_leaves_cells_undetermined_is_not_ok(trained, cause):
    factors = pairs(4, 4)
    with pytest.warns(RepdiagWarning, match=cause):
        split = check_split(factors, ~trained(factors["digit"], factors["colour"]))
    assert not split.ok
    assert (split.undetermined, split.leverage) == (split.heldout_cells, {})


def test_the_factor_that_follows_is_the_one_that_the_other_gives_away():
    factors = pairs(2, 4)
    with pytest.warns(RepdiagWarning, match="4 of the 4 held-out.*digit always follows colour"):
        check_split(factors, factors["digit"] != factors["colour"] % 2)


def test_three_factors_can_be_joined_in_pairs_and_still_undetermined():
    with pytest.warns(RepdiagWarning, match="every two factors are joined"):
        split = check_split([(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)], [(1, 1, 0)])
    assert split.undetermined == ((1, 1, 0),)


def test_a_cell_with_an_uncovered_value_is_undetermined_and_warned_of_once():
    with pytest.warns(RepdiagWarning):
        split = check_split({"shape": ["cube", "ball", "cone"]}, [0, 0, 1])
    assert (split.undetermined, len(split.warnings)) == ((("cone",),), 1)
    assert len(split.plot(Figure().subplots()).collections) == 2


def test_leverage_grows_along_a_chain():
    factors = pairs(5, 5)
    split = check_split(factors, ~(factors["colour"] - factors["digit"]).isin([0, 1]))
    along = [split.leverage[digit, 0] for digit in range(1, 5)]
    assert along == sorted(set(along))
    frame = split.to_frame().set_index(["digit", "colour"])
    assert frame["determined"].all()
    assert frame["leverage"].dropna().to_dict() == split.leverage


def test_split_factors_keeps_a_chain_through_all_values():
    assert all(split_factors(pairs(5, 5), heldout=16, seed=seed).ok for seed in range(10))
    for count in (17, 22, 30):
        with pytest.raises(InputError, match="Hold out at most 16"):
            split_factors(pairs(5, 5), heldout=count)


def test_the_plot_puts_each_cell_in_its_place():
    factors = [("a", "x"), ("a", "y"), ("b", "y"), ("c", "z"), ("b", "x"), ("c", "x"), ("c", "z")]
    with pytest.warns(RepdiagWarning):
        ax = check_split(factors, [0, 0, 0, 0, 1, 1, 1]).plot(Figure().subplots())
    drawn = {}
    for squares in ax.collections:
        centres = [path.vertices[:4].mean(axis=0).round().astype(int) for path in squares.get_paths()]
        names = [ax.get_yticklabels()[y].get_text() + ax.get_xticklabels()[x].get_text() for x, y in centres]
        drawn[squares.get_label()] = names
    assert drawn == {
        "trained": ["ax", "ay", "by"],
        "held out, determined (leverage)": ["bx"],
        "held out, undetermined": ["cx"],
        "on both sides": ["cz"],
    }
    assert [text.get_text() for text in ax.texts] == ["2.6"]


@pytest.mark.parametrize(
    ("hues", "named", "position"),
    [
        (np.arange(5) * 0.1, 0.3, 3),
        (np.arange(5, dtype=np.float32) / 10, 0.3, 3),
        (np.arange(5) / 10, np.float32(0.3), 3),
        (np.arange(5) / 3, 0.666667, 2),
        (np.arange(5) * 0.1 - 0.3, 0, 3),
        (np.float32([100.1, 100.2, 100.3]), 100.3, 2),
    ],
)
def test_a_float_is_named_as_it_prints(hues, named, position):
    factors = {"hue": np.repeat(hues, 2), "shape": [0, 1] * len(hues)}
    assert np.flatnonzero(split_factors(factors, heldout=[(named, 0)]).heldout).tolist() == [2 * position]


@pytest.mark.parametrize(("hues", "named"), [([0.1, 0.2], 0.1001), ([1e-8, 1e-7], 2e-8), ([0.1, 0.2], "0.1")])
def test_a_float_that_is_merely_near_names_nothing(hues, named):
    with pytest.raises(InputError, match="no row of groups has that cell"):
        split_factors(list(itertools.product(hues, "ab")), heldout=[(named, "a")])


def test_one_number_rounded_in_two_ways_is_pointed_out():
    with pytest.warns(RepdiagWarning, match="both 0.3 and 0.30000000000000004"):
        split_factors(list(itertools.product([0.3, 0.1 + 0.2], "ab")), heldout=1)
