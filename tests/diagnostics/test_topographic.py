import functools
import itertools
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from repdiag import InputError, RepdiagWarning, topographic_similarity

pytestmark = pytest.mark.filterwarnings("error::repdiag.core.errors.RepdiagWarning")
IDS = np.array(list(product(range(6), range(6))))
ONE_HOT = np.eye(6)[IDS].reshape(36, 12)
NOISE = np.random.default_rng(0).normal(size=(36, 12))
PAIRS = list(combinations(range(36), 2))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_one_for_a_compositional_code_and_zero_for_a_lookup_table(metric):
    rotated = ONE_HOT @ np.linalg.qr(NOISE[:12])[0]
    assert topographic_similarity(IDS, rotated, metric=metric).value == pytest.approx(1)
    assert abs(topographic_similarity(IDS, NOISE, metric=metric).value) < 0.1


def test_untied_distances_stop_at_the_ceiling():
    result = topographic_similarity(IDS, ONE_HOT + 0.01 * NOISE)
    assert result.value == pytest.approx(result.ceiling)
    assert result.ceiling < 0.8


def test_ids_match_a_loop_over_pairs_however_rows_repeat():
    codes = ONE_HOT + 0.5 * NOISE
    meaning = [(IDS[i] != IDS[j]).sum() for i, j in PAIRS]
    expected = spearmanr(meaning, [np.linalg.norm(codes[i] - codes[j]) for i, j in PAIRS]).statistic
    rows = np.repeat(np.arange(36), np.arange(36) % 4 + 1)
    words = [[f"a{a}", f"n{n}"] for a, n in IDS[rows]]
    assert topographic_similarity(words, codes[rows]).value == pytest.approx(expected)
    assert topographic_similarity(torch.tensor(IDS), codes, IDS).value == pytest.approx(expected)


def test_part_codes_match_a_loop_over_pairs_at_any_scale():
    parts = [NOISE[:, :4], NOISE[:, 4:]]
    left, right, whole = (np.array([np.linalg.norm(z[i] - z[j]) for i, j in PAIRS]) for z in (*parts, NOISE))
    expected = spearmanr(left / left.mean() + right / right.mean(), whole).statistic
    assert topographic_similarity([parts[0], 1000 * parts[1]], NOISE).value == pytest.approx(expected)


def test_repeated_part_codes_count_once():
    rows = np.repeat(np.arange(36), 3)
    parts = [ONE_HOT[rows, :6], ONE_HOT[rows, 6:]]
    for groups in (None, IDS[rows]):
        result = topographic_similarity(parts, NOISE[rows], groups)
        assert result.value == pytest.approx(topographic_similarity(IDS, NOISE).value)


def test_warns_of_few_items():
    with pytest.warns(RepdiagWarning, match="only 9 items"):
        topographic_similarity(IDS[:9], NOISE[:9])
    assert topographic_similarity(IDS[:10], NOISE[:10]).warnings == ()


def test_many_items_are_sampled(monkeypatch):
    monkeypatch.setattr("repdiag.diagnostics.topographic.MOST_ITEMS", 20)
    result = topographic_similarity(IDS, ONE_HOT)
    assert (result.items, result.value) == (20, pytest.approx(1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parts": IDS[:, 0]}, "two or more parts"),
        ({"parts": NOISE}, "Pass part codes as a list"),
        ({"parts": IDS[1:]}, "parts has 35, codes has 36"),
        ({"parts": IDS[:3], "codes": NOISE[:3]}, "3 distinct items"),
        ({"parts": IDS[:, [0, 0]]}, "parts are equally far apart"),
        ({"codes": np.full((36, 3), 0.1)}, "codes are equally far apart"),
        ({"codes": ONE_HOT[:, :3], "metric": "cosine"}, "all zeros for 18 of 36"),
        ({"groups": IDS[:, 0]}, "different part ids"),
        ({"metric": "cos"}, "metric"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        topographic_similarity(**{"parts": IDS, "codes": NOISE} | change)


def test_views():
    result = topographic_similarity(IDS, ONE_HOT + NOISE)
    assert result.to_frame()["value"].item() == result.plot(Figure().subplots()).patches[0].get_width()


GRID = np.array([(a, b) for a in range(6) for b in range(6)])


@pytest.mark.parametrize("form", [np.array, lambda rows: ["".join("uvwxyz"[k] for k in row) for row in rows]])
def test_a_compositional_language_scores_one_under_any_names(form):
    rng = np.random.default_rng(0)
    messages = np.stack([rng.permutation(6)[column] for column in GRID.T], axis=1)
    result = topographic_similarity(GRID, form(messages), metric="hamming")
    assert (result.value, result.ceiling) == pytest.approx((1, 1))
    with pytest.warns(RepdiagWarning, match="metric='hamming'"):
        assert topographic_similarity(GRID, messages).value < 0.6


def test_edit_distance_against_its_definition():
    @functools.cache
    def edits(a, b):
        if not a or not b:
            return len(a) + len(b)
        return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))

    messages = [(a,) * (1 + a % 3) + (b, 9) for a, b in GRID.tolist()]
    pairs = list(itertools.combinations(range(36), 2))
    expected = scipy.stats.spearmanr(
        [(GRID[i] != GRID[j]).sum() for i, j in pairs], [edits(messages[i], messages[j]) for i, j in pairs]
    ).statistic
    for form in (list, pd.Series):
        assert topographic_similarity(GRID, form(messages), metric="edit").value == pytest.approx(expected)


def test_a_meaning_counts_by_its_commonest_message():
    messages = np.vstack([np.zeros_like(GRID), GRID, GRID])
    with pytest.warns(RepdiagWarning, match="35 of 36 items have several messages"):
        result = topographic_similarity(np.tile(GRID, (3, 1)), messages, metric="hamming")
    assert result.value == pytest.approx(1)


@pytest.mark.parametrize("codes", [np.eye(6)[GRID], GRID / 7])
def test_vectors_are_no_messages(codes):
    with pytest.raises(InputError, match="row of symbols"):
        topographic_similarity(GRID, codes, metric="edit")


@pytest.mark.parametrize("noise", [0, 0.5])
def test_unused_columns_change_nothing_also_where_codes_tie(noise):
    rng = np.random.default_rng(0)
    ids = np.indices((6, 6)).reshape(2, -1).T
    codes = 100 + np.hstack([np.eye(6)[slot] for slot in ids.T]) + noise * rng.normal(size=(36, 12))
    for narrow in (codes, codes[:, :6]):  # the second has copies
        wide = np.pad(narrow, [(0, 0), (0, 200)], constant_values=0.1)
        values = [topographic_similarity(ids, given).value for given in (narrow, wide)]
        assert values[1] == pytest.approx(values[0], abs=1e-12)


def test_a_number_is_one_symbol_with_or_without_text_in_its_message():
    ids = np.indices((5, 5)).reshape(2, -1).T
    messages = [[first, second or "pad"] for first, second in ids.tolist()]
    assert topographic_similarity(ids, messages, metric="hamming").value == pytest.approx(1)
