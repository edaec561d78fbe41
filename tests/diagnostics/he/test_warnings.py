import numpy as np
import pandas as pd
import pytest
import torch

import repdiag


def says(result, words):
    return any(words in sentence for sentence in result.warnings)


def test_a_healthy_code_gets_no_warning(grid, he):
    assert he(grid(noise=0.3), controls=True, interval=True).warnings == ()


def test_a_whole_computed_from_the_parts(grid, he):
    codes = grid()
    with pytest.warns(repdiag.RepdiagWarning, match="computed from the parts") as caught:
        result = repdiag.homomorphism_error(codes.parts, sum(codes.parts) / 2, groups=codes.groups)
    assert result.warnings == tuple(str(warning.message) for warning in caught)
    assert caught[0].filename == __file__
    assert not says(he(grid(noise=0.02)), "computed from the parts")


def test_a_whole_that_ignores_a_part(grid, he):
    codes = grid(noise=0.3)
    result = he(codes, whole=codes.parts[0] + 0.3 * codes.rng.normal(size=(108, 8)), controls=True)
    assert says(result, "without parts[1]")
    assert not says(result, "without parts[0]")
    assert result.without[0] > 0.95


def test_collapse(grid, he):
    codes = grid(noise=0.3)
    collapsed = he(codes, whole=codes.whole * [100, 1, 1, 1, 1, 1, 1, 1])
    assert says(collapsed, "low effective rank")
    assert collapsed.effective_rank < 2
    assert not says(he(codes), "low effective rank")
    assert not says(he(codes, whole=codes.whole[:, 0]), "low effective rank")


def test_too_little_data_gives_no_value_but_the_rows_errors(grid, he):
    codes = grid((10, 10), rows=1, width=128, style=10)
    result = he(codes, whole=sum(codes.parts), controls=True, interval=True)
    assert np.isnan(result.value)
    assert (result.ci, result.without, result.random_parts) == (None, (), None)
    assert says(result, "too few to tell")
    assert result.by_row["error"].mean() == pytest.approx(1 - 79 / 256, abs=0.1)  # the share outside the span
    assert he(codes, whole=sum(codes.parts), operator="additive").value < 1e-9
    assert he(grid((10, 10), rows=1, width=128, noise=0.3)).warnings == ()
    assert says(he(grid((2, 3), rows=50, noise=0.3)), "distinct fitting rows (5)")
    diagnosis = repdiag.diagnose(repdiag.Codes(codes.parts, sum(codes.parts), codes.groups), probes=False)
    assert diagnosis.to_frame()["he"].isna().all()


def test_new_parts_are_out_of_reach_without_part_ids_too(grid, he):
    codes = grid((6, 30), rows=1)
    by_left = codes.groups[:, 0]
    assert np.isnan(he(codes, groups=by_left).value)
    assert he(grid((6, 30), rows=1, width=2), groups=by_left).value < 1e-6


def test_rounding(grid, he):
    codes = grid(noise=0.3)
    offset = torch.tensor(codes.whole + 300)
    rounded = he(codes, whole=offset.bfloat16())
    assert rounded.value > 2 * he(codes).value
    assert says(rounded, "spread of whole")
    assert says(he(codes, whole=offset.bfloat16().float(), resolution=2**-7), "spread of whole")
    parts = [codes.parts[0], torch.tensor(codes.parts[1] + 300).bfloat16()]
    assert says(he(codes, parts=parts), "spread of parts[1]")
    assert not says(he(codes, whole=offset.float()), "resolution")
    assert not says(he(codes, whole=(offset - 300).bfloat16()), "resolution")


def test_transfer_scores_only_what_the_fitting_rows_determine(grid, he):
    codes = grid()
    left, right = codes.groups.T
    result = he(codes, test=(left == 5) | (left == right))
    assert result.value < 1e-6
    assert result.unsupported == tuple((5, b) for b in range(6))
    assert says(result, "6 of 11 test combinations do not follow")
    for test in (left == 5, (left < 3) != (right < 3)):
        with pytest.raises(repdiag.InputError, match="do not determine"):
            he(codes, test=test)
    narrow = he(grid(width=2), test=left == 5)  # five ids span a code of two columns
    assert (narrow.value < 1e-6, narrow.unsupported) == (True, ())


