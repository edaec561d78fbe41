import numpy as np
import pandas as pd
import pytest
import torch

from repdiag import Codes, InputError

A, B, WHOLE = np.random.default_rng(0).normal(size=(3, 6, 4))
IDS = np.stack([np.arange(6) // 2, np.arange(6) % 2], axis=1)


def test_one_list_of_parts_serves_every_site():
    codes = Codes([A, B], {"early": WHOLE, "late": WHOLE.reshape(6, 2, 2)}, IDS)
    assert codes.sites == ("early", "late")
    np.testing.assert_array_equal(codes.parts["late"][1], B)
    np.testing.assert_array_equal(codes.whole["late"], WHOLE)
    assert not codes.heldout.any()


def test_bfloat16_keeps_its_values_and_its_resolution():
    whole = torch.tensor(WHOLE, requires_grad=True).bfloat16()
    codes = Codes([A, B], whole, IDS)
    np.testing.assert_array_equal(codes.whole["codes"], whole.detach().float())
    assert codes.resolution["codes"] == 2**-7


def test_ids_may_come_from_a_data_frame():
    frame = pd.DataFrame({"colour": list("rrggbb"), "size": [1, 2] * 3})
    assert Codes([A, B], WHOLE, frame).groups[3].tolist() == ["g", "2"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parts": [A, B[:5]]}, r"has 6.*parts\[1\] has 5"),
        ({"parts": A}, "must be a list"),
        ({"parts": {"other": [A, B]}}, "sites"),
        ({"whole": np.where(WHOLE > 1, np.nan, WHOLE)}, r"shape \(6, 4\).*NaN"),
        ({"whole": [["a"]] * 6}, "real numbers"),
        ({"groups": IDS[:4]}, "groups has 4"),
        ({"groups": np.zeros((6, 3))}, r"\(6, 2\)"),
        ({"labels": {"kind": ["a", None, "b", "a", "b", "a"]}}, "1 missing"),
        ({"heldout": [0, 1, 2, 3, 4, 5]}, "true or false"),
        ({"part_names": ["one"]}, "1 names for 2 parts"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        Codes(**{"parts": [A, B], "whole": WHOLE, "groups": IDS} | changes)
