import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from repdiag import InputError, RepdiagWarning, check_split
from repdiag.core.errors import collecting
from repdiag.diagnostics.factors import design
from repdiag.diagnostics.factors.suggest_combinations import suggest_combinations

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
DIAGONAL = [(k, k) for k in range(6)]
TRAINED = pd.DataFrame({"shape": ["cube", "ball", "cone"], "colour": ["red", "blue", "green"]})


@pytest.mark.parametrize("seed", range(5))
def test_five_suggestions_join_a_diagonal_of_six(seed):
    suggestions = suggest_combinations(DIAGONAL, 5, seed=seed)
    grid = list(itertools.product(range(6), repeat=2))
    trained = {*DIAGONAL, *suggestions.cells}
    assert check_split(grid, [cell not in trained for cell in grid]).undetermined == ()
    assert (suggestions.undetermined_before, suggestions.undetermined_after) == (30, 0)


def summed_leverage(trained, targets, sizes):
    def row(cell):
        parts = [np.eye(size)[value] for size, value in zip(sizes, cell, strict=True)]
        pairs = [0.7 * np.outer(a, b).ravel() for a, b in itertools.combinations(parts, 2)]
        return np.concatenate(parts + pairs * (len(sizes) > 2))

    x, t = (np.array([row(cell) for cell in cells]) for cells in (trained, targets))
    return np.trace(t @ np.linalg.solve(x.T @ x + 0.1 * np.eye(x.shape[1]), t.T))


@pytest.mark.parametrize("share", [0, 0.8])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("sizes", [(4, 5), (4, 4, 3), (2, 2, 2, 3)])
@pytest.mark.parametrize("dense", [0, 1000])
def test_each_suggestion_is_the_best_by_brute_force(sizes, named, share, dense, monkeypatch):
    """Few trained cells and many are solved in different ways."""
    monkeypatch.setattr(design, "_DENSE_UP_TO", dense)
    monkeypatch.setattr(design, "_COLUMNS_AT_ONCE", 3)
    monkeypatch.setattr(design, "_ROWS_AT_ONCE", 5)
    trained = [tuple(k % size for size in sizes) for k in range(max(sizes))]
    others = [cell for cell in itertools.product(*map(range, sizes)) if cell not in trained]
    trained += others[: int(share * (len(others) - 9))]
    rest = [cell for cell in itertools.product(*map(range, sizes)) if cell not in trained]
    targets = rest[::4] if named else rest
    candidates = [cell for cell in rest if not named or cell not in targets]
    with collecting():
        suggestions = suggest_combinations(trained, 6, *((targets, candidates) if named else ()))
    assert suggestions.leverage_before * len(targets) == pytest.approx(
        summed_leverage(trained, targets, sizes)
    )
    for cell, leverage in zip(suggestions.cells, suggestions.to_frame()["leverage"], strict=True):
        after = {other: summed_leverage([*trained, other], targets, sizes) for other in candidates}
        assert after[cell] == pytest.approx(min(after.values())) == leverage * len(targets)
        trained.append(cell)
        candidates.remove(cell)


def test_the_seed_alone_breaks_ties():
    cells = [suggest_combinations(DIAGONAL, 5, seed=seed).cells for seed in range(4)]
    assert len(set(cells)) == 4
    assert suggest_combinations(3 * DIAGONAL[::-1], 8, seed=2).cells[:5] == cells[2]


def test_cells_are_read_by_name_and_given_in_the_users_values():
    candidates = pd.DataFrame({"colour": ["red", "red", "red"], "shape": ["cube", "cone", "ball"]})
    suggestions = suggest_combinations(TRAINED, 1, [{"colour": "blue", "shape": "cube"}], candidates)
    assert suggestions.cells == (("ball", "red"),)
    assert suggestions.to_frame().iloc[0, :3].to_dict() == {
        "shape": "ball",
        "colour": "red",
        "undetermined": 0,
    }
    curve = suggestions.plot(Figure().subplots()).lines[0].get_ydata()
    assert curve.tolist() == [suggestions.leverage_before, suggestions.leverage_after]


