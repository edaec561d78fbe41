import numpy as np
import pandas as pd
import pytest
from scipy import stats

from repdiag import InputError, RepdiagWarning, compare, regress
from repdiag.stats.ols import Model
from repdiag.stats.study.claims import decide, r2_interval
from repdiag.stats.study.defaults import default_design
from repdiag.stats.study.design import Claim, Columns, Design
from repdiag.stats.study.findings import find

BASE = {"outcome": "acc", "controls": ["teacher", "pairs"]}
MEAN = {"statistic": "mean", "where": {"teacher": "ped", "pairs": 41.0}}  # 0.8
DIFFERENCE = {"statistic": "difference", "by": "pairs", "level": 41, "reference": 22}  # 0.1
SLOPE = {"statistic": "slope", "predictor": "he", "controls": ["teacher", "pairs"]}  # -1


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (MEAN | {"above": 0.7}, "holds"),
        (MEAN | {"above": 0.8}, "undecided"),
        (MEAN | {"above": 0.9}, "does not hold"),
        (MEAN | {"above": 0.7, "where": {"seed": [0, 1], "pairs": 41}}, "undecided"),
        (MEAN | {"above": 0.7, "where": {"teacher": "absent"}}, "undecided"),
        (DIFFERENCE | {"above": 0}, "holds"),
        (DIFFERENCE | {"above": -0.02, "below": 0.02}, "does not hold"),
        (DIFFERENCE | {"above": 0, "level": 99}, "undecided"),
        (SLOPE | {"below": 0}, "holds"),
        (SLOPE | {"above": 0}, "does not hold"),
        ({"statistic": "r2", "predictor": "he", "above": 0.5}, "holds"),
        ({"statistic": "r2", "predictor": "noise", "above": 0.5}, "does not hold"),
    ],
)
def test_claims(runs, rule, expected):
    assert decide(runs, Claim.parse({"text": "", "outcome": "acc"} | rule), Design()).verdict == expected


def test_the_r2_interval_covers():
    rng, clusters, covered = np.random.default_rng(0), np.repeat(np.arange(8), 10), 0
    for _ in range(200):
        x, noise = (rng.normal(size=8)[clusters] * 0.5 + rng.normal(size=80) for _ in range(2))
        low, high = r2_interval(Model(pd.RangeIndex(80), x + noise, x, np.ones((80, 1)), clusters, "seed"))
        covered += low < 0.5 < high
        assert high - low < 0.9
    assert covered >= 180


def test_only_exploratory_tests_are_corrected(runs):
    design = BASE | {"diagnostics": ["noise", "other"], "where": {"pairs": [12, 22]}}
    runs["other"] = runs.he + runs.noise / 100
    primary, noise, other = find(runs, Design.parse(design)).effects
    alone = regress(runs[runs.pairs < 41], **BASE, predictors="he", cluster="seed")["he"]
    assert (primary.p, primary.p_holm) == (pytest.approx(alone.p), None)
    assert (other.p_holm, noise.p_holm) == pytest.approx((2 * other.p, noise.p))
    unplanned = find(runs, Design.parse(design | {"exploratory": True})).effects
    assert min(e.p_holm for e in unplanned) == pytest.approx(3 * min(e.p for e in unplanned))


def test_comparisons_are_stratified_and_corrected_by_family(runs):
    comparisons = [
        {"outcomes": ["acc", "he"], "by": "teacher", "where": {"pairs": 12}, "primary": True},
        {"outcomes": "acc", "by": "teacher", "within": "pairs"},
    ]
    first, second = find(runs, Design.parse({"regression": False, "comparisons": comparisons})).comparisons
    assert first.rows[0].result.p_holm == first.rows[0].result.p
    others = [test.result for test in (first.rows[1], *second.rows)]
    assert min(r.p_holm for r in others) == pytest.approx(4 * min(r.p for r in others))
    assert second.rows[2].within == {"pairs": "41"}
    expected = compare(runs[runs.pairs == 41], outcome="acc", by="teacher", unit="seed")
    assert second.rows[2].result.p == pytest.approx(expected.p)