def test_a_combination_on_both_sides_of_test_is_not_scored(grid, he):
    codes = grid(noise=0.3)
    diagonal = codes.groups[:, 0] == codes.groups[:, 1]
    result = he(codes, test=diagonal | (np.arange(108) == 3))
    assert (result.unsupported, len(result.by_group)) == (((0, 1),), 6)
    with pytest.raises(repdiag.InputError, match="has seen them all"):
        he(codes, test=np.arange(108) % 3 == 0)


def test_a_combination_that_alone_joins_two_grids_is_not_scored(grid, he):
    islands = [(a + shift, b + shift) for shift in (0, 4) for a in range(4) for b in range(4)]
    result = he(grid(ids=[*islands, (0, 7)]), controls=True, interval=True)
    assert (result.unsupported, result.value < 1e-6) == (((0, 7),), True)
    assert he(grid(ids=[*islands, (0, 7), (5, 2)])).unsupported == ()


@pytest.mark.parametrize("wordings", [2, 5])
def test_the_same_wordings_in_every_combination_are_no_floor(grid, he, wordings):
    codes = grid(rows=wordings, lookup=0.2, noise=0.05)
    effects = codes.rng.normal(size=(wordings, 8))
    order = codes.rng.permutation(36 * wordings)
    shuffled = {"parts": [part[order] for part in codes.parts], "groups": codes.groups[order]}
    fixed = he(codes, whole=(codes.whole + np.tile(effects, (36, 1)))[order], **shuffled)
    assert (fixed.floor, fixed.interaction, says(fixed, "no floor")) == (None, None, True)
    drawn = he(codes, whole=codes.whole + effects[order % wordings])
    assert 0.5 * drawn.value < drawn.floor <= drawn.value


def test_no_interval_below_eight_groups(grid, he):
    codes = grid((2, 4), width=1, noise=0.3)
    assert not says(he(codes, interval=True), "no interval")
    result = he(codes, groups=np.minimum(codes.groups @ [4, 1], 6), interval=True)
    assert result.ci is None
    assert says(result, "8 scored groups, not 7")
    assert says(he(grid(width=2, noise=0.3), holdout="parts", interval=True), "ids in each slot, not 6")


@pytest.mark.parametrize("groups", ["rows", np.arange(240), np.arange(240) // 2])
def test_copies_in_different_groups_are_one_group(groups):
    a, b, whole = np.repeat(np.random.default_rng(0).normal(size=(3, 60, 12)), 4, axis=1)
    found = repdiag.homomorphism_error([a, b], whole, groups=groups)
    assert found.value == repdiag.homomorphism_error([a, b], whole, groups=np.arange(240) // 4).value > 0.95


def test_rows_that_differ_in_one_column_are_no_copies():
    rng = np.random.default_rng(0)
    a = np.zeros((200, 64))
    a[:, 1] = rng.normal(size=200)
    assert repdiag.homomorphism_error([a], rng.normal(size=(200, 4)), groups="rows").warnings == ()


def test_warnings_use_the_parts_names():
    rng = np.random.default_rng(0)
    ids = pd.DataFrame([(a, b) for a in range(8) for b in range(8)], columns=["colour", "shape"])
    parts = [rng.normal(size=(8, 4))[ids[name]] for name in ids]
    whole = parts[0] + 0.1 * rng.normal(size=(64, 4))
    with pytest.warns(repdiag.RepdiagWarning, match="without 'shape'"):
        repdiag.homomorphism_error(parts, whole, groups=ids)
    with pytest.warns(repdiag.RepdiagWarning, match="without 'noun'"):
        repdiag.diagnose(repdiag.Codes(parts, whole, ids.to_numpy(), part_names=["adjective", "noun"]))
