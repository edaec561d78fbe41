import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.stats.multitest import multipletests

from repdiag import InputError, RepdiagWarning, compare
from repdiag.stats.compare import Difference
from repdiag.stats.inference import corrected, sign_flip

OPTIONS = {"outcome": "noise", "by": "teacher", "unit": "seed"}


@pytest.mark.filterwarnings("error")
def test_matches_scipy_on_the_seed_means(runs):
    means = runs.pivot_table("noise", "seed", "teacher")
    expected = stats.ttest_rel(means.ped, means.adv)
    result = compare(runs.sample(frac=1, random_state=0), **OPTIONS)
    assert result.reference == "adv"
    assert result.difference == pytest.approx((means.ped - means.adv).mean())
    assert result.p == pytest.approx(expected.pvalue)
    assert result.ci == pytest.approx(tuple(expected.confidence_interval()))
    exact = stats.permutation_test((means.ped - means.adv,), np.mean, permutation_type="samples")
    assert result.p_exact == pytest.approx(exact.pvalue)
    assert compare(runs, **OPTIONS, reference="ped").difference == pytest.approx(-result.difference)


def test_sign_flips_count_ties():
    for tenths in ([1, 2, -3, 3, 0, 1], [1, 2, 3, 4, 5], [1, -1], [0, 0, 0]):
        sums = [abs(np.dot(signs, tenths)) for signs in itertools.product([1, -1], repeat=len(tenths))]
        assert sign_flip(np.array(tenths) / 10) == np.mean(np.array(sums) >= abs(sum(tenths)))
    assert sign_flip(np.arange(1.0, 31)) == 2 / 2**30


def test_holm_matches_statsmodels_and_skips_tests_not_made():
    ps = [0.04, 0.001, 0.6, 0.011, 0.01, 0.7, 0.04]
    tests = corrected([Difference("b", "a", 5, p=p) for p in [None, *ps]])
    first, *others = [test.p_holm for test in tests]
    assert first is None
    assert others == pytest.approx(multipletests(ps, method="holm")[1])


def test_several_levels_sort_as_numbers_and_are_corrected(runs):
    result = compare(runs.replace({"pairs": {12: 5}}), outcome="acc", by="pairs", unit="seed")
    assert (result.reference, list(result.to_frame().level)) == ("5", ["22", "41"])
    assert result[22.0].ci[0] < 0.3 < result["22"].ci[1]
    smallest = min(result.levels, key=lambda item: item.p)
    assert smallest.p_holm == pytest.approx(2 * smallest.p)
    with pytest.raises(InputError, match=r"result\['22'\]"):
        _ = result.p
    assert len(result.plot(Figure().subplots()).patches) == 2


def test_unpaired_seeds_and_runs_are_left_out(runs):
    with pytest.warns(RepdiagWarning, match="Left out 1 seed"):
        assert compare(runs.iloc[3:], **OPTIONS)["ped"].n_units == 7
    with pytest.warns(RepdiagWarning, match="Left out 1 run whose pairs"):
        assert compare(runs.iloc[1:], **OPTIONS).p == compare(runs.drop([0, 3]), **OPTIONS).p


def test_identical_outcomes_get_no_t_test(runs):
    with pytest.warns(RepdiagWarning, match="no t-test"):
        result = compare(runs.assign(noise=0.1), **OPTIONS)
    assert (result.difference, result.p, result.p_exact) == (0, None, 1)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.head(6), {}, "Too few pairs"),
        (lambda t: t.assign(seed=t.index), {}, "share 0 seeds"),
        (lambda t: t.assign(noise=np.nan), {}, "Dropped 48 of 48"),
        (lambda t: t.head(3), {}, "'teacher' has 1"),
        (lambda t: t, {"reference": "pedd"}, "Did you mean 'ped'"),
        (lambda t: t, {"unit": "teacher"}, "named in by and again in unit"),
    ],
)
def test_mistakes(runs, change, options, message):
    with pytest.raises(InputError, match=message):
        compare(change(runs), **OPTIONS | options)


BY_WEIGHT = {"outcome": "accuracy", "by": "weight", "unit": "seed"}


@pytest.fixture
def grid():
    """The weight adds 0.05 at any coverage. `arm` and `name` restate settings, and `passed` is a result."""
    runs = pd.MultiIndex.from_product([range(4), [12, 22, 41], [0, 5]], names=["seed", "pairs", "weight"])
    runs = runs.to_frame(index=False).assign(arm=lambda table: table.weight.map({0: "off", 5: "on"}))
    runs["name"] = runs.arm + runs.pairs.astype(str)
    runs["accuracy"] = runs.pairs / 50 + runs.weight / 100 + np.random.default_rng(0).normal(0, 1e-4, 24)
    return runs.assign(passed=runs.accuracy > 0.45)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    "unbalance",
    [
        lambda t: t.query("not (weight == 5 and pairs == 12) and not (weight == 0 and pairs == 41)"),
        lambda t: t.query("weight == 0 or pairs == 41"),
        lambda t: t.drop([1, 4, 7, 13, 22]),
        lambda t: pd.concat([t, *[t.query("weight == 5 and pairs == 41")] * 3]),
    ],
)
def test_other_settings_are_held_fixed(grid, unbalance):
    assert compare(unbalance(grid), **BY_WEIGHT).difference == pytest.approx(0.05, abs=1e-3)


def test_levels_without_a_setting_in_common_are_not_compared(grid):
    apart = grid.assign(pairs=grid.pairs + grid.weight)
    with pytest.raises(InputError, match="Left out 24 runs whose"):
        compare(apart, **BY_WEIGHT)
    assert compare(apart, **BY_WEIGHT, controls=[]).difference == pytest.approx(0.05, abs=1e-3)


def test_a_result_is_not_taken_for_a_setting(grid):
    assert not compare(grid, **BY_WEIGHT).warnings
    repeats = grid[["seed", "weight"]].assign(accuracy=np.random.default_rng(0).random(24))
    with pytest.raises(InputError, match=r"differ in passed.*set or measured"):
        compare(repeats.assign(passed=repeats.accuracy > 0.5), **BY_WEIGHT)


def test_a_result_with_gaps_does_not_stand_in_for_a_setting_that_the_levels_do_not_share():
    rows = []
    for seed in range(6):
        rows.append({"arm": "a", "teacher": "none", "auc": np.nan if seed < 2 else seed / 10, "seed": seed})
        rows.append({"arm": "b", "teacher": "kind", "auc": np.nan, "seed": seed})
        rows.append({"arm": "b", "teacher": "harsh", "auc": 0.71 + seed / 100, "seed": seed})
    table = pd.DataFrame(rows).assign(acc=np.random.default_rng(0).random(18))
    with pytest.raises(InputError, match="whose teacher had only one"):
        compare(table, outcome="acc", by="arm", unit="seed")
