import json
import re

import numpy as np
import pytest

from repdiag import regress
from repdiag.report.study import figures
from repdiag.report.study.verdict import further, opening
from repdiag.report.study.writer import write_study_report
from repdiag.stats.study.contrasts import condition_table
from repdiag.stats.study.defaults import default_design
from repdiag.stats.study.design import Columns, Conditions, Design
from repdiag.stats.study.findings import find
from repdiag.stats.table.reader import read_table, write_table
from repdiag.workflows.study.folders import FIGURE_FILE

BASE = {
    "controls": ["teacher", "train_pairs", "he_reg"],
    "higher_is_better": {"he": False, "heldout_exact": True},
}
FULL = BASE | {
    "outcomes": "heldout_relation",
    "diagnostics": "texture_share",
    "conditions": {"by": ["teacher", "train_pairs"], "columns": ["heldout_exact", "he"]},
    "comparisons": {"outcomes": ["heldout_exact", "heldout_relation"], "by": "he_reg", "primary": True},
    "claims": [
        {"text": "It is good.", "statistic": "mean", "outcome": "heldout_exact", "above": 0.9},
        {"text": "It is pretty.", "not_tested": "Pictures only."},
    ],
}


def words(table, design=BASE):
    findings = find(table, Design.parse(design))
    return " ".join([*opening(findings), *further(findings)])


def test_the_verdict_follows_the_data(make_runs):
    null, real, contrary = (words(make_runs(slope)) for slope in (0, -2, 2))
    assert "same teacher, train_pairs and he_reg, it is undecided whether HE predicts held-out" in null
    assert re.search(r"Alone, HE has R² = 0\.[89].*adds to them is -?0\.00", null)
    assert "higher HE goes with lower held-out accuracy" in real
    assert "opposite" not in real
    assert re.search("higher HE goes with higher held-out accuracy.*the opposite", contrary)


def test_a_relation_that_is_only_an_interaction_of_the_controls_is_not_found(make_runs):
    table = make_runs(interaction=0.3)
    assert "undecided whether HE predicts" in words(table)
    assert "higher HE goes with" in words(table, BASE | {"crossed": False})


def test_many_comparisons_are_summed_up(make_runs):
    comparison = {"outcomes": "heldout_exact", "by": "he_reg", "within": "train_pairs", "primary": True}
    table, design = make_runs(), {"regression": False, "comparisons": comparison}
    means = table.groupby(["train_pairs", "he_reg"]).heldout_exact.mean().unstack()
    gains = means[5.0] - means[0.0]
    text = words(table, design)
    assert text.startswith(
        "Against he_reg = 0, held-out accuracy is higher with he_reg = 5 for each train_pairs, by "
        f"{100 * gains.min():.1f} to {100 * gains.max():.1f} points. The smallest difference, with "
        f"he_reg = 5 and train_pairs = {gains.idxmin()}, is {100 * gains.min():+.1f} points (95% interval"
    )
    mixed = table.assign(heldout_exact=table.heldout_exact.where(table.train_pairs > 12, table.texture_share))
    assert re.search(
        r"22 or 41, by .* is undecided with he_reg = 5 and train_pairs = 12 .* To decide it",
        words(mixed, design),
    )


def test_one_comparison_opens_with_the_curve_over_its_setting(make_runs):
    where = {"train_pairs": [12, 22], "teacher": "adversarial"}
    comparison = {"outcomes": "heldout_exact", "by": "train_pairs", "where": where, "primary": True}
    means = {"by": ["teacher", "train_pairs"], "columns": ["he", "heldout_exact"]}
    design = Design.parse({"regression": False, "comparisons": comparison, "conditions": means})
    findings = find(make_runs(), design)
    assert opening(findings)[0].endswith("The runs used are those where teacher is adversarial.")
    (picture,) = figures.evidence(findings)
    (ax,) = picture.pdf.__self__.figure.axes
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.containers)) == ("train_pairs", "heldout_exact", 2)


