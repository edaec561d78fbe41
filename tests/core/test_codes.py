import numpy as np
import pandas as pd
import pytest
import torch

from repdiag import Codes, InputError, homomorphism_error
from repdiag.runs.serialization import pack_codes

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
    assert Codes([A, whole], WHOLE, IDS).resolution["codes"] == 2**-7


def test_ids_may_come_from_a_data_frame():
    frame = pd.DataFrame({"colour": list("rrggbb"), "size": [1, 2] * 3})
    codes = Codes([A, B], {0: WHOLE}, frame, labels=frame, part_names=frame.columns)
    assert codes.groups[3].tolist() == ["g", "2"]
    assert codes.labels["size"].tolist() == [1, 2] * 3
    assert (codes.sites, codes.part_names) == (("0",), ("colour", "size"))


def test_a_tensor_leaves_its_device_before_any_cast():
    class LikeMps(torch.Tensor):
        """Has no float64, and gives no NumPy array, until it is moved to the CPU."""

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            assert function.__name__ not in ("numpy", "__array__")
            result = super().__torch_function__(function, types, args, kwargs)
            assert getattr(result, "dtype", None) != torch.float64
            with torch._C.DisableTorchFunctionSubclass():
                return result.as_subclass(torch.Tensor) if function.__name__ == "cpu" else result

    a, b, whole = torch.randn(3, 40, 4, generator=torch.Generator().manual_seed(0))
    with pytest.raises(AssertionError):
        a.as_subclass(LikeMps).double()
    moved = homomorphism_error([a.as_subclass(LikeMps), b], whole.as_subclass(LikeMps), groups="rows")
    assert moved.value == homomorphism_error([a, b], whole, groups="rows").value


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
        ({"labels": {"kind": ["a", np.nan, "b", "a", "b", "a"]}}, "1 missing"),
        ({"groups": [("a", "x"), (np.nan, "y")] * 3}, "3 missing.*row 1"),
        ({"labels": {"kind": np.eye(6)}}, "argmax"),
        ({"heldout": [0, 1, 2, 3, 4, 5]}, "true or false"),
        ({"part_names": ["one"]}, "1 names for 2 parts"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        Codes(**{"parts": [A, B], "whole": WHOLE, "groups": IDS} | changes)


@pytest.mark.parametrize(
    ("groups", "heldout"),
    [
        ([("red", 1), ("red", 2), ("blue", 1), ("red", 2)], [("red", 2)]),
        (np.array([[0, 0], [0, 1], [1, 0], [0, 1]]), {(0, 1)}),
        (np.array([[0, 0], [0.1 + 0.2, 1], [1, 0], [0.1 + 0.2, 1]]), [[0.3, 1]]),
        (["a b", "a c", "b b", "a c"], ["a c"]),
        ([1, 0, 2, 3], [0, 1, 0, 1]),
    ],
)
def test_heldout_may_name_combinations(groups, heldout):
    whole = np.arange(8.0).reshape(4, 2)
    assert Codes([whole, whole], whole, groups, heldout=heldout).heldout.tolist() == [0, 1, 0, 1]
    assert not Codes([whole, whole], whole, groups, heldout=[]).heldout.any()


@pytest.mark.parametrize(
    ("heldout", "message"),
    [
        ([(1, 1)], "no row"),
        ([(0, 1, 0)], r"such as \(0, 0\)"),
        (["a", "b"], "such as"),
        (0.5, "split_factors"),
    ],
)
def test_heldout_that_names_nothing_is_refused(heldout, message):
    whole = np.arange(6.0).reshape(3, 2)
    with pytest.raises(InputError, match=message):
        Codes([whole, whole], whole, [(0, 0), (0, 1), (1, 0)], heldout=heldout)


def test_long_doubles_are_read_as_doubles_and_can_be_saved():
    a, b, whole, ids = (array.astype(np.longdouble) for array in (A, B, WHOLE, IDS))
    codes = Codes([a, b], whole, ids, labels={"size": a[:, 0]}, answers=ids)
    assert pack_codes(codes) == pack_codes(
        Codes([A, B], WHOLE, IDS * 1.0, labels={"size": A[:, 0]}, answers=IDS * 1.0)
    )


@pytest.mark.parametrize(
    ("sizes", "named"), [([1.0, 2, 3], 3), ([1, 2, 3], 3.0), ([0.1, 0.2, 0.1 + 0.2], 0.3)]
)
def test_a_held_out_number_is_found_beside_text(sizes, named):
    groups = {"size": np.repeat(sizes, 2), "colour": ["red", "blue"] * 3}
    assert Codes([A, B], WHOLE, groups, heldout=[(named, "red")]).heldout.tolist() == [0, 0, 0, 0, 1, 0]


def test_later_answers_in_two_orders_are_refused():
    answers = pd.DataFrame(IDS)
    with pytest.raises(InputError, match="different positions"):
        Codes([A, B], WHOLE, IDS).with_answers(answers, correct=(answers[0] > 0)[::-1])
