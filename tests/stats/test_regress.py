import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from repdiag import InputError, RepdiagWarning, regress

OPTIONS = {"outcome": "acc", "predictors": ["he"], "controls": ["teacher", "pairs"], "cluster": "seed"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("crossed", [False, True])
def test_matches_scikit_learn_and_a_jackknife_by_hand(runs, crossed):
    runs = runs.drop([3, 10]).reset_index(drop=True)
    effect = regress(runs, **OPTIONS, crossed=crossed)["he"]
    levels = runs.teacher + runs.pairs.astype(str) if crossed else runs[["teacher", "pairs"]].astype(str)
    controls = pd.get_dummies(levels, drop_first=True).to_numpy(float)
    full, y = np.column_stack([runs.he, controls]), runs.acc.to_numpy()

    def slope(rows):
        return LinearRegression().fit(full[rows], y[rows]).coef_[0]

    def cv(x):
        return r2_score(
            y, cross_val_predict(LinearRegression(), x, y, groups=runs.seed, cv=LeaveOneGroupOut())
        )

    b = slope(runs.seed >= 0)
    error = np.sqrt(7 / 8 * sum((slope(runs.seed != seed) - b) ** 2 for seed in range(8)))
    assert effect.slope == pytest.approx(b)
    assert effect.ci == pytest.approx(stats.t.interval(0.95, 7, b, error))
    assert effect.p == pytest.approx(2 * stats.t.sf(abs(b) / error, 7))
    assert effect.r2 == pytest.approx(stats.linregress(runs.he, y).rvalue ** 2)
    assert effect.spearman == pytest.approx(runs.he.rank().corr(runs.acc.rank()))
    assert effect.r2_cv == pytest.approx(cv(full[:, :1]))
    assert effect.r2_controls == pytest.approx(cv(controls))
    assert effect.r2_added == pytest.approx(cv(full) - cv(controls))
    assert effect.ci[0] < -1 < effect.ci[1] < 0


def test_the_unit_is_the_seed_or_else_the_run(runs):
    steps = pd.concat([runs.assign(run=runs.index, step=step) for step in range(3)])
    asked = OPTIONS | {"cluster": None}
    assert regress(steps, **asked)["he"].p == pytest.approx(regress(runs, **OPTIONS)["he"].p)
    assert regress(steps.rename(columns={"seed": "config.seed"}), **asked).cluster == "config.seed"
    assert regress(steps.assign(seed=42), **asked)["he"].n_clusters == 48
    with pytest.raises(InputError, match="Make it the cluster"):
        regress(steps.assign(seed=42), **asked | {"controls": "run"})


def test_without_clusters_the_errors_are_hc3(runs):
    effect = regress(runs[["acc", "he"]], outcome="acc", predictors="he")["he"]
    x = np.column_stack([np.ones(48), runs.he])
    solve = np.linalg.pinv(x)
    left = (runs.acc - x @ solve @ runs.acc) / (1 - np.diag(x @ solve))
    error = np.sqrt(np.sum(solve[1] ** 2 * left**2))
    assert effect.ci == pytest.approx(stats.t.interval(0.95, 46, (solve @ runs.acc)[1], error))
    assert effect.r2_added == pytest.approx(effect.r2_cv)


def test_calibration():
    null = runpy.run_path(str(Path(__file__).parents[2] / "experiments/calibration/regression_null.py"))
    for test in (null["regress"], null["compare"]):
        assert null["rate"](test, null["SCENARIOS"]["All three"], 20) <= 0.2
        assert null["rate"](test, null["Scenario"](effect=-3), 2) == 1


def test_names_and_units_do_not_matter(runs):
    plain = regress(runs, **OPTIONS)["he"]
    names = {"he": "he (layer 2) + I(1/0)", "acc": "val/acc ~ $", "pairs": "C(x)"}
    odd = runs.assign(he=runs.he * 1e-9 + 1e-6).rename(columns=names)
    result = regress(
        odd, outcome=names["acc"], predictors=[names["he"]], controls=["Teacher", "C(x)"], cluster="seed"
    )
    assert result[names["he"]].p == pytest.approx(plain.p)
    assert result[names["he"]].slope == pytest.approx(plain.slope * 1e9)
    figure = Figure()
    result.plot(figure.subplots())
    figure.draw_without_rendering()


def test_holm_over_the_predictors(runs):
    result = regress(runs, **OPTIONS | {"predictors": ["he", "noise"]})
    assert result["he"].p_holm == pytest.approx(2 * result["he"].p)
    assert result["noise"].p_holm == result["noise"].p > 0.05
    assert list(result.to_frame().predictor) == list(result) == ["he", "noise"]
    assert "r2_added" in repr(result)


def test_dropped_rows_are_counted(runs):
    runs.loc[[0, 7], "he"] = [np.nan, np.inf]
    runs.loc[9, "teacher"] = "once"
    with pytest.warns(RepdiagWarning) as caught:
        effect = regress(runs, **OPTIONS)["he"]
    said = " ".join(str(warning.message) for warning in caught)
    assert "Dropped 2 of 48 rows" in said
    assert "Dropped 1 row whose level of teacher" in said
    assert effect.p == pytest.approx(regress(runs.drop([0, 7, 9]), **OPTIONS)["he"].p)


@pytest.mark.filterwarnings("error")
def test_a_continuous_control_may_bend_and_interact():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"rate": 10 ** rng.uniform(-5, -1, 120), "teacher": ["adv", "ped"] * 60})
    curve = (np.log10(table.rate) + 3) ** 2 * np.where(table.teacher == "ped", 1, -1)
    table["he"], table["acc"] = curve.to_numpy() + rng.normal(0, 0.3, (2, 120))
    result = regress(table, outcome="acc", predictors="he", controls=["teacher", "rate"])
    assert result.categorical == ("teacher",)
    assert -0.4 < result["he"].ci[0] < 0 < result["he"].ci[1] < 0.4


