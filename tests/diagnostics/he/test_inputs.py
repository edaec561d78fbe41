import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from repdiag import InputError, probe
from repdiag.core.errors import collecting

ROWS = 108


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"whole": np.full((ROWS, 2), np.nan)}, r"whole \(shape \(108, 2\)\) has 216 NaN"),
        ({"parts": [np.ones(ROWS), np.full(ROWS, np.inf)]}, r"parts\[1\].*108 NaN or infinite"),
        ({"whole": np.ones((100, 2))}, r"parts\[0\] has 108.*whole has 100"),
        ({"whole": np.full((ROWS, 3), 0.1)}, "whole.*is constant"),
        ({"whole": np.zeros((ROWS, 300))}, "whole.*is constant"),
        ({"parts": np.ones((ROWS, 4))}, r"parts must be a list.*\(108, 4\)"),
        ({"parts": []}, "parts must be a list.*empty"),
        ({"groups": np.arange(ROWS) // 36}, "groups has 3 distinct combinations.*at least 4"),
        ({"groups": np.arange(7)}, "whole has 108, groups has 7"),
        ({"groups": np.ones((ROWS, 3))}, r"groups has shape \(108, 3\).*\(108, 2\)"),
        ({"groups": None}, "groups cannot be None"),
        ({"groups": "row"}, "groups cannot be 'row'"),
        ({"groups": [None, float("nan"), *"ab" * 53]}, "groups has 2 missing values"),
        ({"groups": [(1,), *[(1, 2)] * 107]}, "unequal lengths"),
        ({"groups": np.tile(np.arange(ROWS)[:, None], 2)}, "None of the 108 combinations"),
        ({"groups": "rows", "holdout": "parts"}, r"a column of ids for each part"),
        ({"groups": np.arange(2 * ROWS).reshape(2, -1).T % [2, 5], "holdout": "parts"}, r"\[2, 5\]"),
        ({"operator": "linaer"}, "Did you mean 'linear'"),
        ({"holdout": "words"}, "holdout cannot be"),
        ({"operator": "additive", "whole": np.eye(ROWS)}, r"\[8, 8\] columns and whole has 108"),
        ({"operator": "additive", "whiten": 2}, "whiten cannot be used"),
        ({"whiten": True}, "whiten must be a number"),
        ({"whiten": 9}, "whiten is 9.*only 8 directions"),
        ({"test": np.arange(ROWS)}, "test must be one true or false"),
        ({"test": [True, False]}, r"108 rows.*shape \(2,\)"),
        ({"test": np.zeros(ROWS, bool)}, "test marks 0 of 108"),
        ({"test": np.arange(ROWS) > 5}, "2 distinct combinations outside test"),
        ({"seed": -1}, "seed must be"),
        ({"resolution": 2}, "resolution must be"),
    ],
)
def test_bad_input_is_named_with_its_sizes(grid, he, options, message):
    with pytest.raises(InputError, match=message):
        he(grid(), **options)


def test_ids_come_back_as_the_plain_values_that_went_in(grid, he):
    codes = grid(noise=0.3)
    expected = he(codes)
    mixed = [("abcdef"[a], int(b)) for a, b in codes.groups]
    for groups in (mixed, pd.DataFrame(mixed), pd.Series(mixed)):
        result = he(codes, groups=groups)
        assert result.value == expected.value
        assert json.dumps(result.by_group["group"][1]) == '["a", 1]'
    assert he(codes, groups=[f"{a}{b}" for a, b in mixed]).by_group["group"][1] == "a1"
    assert type(he(codes, groups=codes.groups @ [6, 1]).by_group["group"][1]) is int


@pytest.mark.parametrize("operator", ["linear", "bilinear", "mlp", "additive"])
def test_inputs_and_global_random_state_are_left_alone(grid, he, operator):
    codes = grid((3, 4), style=0.3, noise=0.3)
    for array in (*codes.parts, codes.whole):
        array.flags.writeable = False
    state = np.random.get_state()[1].copy()
    first, second = (he(codes, operator=operator, controls=True, interval=True) for _ in range(2))
    assert first.to_frame().equals(second.to_frame())
    assert first.ci[0] < first.value < first.ci[1]
    assert (np.random.get_state()[1] == state).all()


def test_the_result_shows_itself(grid, he):
    result = he(grid(noise=0.3), controls=True, interval=True)
    assert f"value={result.value:.4g}" in repr(result)
    assert "random parts" in result._repr_html_()
    widths = [bar.get_width() for bar in result.plot().patches]
    assert widths == [result.value, *result.without, result.random_parts]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.value = 0


def test_the_test_rows_may_be_named_by_their_combinations(grid, he):
    codes = grid(style=0.5, noise=0.5)
    named = [(0, 1), (2, 2)]
    mask = [tuple(ids) in named for ids in codes.groups]
    assert he(codes, test=named).value == he(codes, test=mask).value
    with collecting():
        scores = [
            probe(codes.whole, codes.whole[:, 0] ** 3, codes.groups, test=t).score for t in (named, mask)
        ]
    assert scores[0] == scores[1]