def test_a_target_with_a_new_value_is_reached_through_a_candidate_that_has_it():
    with pytest.warns(RepdiagWarning, match="groups lacks: shape = 'ring'"):
        suggestions = suggest_combinations(
            {"shape": ["cube", "cube"], "hue": np.float32([0.1, 0.3])},
            1,
            targets=[("ring", 0.1)],
            candidates=[("ring", 0.3)],
        )
    assert (suggestions.undetermined_before, suggestions.undetermined_after) == (1, 0)


@pytest.mark.parametrize("new", [1, "none"])
def test_a_float_is_still_named_as_it_prints_beside_a_new_value_of_another_type(new):
    trained = {"shape": ["cube", "cube", "ball"], "hue": np.float32([0.1, 0.3, 0.1])}
    with pytest.warns(RepdiagWarning, match="groups lacks"):
        suggestions = suggest_combinations(trained, 2, [("ball", 0.3)], [("ball", 0.3), ("ball", new)])
    assert suggestions.cells == (("ball", float(np.float32(0.3))), ("ball", new))


def test_what_stays_undetermined_is_said_with_its_fix():
    with pytest.warns(RepdiagWarning, match="still undetermined.*Raise count"):
        suggest_combinations(DIAGONAL, 4)
    with collecting():
        suggestions = suggest_combinations(DIAGONAL, 3, candidates=[(0, 1), (1, 1)])
    assert suggestions.cells == ((0, 1),)
    assert "only 1 candidates" in suggestions.warnings[0]
    assert "together would leave 28" in suggestions.warnings[1]


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        (TRAINED[["shape"]], {}, "Pass two factors or more"),
        ([(0, 0), (0, 1), (1, 0), (1, 1)], {}, "No candidates are left.*only the training rows"),
        (TRAINED, {"candidates": TRAINED}, "No candidates are left: groups has every cell in candidates"),
        (TRAINED, {"candidates": []}, "candidates must list.*empty"),
        (TRAINED, {"candidates": [("cube", None)]}, "missing value for 'colour'"),
        (TRAINED, {"candidates": [("cube", pd.NA)]}, "missing value for 'colour'"),
        (
            TRAINED,
            {"targets": [("cube", "bleu")]},
            "list cells that have it in candidates. Did you mean 'blue'",
        ),
        (TRAINED, {"count": 0}, "count must be a whole number"),
        (TRAINED, {"count": 1001}, "limit is 1,000"),
        ([(k, k, k, k) for k in range(1000)], {}, "limit is 500,000"),
        ([(k, k) for k in range(6000)], {"targets": [(0, 1)], "candidates": [(1, 0)]}, "limit is 50,000,000"),
    ],
)
def test_what_cannot_be_suggested_names_the_fix(factors, options, message):
    with pytest.raises(InputError, match=message):
        suggest_combinations(factors, **{"count": 2} | options)


@pytest.mark.parametrize(
    "values", [[1, 10, "control"], pd.date_range("2024-01-01", periods=3), pd.cut([1, 5, 9], [0, 3, 6, 10])]
)
def test_values_of_any_type_are_recognised_and_come_back_whole(values):
    trained = pd.DataFrame({"level": values, "line": list("abc")})
    grid = trained[["level"]].merge(trained[["line"]], how="cross")
    cells = suggest_combinations(trained, 6, candidates=grid).cells
    assert set(cells) == set(grid.itertuples(index=False)) - set(trained.itertuples(index=False))


def test_a_column_of_file_names_is_pointed_out():
    rows = {"colour": ["red", "blue"] * 30, "file": [f"{row}.png" for row in range(60)]}
    with pytest.warns(RepdiagWarning, match="'file' has another value in nearly every row"):
        suggest_combinations(rows, 60)
