"""Which rows are runs and which values are levels, as `regress` and `compare` see them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from repdiag import InputError, RepdiagWarning, compare, regress
from repdiag.stats.table.reader import read_table, write_table

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
FIT = {"outcome": "acc", "predictors": "he", "cluster": "seed"}
PAIR = {"outcome": "acc", "by": "option", "unit": "seed"}


@pytest.fixture
def runs(runs):
    """Every acc is like 1.234, which could hold a thousands mark."""
    return runs.assign(acc=runs.acc + 1).round(3)


@pytest.fixture
def save(tmp_path):
    def save(table, **options):
        text = table if isinstance(table, str) else table.to_csv(**{"index": False} | options)
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return tmp_path / "table.csv"

    return save


def assert_fit(table, runs):
    effect = regress(table, **FIT)["he"]
    assert (effect.n, effect.slope) == (len(runs), pytest.approx(np.polyfit(runs.he, runs.acc, 1)[0]))


def with_option(runs, *values):
    """One value for each level of `pairs`."""
    return runs.assign(option=pd.Series(list(values) * 16, dtype=object))


def gap(runs, pairs, reference):
    return pytest.approx(runs.acc[runs.pairs == pairs].mean() - runs.acc[runs.pairs == reference].mean())


@pytest.mark.parametrize("as_file", [True, False])
@pytest.mark.parametrize("column", ["seed", "teacher"])
@pytest.mark.parametrize(
    ("word", "statistic"), [("Subtotal", "sum"), ("adv Total", "sum"), ("Mean:", "mean")]
)
def test_summaries_between_the_runs_are_left_out(runs, save, word, statistic, column, as_file):
    parts = []
    for block in (runs[:18], runs[18:]):
        parts += [
            block,
            pd.DataFrame([{**block.select_dtypes("number").agg(statistic).round(2), column: word}]),
        ]
    with pytest.warns(RepdiagWarning, match="summaries: row 19, 50"):
        assert_fit(save(pd.concat(parts)) if as_file else pd.concat(parts), runs)


def test_statistics_named_in_a_frames_index_are_left_out(runs):
    with pytest.warns(RepdiagWarning, match="summaries: row 49, 50"):
        assert_fit(pd.concat([runs, runs.describe()]), runs)


def test_words_among_seeds_are_an_error_that_names_the_row(runs, save):
    table = pd.concat([runs[:6], pd.DataFrame([{"seed": "Zwischensumme", "he": 2, "acc": 9}]), runs[6:]])
    with pytest.raises(InputError, match="row 7 holds 'Zwischensumme'"):
        regress(save(table), **FIT)
    with pytest.raises(InputError, match="row 7 holds 'Zwischensumme'"):
        compare(table, outcome="acc", by="teacher", unit="seed")
    assert_fit(runs.assign(seed=runs.seed.map(dict(enumerate("abcdefg7")))), runs)


def test_settings_named_like_statistics_are_runs(runs, save):
    table = with_option(runs, "max", "sum", "mean")
    for rows in (table, table.sort_values("option")):
        assert_fit(save(rows[["option", "seed", "he", "acc"]]), runs)


def test_a_last_row_whose_numbers_do_not_bear_out_its_label(runs, save):
    table = runs[["teacher", "seed", "he", "acc"]].copy()
    table.loc[47, "teacher"] = "mean"
    with pytest.warns(RepdiagWarning, match="'mean' and was kept"):
        assert_fit(save(table), runs)
    table.loc[47, "teacher"] = "Total"
    with pytest.warns(RepdiagWarning, match="summaries: row 48"):
        assert_fit(save(table), runs[:47])


@pytest.mark.parametrize("place", [0, 3, 6])
@pytest.mark.parametrize("closed", [None, 10, 30])
def test_a_stray_quote_is_an_error_that_names_the_line(runs, save, place, closed):
    runs.insert(place, "note", [{9: "<rerun", closed: "again<"}.get(row, "ok") for row in range(48)])
    with pytest.raises(InputError, match="line 11"):
        regress(save(runs.to_csv(index=False).replace("<", '"')), **FIT)


UNUSED = {
    "lists": lambda runs: runs.assign(layers=["1,2", "2,3", "2,3"] * 16),
    "both marks": lambda runs: runs.assign(a="0,5", b="0.5", c="1.200"),
    "one name twice": lambda runs: pd.concat([runs, runs.noise * 2], axis=1),
    "numbers as names": lambda runs: runs.assign(**{str(epoch): 0.5 for epoch in range(10)}),
    "notes": lambda runs: runs.assign(note='first, "slow"\nsecond, fast'),
    "a long cell": lambda runs: runs.assign(log=["x" * 200_000] + [""] * 47),
    "objects": lambda runs: runs.assign(hidden=[[64, 64]] * 48, optim=[{"lr": 1}] * 48, w=[np.ones(2)] * 48),
}


@pytest.mark.parametrize("kind", UNUSED)
def test_an_unused_column_changes_nothing(runs, save, kind):
    table = UNUSED[kind](runs)
    expected = runs.groupby("teacher").acc.mean().diff().iloc[1]
    for options in (None, {"sep": ","}, {"sep": "\t"}):
        source = save(table, float_format="%.3f", **options) if options else table
        assert_fit(source, runs)
        assert compare(source, outcome="acc", by="teacher", unit="seed").difference == pytest.approx(expected)


def test_a_measure_that_holds_lists_is_an_error(runs):
    with pytest.raises(InputError, match=r"row 1 holds '\[1, 2\]'"):
        regress(runs.assign(acc=[[1, 2]] * 48), **FIT)


def test_a_list_that_is_compared_is_no_decimal(runs, save):
    result = compare(save(with_option(runs, "1,2", "1,3", "2,3"), float_format="%.3f"), **PAIR)
    assert result["2,3"].difference == gap(runs, 41, 12)


@pytest.mark.parametrize("unset", [None, "", "null", "None", "NA", "n/a"])
@pytest.mark.parametrize("as_file", [True, False])
def test_an_unset_option_is_a_level(runs, save, unset, as_file):
    table = with_option(runs, unset, 0.1, np.inf)
    source = save(table) if as_file else table
    result = compare(source, **PAIR, reference="none")
    assert (result[0.1].difference, result["inf"].difference) == (gap(runs, 22, 12), gap(runs, 41, 12))
    effect = regress(source, **FIT, controls="option")["he"]
    assert (effect.n, effect.p) == (48, pytest.approx(regress(runs, **FIT, controls="pairs")["he"].p))


def test_a_missing_seed_or_measurement_is_no_level(runs):
    with pytest.warns(RepdiagWarning, match="2 in seed"):
        assert_fit(runs.assign(seed=runs.seed.where(runs.index > 1)), runs[2:])
    with pytest.warns(RepdiagWarning, match="2 in noise"):
        assert regress(runs.assign(noise=runs.noise[2:]), **FIT, controls="noise")["he"].n == 46


@pytest.mark.parametrize("word", ["", "None", "n/a"])
def test_runs_without_a_seed_do_not_count_as_one_more_seed(runs, save, word):
    table = runs.assign(seed=runs.seed.astype(str).where(runs.seed < 6, word))
    for source in (table, save(table)):
        with pytest.warns(RepdiagWarning, match="12 in seed"):
            assert regress(source, outcome="acc", predictors="he")["he"].n_clusters == 6
        with pytest.warns(RepdiagWarning, match="12 in seed"):
            assert compare(source, outcome="acc", by="teacher", unit="seed")["ped"].n_units == 6
    regions = runs.assign(seed=runs.seed.map(dict(enumerate(["NA", *"abcdefg"]))))
    assert regress(regions, **FIT)["he"].n_clusters == 8


@pytest.mark.parametrize(
    "types", [["float32"], ["Float32"], ["Float64"], ["float32", "category"], ["string"]]
)
def test_levels_of_any_type(runs, types):
    table = with_option(runs, 0.1, 0.3, None).convert_dtypes()
    for dtype in types:
        table = table.astype({"option": dtype})
    result = compare(table, **PAIR, reference=0.1)
    assert [item.level for item in result.levels] == ["0.3", "none"]
    assert result[np.float32(0.3)].difference == gap(runs, 22, 12)


@pytest.mark.parametrize("as_file", [True, False])
@pytest.mark.parametrize("names", [("1.1", "1.10", "1.2"), ("7", "007", "8")])
def test_names_that_are_the_same_number_stay_apart(runs, save, names, as_file):
    table = with_option(runs, *names)
    with pytest.warns(RepdiagWarning, match="kept apart"):
        result = compare(save(table) if as_file else table, **PAIR, reference=names[0])
    assert result[names[1]].difference == gap(runs, 22, 12)
    assert "kept apart" in result.warnings[0]
    with pytest.warns(RepdiagWarning, match="kept apart"):
        assert "kept apart" in regress(table, **FIT, controls="option").warnings[0]


def test_one_number_in_two_notations_is_one_level(runs, save):
    table = pd.concat(
        [with_option(runs, "0", "1e-3", "0.50")[:24], with_option(runs, "0.0", 0.001, "0.50")[24:]]
    )
    assert [item.level for item in compare(save(table), **PAIR).levels] == ["0.001", "0.5"]
    assert compare(table, **PAIR)[0.5].difference == gap(runs, 41, 12)


def test_our_own_table_reads_back_exactly(runs, tmp_path):
    table = runs.assign(he=runs.he / 3, big=2**62 + runs.seed, **{"two  spaces;\t.": "a;b"})
    texts = {"version": "1.10", "region": "NA", "id": "007", "share": "85%", "sum": "=1", "list": "1,200"}
    table = table.assign(**texts, nan=runs.teacher.map({"adv": "0.5", "ped": "nan"}), flag=runs.seed > 3)
    table.insert(0, "run", [*map(str, range(44)), "max", "mean", "std", "total"])
    table.loc[45, "acc"] = table.acc[:44].mean()
    write_table(table, tmp_path / "runs.csv")
    for measures in ([], ["acc"]):
        again = read_table(tmp_path / "runs.csv", measures, unit="run")
        pd.testing.assert_frame_equal(again, table.astype({"big": str}), check_exact=True)
    assert_fit(tmp_path / "runs.csv", table)
    assert compare(tmp_path / "runs.csv", outcome="acc", by="nan", unit="seed").levels[0].level == "nan"


@pytest.mark.parametrize("study", ["he-vs-ood", "factor-grid", "scan-ablations"])
def test_published_tables_read_back_to_the_last_digit(study):
    path = Path(__file__).parents[3] / "reports" / study / "runs.csv"
    expected = pd.read_csv(path, keep_default_na=False, na_values=[""])
    digits = pd.read_csv(path, usecols=list(expected.select_dtypes(float)), dtype=str).map(float)
    expected = expected.assign(**digits)
    pd.testing.assert_frame_equal(read_table(path, ["he"], unit="seed"), expected, check_exact=True)


def test_a_row_of_units_adds_no_unset_level(runs, save):
    header, body = runs.to_csv(index=False).split("\n", 1)
    with pytest.warns(RepdiagWarning, match="Dropped 1 of 49"):
        result = compare(save(f"{header}\n,,count,,,\n{body}"), outcome="acc", by="teacher", unit="seed")
    assert [result.reference, *(item.level for item in result.levels)] == ["adv", "ped"]


def test_a_summary_appended_to_our_own_table_is_left_out(runs, save):
    runs.insert(0, "run", [f"run-{row}" for row in range(48)])
    mean = pd.DataFrame([{"run": "mean", **runs.mean(numeric_only=True)}])
    with pytest.warns(RepdiagWarning, match="summaries: row 49"):
        assert_fit(save(pd.concat([runs, mean])), runs)


def seeds_table(names="Lauf {}", count=40):
    rng = np.random.default_rng(0)
    he = rng.normal(0.3, 0.01, count)
    table = pd.DataFrame({"he": he, "acc": 0.9 - he + rng.normal(0, 0.02, count)}).round(4)
    return table.set_axis([names.format(k) for k in range(count)]).rename_axis("name")


def footer(table, **statistics):
    return table.agg(list(statistics.values())).set_axis(list(statistics)).rename_axis("name").round(4)


def rows_fitted(table):
    return regress(table, outcome="acc", predictors="he")["he"].n


@pytest.mark.parametrize("names", ["Lauf {}", "{}", "lr=0.1 seed={}"])
@pytest.mark.parametrize(
    "statistics",
    [
        {"Mittelwert": "mean", "Standardabweichung": "std"},
        {"最小": "min", "最大": "max"},
        {"N": "count", "Écart type": "std", "Erreur type": "sem"},
        {"": "mean"},
    ],
)
def test_statistics_are_left_out_whatever_they_are_called(save, names, statistics):
    table = seeds_table(names)
    whole = pd.concat([table, footer(table, **statistics)])
    for source in (whole, save(whole, index=True)):
        with pytest.warns(RepdiagWarning, match="summaries: row 41"):
            assert rows_fitted(source) == 40


def test_statistics_above_the_runs_and_beneath_generated_names(save):
    table = seeds_table()
    table.index = pd.Index([f"{'abcdefgh'[k % 8]}-{'vwxyz'[k % 5]}-{k}" for k in range(40)], name="name")
    summary = footer(table, Moyenne="mean", Dispersion="std")
    with pytest.warns(RepdiagWarning, match="summaries: row 1, 2"):
        assert rows_fitted(save(pd.concat([summary, table]), index=True)) == 40
    summary.loc["Intervalle"] = 0.5  # which is no statistic that can be checked
    with pytest.warns(RepdiagWarning, match="summaries: row 41, 42, 43"):
        assert rows_fitted(save(pd.concat([table, summary]), index=True)) == 40


def test_a_run_with_an_odd_name_is_kept_and_pointed_out(save):
    table = seeds_table().rename({"Lauf 39": "baseline"})
    whole = pd.concat([table, footer(table, Lowest="min", Highest="max")])
    with pytest.warns(RepdiagWarning) as caught:
        assert rows_fitted(save(whole, index=True)) == 40
    assert "summaries: row 41, 42" in str(caught[0].message)
    assert "row 40 is labelled 'baseline' and was kept" in str(caught[1].message)


def test_a_statistic_without_a_label_is_pointed_out(save):
    table = seeds_table()
    whole = pd.concat([table, footer(table, a="max", b="mean")], ignore_index=True)
    with pytest.warns(RepdiagWarning, match="Row 42 is the mean of rows 1 to 40"):
        result = regress(save(whole), outcome="acc", predictors="he")
    assert result.warnings[0].startswith("Row 42")


def test_coarse_runs_that_happen_to_equal_a_statistic_stay():
    rng = np.random.default_rng(0)
    for _ in range(30):
        table = pd.DataFrame({"seed": range(12), "acc": rng.normal(0.97, 0.03, 12).clip(0, 1).round(2)})
        table["note"] = ["", "", "", "rerun", "", "", "", "slow node", "", "", "", "resumed"]
        assert len(read_table(table, ["acc"])) == 12


@pytest.mark.parametrize("name", ["run", "Versuch"])
def test_a_row_for_each_step_of_each_run_is_no_run_of_its_own(name):
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(10), range(8)], names=[name, "t"]).to_frame(index=False)
    noise = rng.normal(size=(80, 2))
    table[["he", "acc"]] = noise
    if name != "run":  # independent rows are not joined
        assert rows_fitted(table) == 80
    table[["he", "acc"]] = rng.normal(size=(10, 2))[table[name]] + 0.3 * noise
    assert regress(table, outcome="acc", predictors="he")["he"].n_clusters == 10
    with pytest.raises(InputError, match="'t' counts up"):
        regress(table.drop(columns=name), outcome="acc", predictors="he", controls="t")


def test_a_level_can_be_named_as_it_prints(runs, save):
    table = with_option(runs, 0.1 + 0.2, 0.1 * 6, float(np.float32(0.7)))
    for source in (table, save(table)):
        result = compare(source, **PAIR, reference=0.3)
        assert (result[0.6].difference, result["0.7"].difference) == (gap(runs, 22, 12), gap(runs, 41, 12))
    with pytest.raises(InputError, match=r"no run has option = 0\.31"):
        compare(table, **PAIR, reference=0.31)
