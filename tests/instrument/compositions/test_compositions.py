import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import repdiag
from repdiag import Compositions, InputError, combine
from repdiag.instrument.compositions import encode_compositions
from repdiag.instrument.runner import RunOptions


def counting(model):
    rows = []
    model.register_forward_hook(lambda module, args, output: rows.append(len(output)))
    return rows


def test_combine_lines_up_parts_wholes_and_ids():
    data = combine(
        ["a", "{b}"], ["x", "y"], template="{1} is {0}", heldout=[("a", "y")], part_names=["p", "q"]
    )
    assert data.whole == ["x is a", "y is a", "x is {b}", "y is {b}"]
    assert data.groups.T.tolist() == data.parts == [data.labels["p"], data.labels["q"]]
    assert data.heldout.tolist() == [False, True, False, False]
    assert combine(["a"], ["b"], ["c", "d"]).whole == ["a b c", "a b d"]


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        ([["a"]], {}, "two lists"),
        ([["a"], "{} {}"], {}, "template="),
        ([["a"], []], {}, "one text or more"),
        ([["a", "a"], ["b"]], {}, "more than once"),
        ([["a"], ["b"]], {"template": "{}"}, "each of the 2 lists"),
        ([["a"], ["b"]], {"template": "{} {} {}"}, "each of the 2 lists"),
        ([["red"], ["b"]], {"heldout": [("rad", "b")]}, "Did you mean 'red'"),
        ([["a"], ["b", "c"]], {"heldout": [True, False]}, "must list combinations"),
        ([list(map(str, range(200)))] * 3, {}, "8,000,000 combinations"),
    ],
)
def test_combine_refuses(lists, options, message):
    with pytest.raises(InputError, match=message):
        combine(*lists, **options)


def test_unequal_rows_are_refused_before_any_model_runs():
    with pytest.raises(InputError, match=r"parts\[0\] has 5, whole has 6"):
        Compositions([torch.zeros(5, 2)], torch.zeros(6, 2), groups="rows")
    with pytest.raises(InputError, match=r"labels\['y'\] has 2"):
        Compositions([torch.zeros(6, 2)], torch.zeros(6, 2), groups="rows", labels={"y": [0, 1]})


def test_each_distinct_text_is_run_once(codes_of, tokenizer):
    model = nn.Embedding(22, 3)
    rows = counting(model)
    codes = codes_of(model, combine(["w1", "w2", "w3"], ["w3", "w4"]), ".", tokenizer=tokenizer, pool="mean")
    assert [count for count in rows if count > 1] == [6, 4]  # the single rows are the check's
    table = model.weight.detach().numpy()
    np.testing.assert_allclose(codes.parts["."], [table[[3, 3, 4, 4, 5, 5]], table[[5, 6] * 3]])
    np.testing.assert_allclose(codes.whole["."], np.mean(codes.parts["."], axis=0), atol=1e-6)


def test_tensors_are_told_apart_by_value_and_not_by_id(codes_of):
    model, left, right = nn.Linear(2, 3), torch.randn(3, 2)[[2, 0, 1, 2]], torch.randn(4, 2)
    rows = counting(model)
    codes = codes_of(model, Compositions([left, (right,)], left + right, groups=[[0, 0]] * 4), ".")
    assert [count for count in rows if count > 1] == [4, 3, 4]
    np.testing.assert_allclose(codes.parts["."], [model(x).detach() for x in (left, right)], atol=1e-6)


@pytest.mark.parametrize("block", [lambda column: {"input": column}, lambda column: (column.to_frame(),)])
def test_a_part_in_a_shuffled_table_is_read_by_position(codes_of, block):
    model, column = nn.Embedding(4, 3), pd.Series([0, 1, 2, 3, 1], index=[3, 0, 4, 2, 1])
    codes = codes_of(model, Compositions([block(column)], block(column), groups="rows"), ".")
    np.testing.assert_array_equal(codes.parts["."][0], model.weight.detach()[[0, 1, 2, 3, 1]])


def test_one_hots_stand_in_for_parts_that_cannot_be_shown(codes_of):
    data = Compositions(None, torch.randn(3, 2), groups=[["b", "x"], ["a", "x"], ["b", "y"]])
    parts = codes_of(nn.Linear(2, 3), data, ".").parts["."]
    np.testing.assert_array_equal(parts, [[[0, 1], [1, 0], [0, 1]], [[1, 0], [1, 0], [0, 1]]])


def test_a_loader_must_keep_the_order_of_groups():
    from torch.utils import data

    rows, groups = torch.randn(8, 4), np.arange(16).reshape(8, 2)
    for options in (
        {"shuffle": True},
        {"sampler": data.DistributedSampler(rows, 1, 0)},
        {"batch_sampler": data.BatchSampler(data.RandomSampler(rows), 4, False)},
        {"batch_size": 3, "drop_last": True},
    ):
        with pytest.raises(InputError, match="whole shuffles or drops rows"):
            Compositions(None, data.DataLoader(rows, **options), groups)
    assert len(Compositions(None, data.DataLoader(rows, batch_size=3), groups)) == 8


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize("length", [5, 16])  # 16 is also the number of rows
def test_a_causal_mask_may_serve_all_rows_of_the_parts_and_the_whole(length):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    ids, mask = (
        torch.cartesian_prod(torch.arange(4), torch.arange(4)),
        nn.Transformer.generate_square_subsequent_mask(length),
    )
    a, b = (torch.randn(4, length, 8)[slot] for slot in ids.T)
    first, second, whole = ({"mask": mask, "src": x} for x in (a, b, a + b))
    codes = repdiag.diagnose(model, repdiag.Compositions([first, second], whole, ids), ".").codes
    for found, x in ((codes.parts["."][0], a), (codes.whole["."], a + b)):
        assert found == pytest.approx(model(x, mask=mask).mean(dim=1).detach().numpy(), abs=1e-4)


def test_parts_with_their_rows_second_keep_their_repeated_positions():
    model, ids = nn.GRU(4, 6), torch.cartesian_prod(torch.arange(3), torch.arange(3))
    parts = [torch.eye(4)[slot].expand(9, 9, 4) for slot in ids.T]
    codes, _ = encode_compositions(model, Compositions(parts, sum(parts), ids), ".", RunOptions(), "mean")
    np.testing.assert_allclose(codes.parts["."][0], model(parts[0])[0].mean(dim=0).detach(), atol=1e-6)