def test_a_control_with_a_name_for_each_run_has_too_many_levels(runs):
    named = runs.assign(name=[f"run {number}" for number in range(len(runs))])
    with pytest.raises(InputError, match=r"^'name' has 48 levels in 48 rows"):
        regress(named, **OPTIONS | {"controls": ["name"]})


def test_a_repeated_control_is_harmless(runs):
    twice = regress(runs.assign(arm=runs.teacher), **OPTIONS | {"controls": ["teacher", "pairs", "arm"]})
    assert twice["he"].p == pytest.approx(regress(runs, **OPTIONS)["he"].p)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.head(5), "Too few runs"),
        (lambda t: t[t.seed < 2], "come from 2 seeds"),
        (lambda t: t.assign(acc=1.0), "acc is 1 in all 48 runs"),
        (lambda t: t.assign(acc=np.where(t.index < 2, 0.9, 1.0)), "saturated: 46 of 48"),
        (lambda t: t.assign(acc=t.acc / 100), "saturated.*0.01 or less"),
        (lambda t: t.assign(he=0.3), "he is 0.3 in all"),
        (lambda t: t.assign(he=1 / t.pairs), "fix he exactly"),
        (lambda t: t.assign(acc=t.pairs / 50), "fix acc exactly"),
        (lambda t: t.assign(he=t.he * (t.seed == 0)), "rests on just 1 seed"),
        (lambda t: pd.concat([t.head(12).assign(seed=seed) for seed in range(4)]), "ignores its seed"),
        (lambda t: t.assign(he=np.nan), "Dropped 48 of 48"),
        (lambda t: t.drop(columns="he"), "no column 'he'"),
    ],
)
def test_an_explanation_in_place_of_a_number(runs, change, message):
    with pytest.raises(InputError, match=message):
        regress(change(runs), **OPTIONS, higher_is_better=True)


def test_small_values_are_a_floor_by_declaration_and_not_by_name(runs):
    small = runs.assign(acc=runs.acc / 100)
    loss = regress(small, **OPTIONS, higher_is_better=False)
    assert (loss["he"].p < 0.05, loss.warnings) == (True, ())
    with pytest.warns(RepdiagWarning, match="If it is an accuracy"):
        regress(small, **OPTIONS)


def test_partial_r2_is_the_share_of_the_controls_error_that_the_predictor_removes(runs):
    controls = pd.get_dummies(runs.teacher + runs.pairs.astype(str)).to_numpy(float)
    without, with_it = (
        np.square(
            runs.acc
            - cross_val_predict(LinearRegression(), x, runs.acc, groups=runs.seed, cv=LeaveOneGroupOut())
        ).sum()
        for x in (controls, np.column_stack([controls, runs.he]))
    )
    assert regress(runs, **OPTIONS)["he"].r2_partial == pytest.approx(1 - with_it / without)


def test_one_bad_predictor_does_not_stop_the_others(runs):
    with pytest.warns(RepdiagWarning, match="flat is 2"):
        result = regress(runs.assign(flat=2), **OPTIONS | {"predictors": ["flat", "he"]})
    assert result["flat"].slope is None
    assert result["he"].p_holm == result["he"].p
    with pytest.raises(InputError, match="named in predictors and again in controls"):
        regress(runs, **OPTIONS | {"controls": ["HE"]})
