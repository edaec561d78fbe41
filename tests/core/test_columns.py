"""Ids, labels and masks mean the same in every container and to every function."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch

import repdiag
from repdiag import Codes, InputError
from repdiag.core.columns import as_column, as_mask, named_columns

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
RNG = np.random.default_rng(0)
IDS = np.array([(a, b) for a in range(6) for b in range(a)] * 2)
PARTS = [RNG.normal(size=(6, 8))[slot] for slot in IDS.T]
WHOLE = PARTS[0] + PARTS[1] + 0.1 * RNG.normal(size=(30, 8))
FRAME = pd.DataFrame(IDS, columns=["left", "right"])
NAMED = {
    "frame": FRAME,
    "nullable": FRAME.convert_dtypes(),
    "categorical": FRAME.astype("category"),
    "mapping": FRAME.to_dict("list"),
    "records": FRAME.to_records(index=False),
    "named levels": pd.MultiIndex.from_frame(FRAME),
}
UNNAMED = {
    "tuples": pd.Series(list(map(tuple, IDS.tolist()))),
    "arrays": pd.Series(list(IDS)),
    "categorical tuples": pd.Series(list(map(tuple, IDS.tolist())), dtype="category"),
    "levels": pd.MultiIndex.from_arrays(IDS.T),
    "numbered columns": pd.DataFrame(IDS),
    "tensor rows": list(torch.tensor(IDS)),
}


@pytest.mark.parametrize("form", NAMED | UNNAMED)
def test_part_ids_in_any_container(form):
    groups = (NAMED | UNNAMED)[form]
    codes = Codes(PARTS, WHOLE, groups)
    np.testing.assert_array_equal(codes.groups, IDS)
    assert codes.part_names == (("left", "right") if form in NAMED else ("part 0", "part 1"))
    assert list(codes.labels) == (["left", "right"] if form in NAMED else [])
    for measure in (
        lambda ids: repdiag.homomorphism_error(PARTS, WHOLE, groups=ids, controls=False).value,
        lambda ids: repdiag.topographic_similarity(ids, WHOLE).value,
        lambda ids: repdiag.split_factors(ids, heldout=2).heldout_cells,
        lambda ids: len(repdiag.Compositions(None, torch.tensor(WHOLE), ids)),
    ):
        assert measure(groups) == measure(IDS)


def test_a_table_of_factors_is_probed_unless_labels_are_given():
    data = repdiag.Compositions(None, torch.tensor(WHOLE), FRAME)
    probes = repdiag.diagnose(torch.nn.Sequential(torch.nn.Identity()), data, "0").probes["0"]
    assert probes["right"].score == repdiag.probe(WHOLE, IDS[:, 1], IDS).score
    assert Codes(PARTS, WHOLE, FRAME, labels={}).labels == {}
    assert list(Codes(PARTS, WHOLE, FRAME.assign(left=1)).labels) == ["right"]


def test_tuples_of_unequal_lengths_name_combinations():
    groups = pd.Series([("x",) * a + (b,) for a, b in IDS.tolist()])
    assert len(set(Codes(PARTS, WHOLE, groups).groups)) == 15
    assert len(repdiag.homomorphism_error(PARTS, WHOLE, groups=groups).by_group) == 15


def test_large_ids_beside_floats_are_kept_apart_or_refused():
    groups = pd.DataFrame({"hash": 2**60 + IDS[:, 0], "size": IDS[:, 1] / 2})
    assert len(repdiag.tree_reconstruction_error(WHOLE, groups=groups).by_group) == 15
    with pytest.raises(InputError, match="different values would merge"):
        Codes(PARTS, WHOLE, groups)


def test_a_float_categorical_is_classes(tmp_path):
    label = pd.Series(IDS[:, 1] / 10, dtype="category")
    by_class = repdiag.probe(WHOLE, IDS[:, 1])
    assert repdiag.probe(WHOLE, label).score == by_class.score
    assert repdiag.probe(WHOLE, label.to_frame()).metric == "accuracy"
    assert repdiag.probe(WHOLE, label, target="numbers").metric == "r2"
    assert repdiag.description_length(WHOLE, label).bits == repdiag.description_length(WHOLE, IDS[:, 1]).bits
    run = repdiag.diagnose(Codes(PARTS, WHOLE, IDS, labels={"size": label})).save(tmp_path / "run")
    assert repdiag.diagnose(run.codes()).probes["codes"]["size"].metric == "accuracy"


def test_text_that_looks_like_one_number_stays_two_classes():
    assert as_column(pd.Series(["1.1", "1.10"], dtype="category"), "labels").tolist() == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, "1", 2], "would merge"),
        (pd.array([1, None, 2], "Int64"), "1 missing"),
        (pd.Categorical(["a", None, "b"]), "1 missing"),
        (np.ma.masked_equal([1, -1, 2], -1), "1 masked"),
    ],
)
def test_labels_that_cannot_be_honoured(labels, message):
    with pytest.raises(InputError, match=message):
        as_column(labels, "labels")


def test_nullable_masks():
    assert as_mask(pd.array([True, False], "boolean"), "test", 2).tolist() == [True, False]
    with pytest.raises(InputError, match="test has 1 missing"):
        as_mask(pd.array([True, None], "boolean"), "test", 2)


@pytest.mark.parametrize(
    "cells",
    [pd.MultiIndex.from_tuples([(1, 3)], names=["right", "left"]), [pd.Series({"right": 1, "left": 3})]],
)
def test_cells_are_read_by_name(cells):
    assert repdiag.split_factors(FRAME, heldout=cells).heldout_cells == ((3, 1),)


def test_bytes_are_text():
    assert as_column(np.array(["é".encode(), b"e"]), "labels").tolist() == ["é", "e"]


@pytest.mark.parametrize("frame", [polars.DataFrame, polars.LazyFrame, pyarrow.table, pyarrow.record_batch])
def test_polars_and_arrow_frames_keep_their_names_and_large_ids(frame):
    columns = dict(named_columns(frame({"id": [10**17 + 1, 10**17 + 2], "size": [0.5, 1.5]})))
    assert list(columns) == ["id", "size"]
    assert columns["id"].tolist() == [10**17 + 1, 10**17 + 2]