def test_the_interval_of_a_mean_share_ends_at_1(make_runs):
    table = make_runs().assign(share=lambda t: 1 - 0.2 * (t.seed == 0), score=lambda t: t.share + 0.01)
    claim = {"text": "", "statistic": "mean", "outcome": "share", "above": 0.9}
    design = {"regression": False, "conditions": {"columns": ["share", "score"]}, "claims": claim}
    findings = find(table, Design.parse(design))
    means = findings.conditions[0].rows[0].means
    assert means["share"].ci == findings.claims[0].ci == (pytest.approx(0.9159, abs=1e-4), 1)
    assert means["score"].ci[1] > 1.04


def test_saturated_and_small_studies_get_no_number(make_runs):
    saturated = words(make_runs(), BASE | {"outcome": "heldout_relation"})
    assert "heldout_relation is 1 in all 96 runs" in saturated
    assert "R²" not in saturated + words(make_runs(seeds=2))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda auc: auc, "fail more often"),
        (lambda auc: 1 - auc, "fail less often"),
        (lambda auc: auc - auc.mean() + 0.5, "not shown to forecast"),
        (lambda auc: auc.where(auc.index < 3), "Too few runs can tell"),
        (lambda auc: auc * np.nan, "No run can tell"),
    ],
)
def test_the_failure_forecast(make_runs, change, expected):
    table = make_runs()
    assert expected in words(table.assign(failure_auc=change(table.failure_auc)))


def test_the_report_is_whole_and_can_be_recomputed_from_the_csv(make_runs, tmp_path):
    table, design = make_runs(-2), Design.parse(FULL)
    findings = write_study_report(
        tmp_path, table, design, title="Study", problems=["run-99: the loss is NaN"]
    )
    html, markdown = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "README.md"))
    shown = set(re.findall(r"\]\((.*?\.png)\)", markdown))
    names = "primary primary-comparison residuals ranking-1 scatter-1 conditions-1 failure-auc"
    assert shown == {path.name for path in tmp_path.glob("*.png")} == {f"{n}.png" for n in names.split()}
    assert all(map(FIGURE_FILE.fullmatch, shown))
    assert html.count("data:image/png") == len(shown)
    assert sum(path.stat().st_size for path in tmp_path.glob("*.png")) < 300_000
    for text in (
        "run-99: the loss is NaN",
        "With he_reg = 5, held-out accuracy is higher than with he_reg = 0",
        "1 does not hold",
    ):
        assert text in html
        assert text in markdown
    write_table(table, tmp_path / "runs.csv")
    again = find(read_table(tmp_path / "runs.csv"), design).to_json()
    assert (
        json.loads(json.dumps(findings.to_json(), allow_nan=False)) | {"sentences": [], "problems": []}
        == again
    )


def test_the_primary_tests_and_their_figures_come_before_the_contents(make_runs, tmp_path, blank_figures):
    write_study_report(tmp_path, make_runs(-2), Design.parse(FULL), title="Study")
    start, rest = (tmp_path / "README.md").read_text().split("## Contents")
    assert start.split("## Verdict")[1].strip().startswith("With he_reg = 5, held-out accuracy is higher")
    assert "higher HE goes with lower held-out accuracy" in start
    assert re.findall(r"\((\S+)\.png\)", start) == ["primary-comparison", "primary"]
    assert "exploratory" not in start
    assert re.findall(r"^- \[(.*)\]\(#", rest, re.M) == re.findall(r"^## (.*)", rest, re.M)


def test_a_mean_is_given_with_the_number_of_runs_in_it(make_runs, tmp_path, blank_figures):
    table = make_runs().drop(columns="failure_auc")
    table.loc[0, "he"] = np.nan
    means = [{"columns": ["he", "heldout_exact"]}, {"columns": "he"}]
    write_study_report(tmp_path, table, Design.parse({"regression": False, "conditions": means}), title="")
    text = (tmp_path / "README.md").read_text()
    assert re.search(
        r"\| runs \| he \| runs with he \| heldout_exact \|\n.*\n\| all \| 96 \|[^|]*\| 95 \|", text
    )
    assert re.search(r"\| runs \| he \|\n.*\n\| all \| 95 \|", text)