def test_condition_means_weigh_seeds_equally_and_keep_unset_options(runs):
    runs = runs.iloc[1:].assign(pairs=lambda t: t.pairs.where(t.pairs < 41))
    conditions = [{"by": "teacher", "columns": "acc"}, {"by": "pairs", "columns": ["acc", "absent"]}]
    findings = find(runs, Design.parse(BASE | {"conditions": conditions}))
    means = runs[runs.teacher == "adv"].groupby("seed").acc.mean()
    mean = findings.conditions[0].rows[0].means["acc"]
    assert mean.ci == pytest.approx(stats.t.interval(0.95, 7, means.mean(), means.sem()))
    assert [row.levels["pairs"] for row in findings.conditions[1].rows] == ["12", "22", "none"]
    assert "no column 'absent'" in findings.conditions[1].warnings[0]
    assert findings.effects[0].n == 47


def test_default_design_for_a_users_own_runs(runs):
    runs = runs.rename(columns={"acc": "ood_accuracy"}).assign(run=runs.index, lr=0.1, loss=runs.noise**2)
    runs["checkpoint"] = "model-" + runs.run.astype(str)
    runs["data_draw"] = 1000 * runs.seed
    config = ["seed", "teacher", "pairs", "lr", "checkpoint", "data_draw"]
    columns = Columns(config=config, outcomes=["loss", "ood_accuracy"], diagnostics=["he", "noise"])
    assert default_design(runs, columns).outcome == "loss"
    columns = columns.model_copy(update={"primary": ("ood_accuracy",)})
    design = default_design(runs, columns)
    assert (design.outcome, design.diagnostic, design.controls) == (
        "ood_accuracy",
        "he",
        ("teacher", "pairs"),
    )
    assert design.exploratory
    assert find(runs, design).effects[0].p_holm < 0.05
    unseeded = runs.drop(columns=["seed", "data_draw"])
    assert find(unseeded, default_design(unseeded, columns)).effects[0].n_clusters == 48
    assert not default_design(runs, Columns(config=config, diagnostics="he")).regression


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"control": []}, "Did you mean 'controls'"),
        ({"controls": "he"}, "only one of"),
        ({"comparisons": [{"outcomes": "a", "by": "b", "primary": True}] * 2}, "Only one comparison"),
        ({"claims": {"text": "x"}}, "either a statistic or a reason"),
        ({"claims": {"text": "x", "statistic": "mean", "outcome": "a"}}, "needs a bound"),
        ({"claims": {"text": "x", "statistic": "slope", "outcome": "a", "above": 0}}, "needs predictor"),
    ],
)
def test_mistakes_in_a_design(values, message):
    with pytest.raises(InputError, match=message):
        Design.parse(values)


def test_default_comparisons_set_like_against_like_where_the_grid_has_holes():
    cells = [("small", 0, 0.2), ("large", 0, 0.6), ("large", 1, 0.7)]
    rows = [
        {"seed": seed, "model": model, "reg": reg, "draw": seed % 2, "acc": acc * (1 + seed / 100)}
        for seed in range(3)
        for model, reg, acc in cells
    ]
    table = pd.DataFrame(rows)
    design = default_design(table, Columns(config=["seed", "reg", "model", "draw"], outcomes="acc"))
    found = [
        (t.design.by, r.within, r.result.difference) for t in find(table, design).comparisons for r in t.rows
    ]
    assert found == [
        ("model", {"reg": "0"}, pytest.approx(-0.404)),
        ("reg", {"model": "large"}, pytest.approx(0.101)),
    ]
    assert "no comparison by draw" in design.notes[-1]


def test_a_column_is_not_tested_twice_under_two_names(runs):
    runs = runs.assign(twin=runs.he, exact=runs.acc)
    design = BASE | {"diagnostics": "noise", "comparisons": {"outcomes": ["acc", "exact"], "by": "teacher"}}
    findings = find(runs, Design.parse(design | {"outcomes": "exact"}), Columns(diagnostics=["he", "twin"]))
    assert [(e.outcome, e.predictor) for e in findings.effects if e.p] == [("acc", "he"), ("acc", "noise")]
    assert "twin is the same column as he" in findings.effects[-2].reason
    (test,) = findings.comparisons[0].rows
    assert test.result.p_holm == test.result.p
    with pytest.warns(RepdiagWarning, match="count as one test"):
        result = regress(runs, **BASE, predictors=["he", "twin"])
    assert result["twin"].p_holm == result["he"].p_holm == result["he"].p


def test_a_diagnostic_that_was_deleted_from_the_table_is_passed_over(runs):
    findings = find(runs, Design.parse(BASE), Columns(diagnostics=["he", "deleted", "noise"]))
    assert (findings.added, findings.unranked) == (("noise",), ())
