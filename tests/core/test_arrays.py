"""Every container of numbers gives the numbers that it holds, or an error that says why not."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import repdiag
from repdiag import Codes, InputError
from repdiag.core.arrays import as_matrix, require_same_order, resolution

X = np.random.default_rng(0).integers(-8, 8, size=(12, 3)).astype(np.float32) / 4
CONTAINERS = {
    "nullable": lambda: pd.DataFrame(X).astype("Float32"),
    "objects": lambda: X.astype(object),
    "column of vectors": lambda: pd.Series(list(X)),
    "column of tuples": lambda: pd.Series(list(map(tuple, X))),
    "column of tensors": lambda: pd.Series(list(torch.tensor(X))),
    "nothing masked": lambda: np.ma.masked_invalid(X),
    "scipy sparse": lambda: scipy.sparse.csr_matrix(X),
    "pandas sparse": lambda: pd.DataFrame(X).astype(pd.SparseDtype("float32", 0)),
    "torch sparse": lambda: torch.tensor(X).to_sparse(),
    "rows with gradients": lambda: list(torch.tensor(X, requires_grad=True).bfloat16()),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_container_gives_its_numbers(container):
    codes = Codes([X], CONTAINERS[container](), "rows")
    np.testing.assert_array_equal(codes.whole["codes"], X)


def test_a_container_keeps_its_float_type():
    assert resolution(CONTAINERS["nullable"]()) == resolution(CONTAINERS["scipy sparse"]()) == 2**-23
    assert resolution(CONTAINERS["rows with gradients"]()) == 2**-7


def test_dummies_beside_numbers_are_numbers():
    frame = pd.DataFrame({"size": [0.5, 2.0], "red": [True, False]})
    assert as_matrix(frame, "codes").tolist() == [[0.5, 1], [2, 0]]


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (np.ma.masked_array(X, np.eye(12, 3)), "3 masked values"),
        (list(np.ma.masked_array(X, np.eye(12, 3))), "masked values"),
        (pd.DataFrame(X).astype("Float32").mask(np.eye(12, 3) > 0), "3 NaN"),
        (pd.DataFrame(X).assign(word="a"), "real numbers"),
        (pd.Series([X[0], X[1, :2]]), "not a rectangular array"),
    ],
)
def test_what_cannot_be_honoured_is_named(codes, message):
    with pytest.raises(InputError, match=f"codes.*{message}"):
        repdiag.effective_rank(codes)


@pytest.mark.parametrize(
    ("first", "second", "refused"),
    [
        ([0, 1, 2], [2, 0, 1], True),
        (["a", "b", "c"], ["b", "c", "d"], True),
        ([(0, 1), (1, 0), (1, 1)], [(1, 1), (0, 1), (1, 0)], True),
        ([2, 0, 1], [2, 0, 1], False),
        ([0, 1, 0], [0, 1, 2], False),  # two tables that were joined
        ([0, 1, 2], [1, 2, 7], False),  # a filtered table, and fresh values for its rows
        ([(0, 1), (1, 0), (1, 1)], [0, 1, 2], False),
    ],
)
def test_indexes_that_disagree(first, second, refused):
    a, b = (pd.Series([1, 2, 3], index=pd.Index(index)) for index in (first, second))
    with pytest.raises(InputError, match="different positions") if refused else contextlib.nullcontext():
        require_same_order(a=a, b={"site": [b]})


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda x, ids, mask: repdiag.homomorphism_error([x, x**2], x**3, groups=ids),
        lambda x, ids, mask: repdiag.probe(x, ids["a"]),
        lambda x, ids, mask: repdiag.description_length(x, ids["a"]),
        lambda x, ids, mask: repdiag.cka(x, ids),
        lambda x, ids, mask: repdiag.topographic_similarity(ids, x),
        lambda x, ids, mask: repdiag.tree_reconstruction_error(x, groups=ids),
        lambda x, ids, mask: repdiag.check_split(ids, mask),
        lambda x, ids, mask: repdiag.cell_accuracy(ids, mask, mask),
        lambda x, ids, mask: repdiag.split_factors({"a": ids["a"], "mask": mask}),
        lambda x, ids, mask: Codes([x, x], x, ids),
    ],
)
def test_every_function_refuses_indexes_in_another_order(call):
    ids = pd.DataFrame([(a, b) for a in range(5) for b in range(5)], columns=["a", "b"])
    x, mask = pd.DataFrame(np.random.default_rng(0).normal(size=(25, 4))), ids["a"] == ids["b"]
    call(x, ids, mask)
    with pytest.raises(InputError, match="different positions"):
        call(x, ids[::-1], mask)


def test_compositions_refuse_texts_in_another_order():
    table = pd.DataFrame({"a": ["red", "big"], "b": ["car", "dog"]})
    with pytest.raises(InputError, match=r"indexes of parts\[0\] and groups"):
        repdiag.Compositions([table["a"], table["b"]], table["a"] + table["b"], table[::-1])