def test_a_setting_that_is_called_like_a_column_keeps_its_levels(make_runs, tmp_path, blank_figures):
    table = make_runs().rename(columns={"he_reg": "p", "teacher": "runs"})
    design = {"regression": False, "comparisons": {"outcomes": "heldout_exact", "by": "p"}}
    design["conditions"] = {"by": "runs", "columns": "he"}
    write_study_report(tmp_path, table, Design.parse(design), title="")
    text = (tmp_path / "README.md").read_text()
    assert re.search(r"\| level of p \| difference \| p \|.*\n.*\n\| 5 \|", text)
    assert "| adversarial | 48 |" in text


def test_users_text_stays_text(make_runs, tmp_path):
    odd = r"<b>$\nope$|[x](y)"
    table = make_runs(seeds=3).replace({"teacher": {"adversarial": odd}}).rename(columns={"he": odd})
    design = default_design(
        table, Columns(config=["seed", "teacher"], outcomes="heldout_exact", diagnostics=odd)
    )
    write_study_report(tmp_path, table.drop(columns="failure_auc"), design, title=odd)
    html, markdown = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "README.md"))
    assert "<b>" not in html
    assert "&lt;b&gt;" in html
    assert not re.search(r"(?<!\\)(<b>|\$|\[x\])", markdown)


def test_a_single_run_gets_explanations(make_runs, tmp_path, blank_figures):
    table = make_runs().head(1).drop(columns="failure_auc")
    findings = write_study_report(tmp_path, table, Design.parse(FULL), title="One")
    text = " ".join(findings.sentences)
    assert "Too few runs for a regression" in text
    assert "The comparison by he_reg could not be made" in text
    assert findings.claims[0].verdict == "undecided"


def test_undeclared_diagnostics_are_ranked_and_marked_or_named(make_runs, tmp_path, blank_figures):
    table = make_runs().assign(
        **{"late": lambda t: t.heldout_exact + t.texture_share / 99, "he@a": 1, "he@b": 2}
    )
    design = Design.parse(BASE | {"diagnostics": "texture_share"})
    columns = Columns(diagnostics=["he", "texture_share", "late", "failure_auc"], by_site=["he@a", "he@b"])
    findings = write_study_report(tmp_path, table, design, title="Study", columns=columns)
    _, declared, late = findings.effects
    assert declared.p_holm == find(table, design).effects[1].p_holm == declared.p
    assert late.p_holm == 2 * late.p
    text = (tmp_path / "README.md").read_text()
    assert "chosen after the runs. The one such regression is significant: higher late" in text
    assert "| late † |" in text
    assert r"not ranked: failure_auc and the \<name>@\<site> columns." in text


def test_the_opening_and_the_ranking_count_the_same_tests(make_runs, tmp_path, blank_figures):
    design = Design.parse(BASE | {"diagnostics": "texture_share", "exploratory": True})
    write_study_report(tmp_path, make_runs(), design, title="Study")
    assert re.findall(r"(\d+) exploratory", (tmp_path / "README.md").read_text()) == ["2", "2"]


def test_a_ranking_is_the_regression_on_its_own_runs_and_controls(make_runs, tmp_path):
    table, where = make_runs(-2), {"teacher": "adversarial"}
    ranking = {
        "title": "One teacher",
        "diagnostics": ["he", "texture_share"],
        "controls": "train_pairs",
        "where": where,
    }
    findings = write_study_report(
        tmp_path, table, Design.parse({"regression": False, "rankings": ranking}), title=""
    )
    asked = {"predictors": ranking["diagnostics"], "controls": "train_pairs", "cluster": "seed"}
    expected = regress(table[table.teacher == "adversarial"], outcome="heldout_exact", **asked).to_frame()
    assert [(e.r2_partial, e.p_holm) for e in findings.rankings[0].effects] == list(
        zip(expected.r2_partial, expected.p_holm, strict=True)
    )
    assert "## One teacher" in (tmp_path / "README.md").read_text()


def test_a_study_without_a_plan_opens_with_its_comparison(make_runs):
    table = make_runs().query("teacher == 'pedagogical' and train_pairs == 22")
    columns = Columns(config=["seed", "he_reg"], outcomes="heldout_exact", diagnostics="he")
    first, second, scope = opening(find(table, default_design(table, columns), columns))
    means = table.groupby("he_reg").heldout_exact.mean()
    assert first.startswith("With he_reg = 5, held-out accuracy is higher than with he_reg = 0.")
    assert f"{100 * (means[5] - means[0]):+.1f} points (95% interval" in first
    assert f"{means[5]:.1%} against {means[0]:.1%}" in first
    assert "whether HE predicts" in second
    assert "every result is exploratory" in scope


def test_too_few_runs_get_no_ranking_and_no_r2_added(make_runs, tmp_path, blank_figures):
    table = make_runs(seeds=4).query("teacher == 'pedagogical' and train_pairs == 22")
    table = table.assign(late=np.arange(8) % 3)
    columns = Columns(
        config=["seed", "he_reg"], outcomes="heldout_exact", diagnostics=["he", "texture_share", "late"]
    )
    for design, tested in [
        (default_design(table, columns), ["he"]),
        (Design.parse({"controls": "he_reg", "diagnostics": "late"}), ["he", "late"]),
    ]:
        findings = write_study_report(tmp_path, table, design, title="Small", columns=columns)
        assert [effect.predictor for effect in findings.effects if effect.p] == tested
        text = (tmp_path / "README.md").read_text()
        assert re.search(r"Too few runs to be ranked.*\(texture_share", text)
        assert not re.search(r"diagnostics, ranked|ranking-1|\| R² added|adds to them", text)


@pytest.mark.parametrize(("kept", "order"), [(1.0, ["oracle", "he"]), (0.6, ["he", "oracle"])])
def test_a_diagnostic_that_lacks_many_runs_is_listed_last(make_runs, tmp_path, blank_figures, kept, order):
    table = make_runs()
    rng = np.random.default_rng(0)
    oracle = table.heldout_exact + 0.001 * rng.normal(size=len(table))
    table = table.assign(oracle=oracle.where(rng.random(len(table)) < kept))
    columns = Columns(config=["seed"], outcomes="heldout_exact", diagnostics=["he", "oracle"])
    design = Design.parse({"diagnostics": "oracle"})
    write_study_report(tmp_path, table, design, title="Gaps", columns=columns)
    text = (tmp_path / "README.md").read_text()
    ranking = text[text.index("Each diagnostic is fitted on its own") :]
    assert re.findall(r"^\| (he|oracle) \|", ranking, re.MULTILINE)[:2] == order
    assert ("under 90% of the runs. (oracle)" in text) == (kept < 1)


def test_a_numeric_setting_is_an_axis_with_a_line_for_each_teacher(make_runs):
    table = make_runs().replace({"train_pairs": {12: 0, 22: 0.1, 41: 5}}).iloc[::-1]
    table = table.query("not (teacher == 'adversarial' and train_pairs == 0)")
    means = condition_table(table, Conditions(by=["teacher", "train_pairs"], columns="heldout_exact"), "seed")
    (picture,) = figures.conditions(means, "curves")
    (ax,) = picture.pdf.__self__.figure.axes
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0", "0.1", "5"]
    (adversarial, _, (bars,)), (pedagogical, *_) = ax.containers
    expected = table.groupby(["teacher", "train_pairs"]).heldout_exact.mean()
    assert list(np.round(np.asarray(adversarial.get_xdata(), float))) == [1, 2]
    assert list(adversarial.get_ydata()) == pytest.approx(list(expected["adversarial"]))
    assert list(pedagogical.get_ydata()) == pytest.approx(list(expected["pedagogical"]))
    assert bars.get_segments()[0][:, 1] == pytest.approx(means.rows[0].means["heldout_exact"].ci)
