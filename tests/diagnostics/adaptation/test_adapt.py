"""Known answers on planted codes, in each of the forms that users have them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch

import repdiag
from repdiag import InputError, adapt
from repdiag.diagnostics.adaptation.spies import Yardstick

quiet = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


def test_additive_codes_are_answered_rightly_and_the_estimate_is_the_accuracy(world, adapted):
    pd.testing.assert_frame_equal(adapted.answers, world.truth)
    assert adapted.accuracy == pytest.approx(0.5, abs=0.005)
    assert adapted.new_share == pytest.approx(0.5, abs=0.005)
    assert np.array_equal(adapted.by_row["changed"], ~world.trained)
    assert np.array_equal(adapted.by_row["p_right"] > 0.5, world.trained)
    assert adapted.by_group["rows"].to_numpy() == pytest.approx(12, abs=0.1)
    assert adapted.by_group["accuracy"].to_numpy() == pytest.approx([1] * 18 + [0] * 18, abs=0.01)
    assert adapted.warnings == ()


@quiet
def test_the_mixture_finds_offsets_that_the_classifier_cannot_know(planted):
    world = planted(interaction=0.45, noise=0.9, rows=40)
    first_step = adapt(world.codes, world.groups).predict(world.new)
    both = adapt(world.codes, world.groups, world.new).answers
    before, after = ((answers == world.truth).all(axis=1).mean() for answers in (first_step, both))
    assert after > before + 0.03


def test_a_single_head_is_scored_on_its_factor_and_gets_the_nuisance_too(world):
    result = adapt(world.codes, world.groups, world.new, world.answers["colour"])
    assert result.accuracy == pytest.approx(0.5, abs=0.005)
    assert result.answers.equals(world.truth)
    assert adapt(world.codes, world.groups, world.new, world.answers[["digit"]]).accuracy > 0.995


def test_bare_embeddings_have_answers_and_no_estimate(world):
    result = adapt(world.codes, world.groups, world.new)
    assert result.answers.equals(world.truth)
    assert (result.accuracy, list(result.by_row)) == (None, ["p_new", "outlier"])


@pytest.mark.parametrize("new", [None, [], np.zeros((0, 24))])
def test_without_new_rows_the_classifier_alone_predicts(world, new):
    result = adapt(world.codes, world.groups, new)
    assert (result.answers.shape, result.new_share) == ((0, 2), None)
    assert (result.predict(world.new) == world.truth).all(axis=1).mean() > 0.9


def test_a_row_that_seems_trained_keeps_the_model_s_answer_even_if_it_is_wrong(world):
    answers = world.answers.copy()
    answers.loc[0, "colour"] = "blue"
    result = adapt(world.codes, world.groups, world.new, answers)
    assert world.trained[0]
    assert (result.answers.loc[0, "colour"], result.by_row.loc[0, "p_right"] < 0.01) == ("blue", True)


def test_only_the_combinations_among_the_new_rows_have_turned_up(world):
    rows = world.trained | (world.truth == [0, "blue"]).all(axis=1)
    table = adapt(world.codes, world.groups, world.new[rows]).by_group
    assert table.query("turned_up and not trained")["group"].tolist() == [(0, "blue")]


@quiet
def test_new_rows_that_are_all_trained_keep_their_answers(planted, monkeypatch):
    world = planted(noise=1.5, rows=30)
    arguments = world.codes, world.groups, world.new[world.trained], world.answers[world.trained]
    assert adapt(*arguments).changed_share < 0.03
    monkeypatch.setattr(Yardstick, "absent", lambda self, rows, candidates: np.zeros(len(rows), bool))
    assert adapt(*arguments).changed_share > 0.05


@quiet
@pytest.mark.parametrize("width", [400, 1100])
def test_wide_codes_with_few_rows_do_not_lose_the_trained_combinations(planted, width):
    world = planted(interaction=0.02, effect=0.35, noise=1, width=width, rows=8)
    result = adapt(world.codes, world.groups, world.new, world.answers)
    assert (result.answers == world.truth).all(axis=1).mean() > 0.85
    assert result.predict(world.new, world.answers).equals(result.answers)
    assert result.checks["interaction"] < 0.1  # the error of means of eight rows is not taken for it


def test_tensors_and_the_length_of_a_row_change_nothing(world, adapted):
    numbers = {colour: k for k, colour in enumerate(sorted(set(world.truth["colour"])))}
    groups, answers = (
        torch.tensor(np.c_[table["digit"], table["colour"].map(numbers)])
        for table in (world.groups, world.answers)
    )
    lengths = np.random.default_rng(0).uniform(0.01, 100, (len(world.new), 1))
    new = torch.tensor(world.new * lengths, requires_grad=True).reshape(-1, 4, 6)
    result = adapt(torch.tensor(world.codes), groups, new, answers)
    assert result.answers[1].tolist() == world.truth["colour"].map(numbers).tolist()
    assert result.accuracy == pytest.approx(adapted.accuracy, abs=1e-4)


def test_results_line_up_with_the_user_s_index_whatever_the_order_of_columns(world):
    answers = world.answers[["colour", "digit"]].set_axis(world.answers.index[::-1] + 1000)
    result = adapt(world.codes, world.groups, world.new, answers)
    assert result.answers.equals(world.truth.set_axis(answers.index))
    assert result.by_row.index.equals(answers.index)


def test_listed_combinations_are_the_only_new_ones(world):
    rows = world.trained | (world.truth == [0, "blue"]).all(axis=1)
    result = adapt(world.codes, world.groups, world.new[rows], combinations=[(0, "blue"), (0, "red")])
    assert len(result.by_group) == 19
    assert np.array_equal(result.answers, world.truth[rows])


@quiet
@pytest.mark.parametrize("each", [1, 2])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_one_or_two_labelled_rows_for_each_combination_will_do(planted, each, noise):
    world = planted(noise=noise)
    rows = world.groups.groupby(["digit", "colour"]).cumcount() < each
    result = adapt(world.codes[rows], world.groups[rows], world.new, world.answers)
    assert result.answers.equals(world.truth)
    assert any("could not be checked" in sentence for sentence in result.warnings)


def test_a_combination_with_a_single_row_among_full_ones(world):
    assert adapt(world.codes[11:], world.groups[11:], world.new).answers.equals(world.truth)


def test_one_factor_is_classified_with_a_warning(world):
    rows = world.trained
    with pytest.warns(repdiag.RepdiagWarning, match="no new one to find"):
        result = adapt(
            world.codes, world.groups["digit"], world.new[rows], world.truth["digit"][rows].tolist()
        )
    assert result.answers["digit"].tolist() == world.truth["digit"][rows].tolist()
    assert (result.accuracy > 0.99, result.new_share) == (True, 0)


def test_an_answer_that_was_never_trained_is_wrong_and_replaced(world, adapted):
    answers = world.answers.copy()
    answers.loc[:5, "colour"] = "mauve"
    with pytest.warns(repdiag.RepdiagWarning, match="6 of the model's answers .* 'mauve'"):
        result = adapt(world.codes, world.groups, world.new, answers)
    assert result.answers.equals(world.truth)
    assert result.accuracy == pytest.approx(adapted.accuracy - 6 / len(answers), abs=1e-3)


def _with_nan(array):
    return np.where(np.arange(array.size).reshape(array.shape) == 3, np.nan, array)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {"new_codes": w.new[:, :20]}, "20 columns, but the labelled codes have 24"),
        (lambda w: {"new_codes": _with_nan(w.new)}, "new_codes .* 1 NaN"),
        (lambda w: {"codes": _with_nan(w.codes)}, "codes .* 1 NaN"),
        (lambda w: {"codes": np.ones_like(w.codes)}, "same direction"),
        (lambda w: {"groups": w.groups[1:]}, "groups has 215 rows, where 216"),
        (lambda w: {"groups": w.groups.assign(digit=1, colour="red")}, "one combination only"),
        (lambda w: {"groups": w.groups.assign(file=range(216))}, "'file' has another value in nearly every"),
        (lambda w: {"groups": w.groups.where(w.groups["digit"] > 0)}, "no value in 36 rows"),
        (
            lambda w: {"groups": w.groups.assign(colour=w.groups["colour"].where(w.groups["digit"] > 0))},
            "is 0 only in rows",
        ),
        (lambda w: {"new_codes": w.new * (np.arange(432) >= 30)[:, None]}, "30 rows of zeros"),
        (lambda w: {"labelled_answers": w.groups}, "give both"),
        (lambda w: {"groups": {"digit": np.eye(6)[w.groups["digit"]]}}, "argmax"),
        (lambda w: {"groups": "rows"}, "a column for each factor"),
        (lambda w: {"answers": w.answers[1:]}, "answers has 431"),
        (lambda w: {"answers": w.answers.assign(colour=1)}, "Write them as groups does: 'blue'"),
        (lambda w: {"answers": w.answers.assign(digit=_with_nan(w.answers["digit"]))}, "1 missing"),
        (lambda w: {"answers": w.answers.rename(columns={"colour": "color"})}, "has 'color'"),
        (lambda w: {"answers": w.answers["digit"].to_numpy()}, r"answers=\{'digit': ...\}"),
        (lambda w: {"answers": {"digit": w.new[:, :6]}}, "argmax"),
        (lambda w: {"new_codes": None, "answers": w.answers}, "Pass new_codes"),
        (lambda w: {"combinations": [(0, "bleu")]}, "Did you mean 'blue'"),
    ],
)
def test_bad_input_names_the_fix(world, change, message):
    with pytest.raises(InputError, match=message):
        adapt(**{"codes": world.codes, "groups": world.groups, "new_codes": world.new} | change(world))


def test_too_many_candidates_are_refused_before_any_work():
    groups = np.arange(1000)[:, None].repeat(4, axis=1)
    with pytest.raises(InputError, match=r"1,000,000,000,000 candidate .* combinations="):
        adapt(np.ones((1000, 2)), groups)


def test_the_plot_puts_the_failing_combinations_first(adapted):
    ax = adapted.plot()
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert [name.endswith("(new)") for name in names] == [True] * 18 + [False] * 2
    plt.close(ax.figure)


@quiet
@pytest.mark.parametrize("new_rows", [True, False])
def test_a_saved_result_comes_back_whole(world, new_rows, tmp_path):
    arguments = {"new_codes": world.new, "answers": world.answers, "labels": world.truth} if new_rows else {}
    result = adapt(world.codes, world.groups, **arguments)
    result.save(tmp_path / "a.npz")
    result.save(tmp_path / "a.npz")
    loaded = repdiag.load_adaptation(tmp_path / "a.npz")
    for name in ("answers", "by_row", "by_group"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert (repr(loaded), loaded.spot_check) == (repr(result), result.spot_check)
    assert loaded.predict(world.new[::-1]).equals(result.predict(world.new[::-1]))
    with np.load(tmp_path / "a.npz", allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file)


def test_other_files_are_neither_loaded_nor_replaced(adapted, tmp_path):
    path = tmp_path / "a.npz"
    adapted.save(path)
    content = bytearray(path.read_bytes())
    content[content.index(b"mixture.linear") + 1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        repdiag.load_adaptation(path)
    with pytest.raises(InputError, match="Choose another path"):
        adapted.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "convert",
    [
        lambda digits: pd.to_datetime(digits, unit="D"),
        lambda digits: pd.cut(digits, range(-1, 6)),
        lambda digits: digits.map(lambda digit: (digit, "x")),
        lambda digits: digits / 10,
        lambda digits: digits.map(lambda digit: digit or "control"),
        lambda digits: pd.to_datetime(digits * 60, unit="D").dt.tz_localize("Europe/Oslo"),
        lambda digits: pd.to_datetime(digits * 60, unit="D").dt.to_period("M"),
        lambda digits: pd.to_timedelta(digits, unit="h"),
    ],
    ids=["dates", "intervals", "tuples", "floats", "mixed", "zoned", "periods", "durations"],
)
def test_answers_come_back_as_the_user_s_own_objects(world, convert, tmp_path):
    groups, answers, truth = (
        t.assign(digit=convert(t["digit"])) for t in (world.groups, world.answers, world.truth)
    )
    result = adapt(world.codes, groups, world.new, answers, combinations=truth, labels=truth)
    assert result.answers.to_numpy().tolist() == truth.to_numpy().tolist()
    assert result.spot_check.accuracy.value == 0.5
    result.save(tmp_path / "a.npz")
    later = repdiag.load_adaptation(tmp_path / "a.npz").predict(world.new, answers)
    assert later["digit"].tolist() == truth["digit"].tolist()


def test_named_columns_of_codes_must_be_in_one_order(world):
    codes, new = (pd.DataFrame(array).add_prefix("unit ") for array in (world.codes, world.new))
    with pytest.raises(InputError, match="in the same order"):
        adapt(codes, world.groups).predict(new.iloc[:, ::-1])


def test_one_later_row_with_an_untrained_answer_is_mended(world, adapted):
    with pytest.warns(repdiag.RepdiagWarning, match="'mauve'"):
        assert adapted.predict(world.new[:1], {"colour": ["mauve"]}).equals(world.truth[:1])


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_rows_known_to_be_new_get_no_trained_answer_and_no_credit_for_one(world):
    """These new rows lie among trained ones, and the model names those."""
    folded = world.new[world.trained], world.truth[world.trained]
    assert repdiag.adapt(world.codes, world.groups, *folded).accuracy > 0.95
    told = repdiag.adapt(world.codes, world.groups, *folded, all_new=True)
    assert (told.accuracy, told.new_share) == (pytest.approx(0, abs=1e-9), 1)
    assert told.answers.merge(world.groups).empty
    assert told.predict(*folded, all_new=True).equals(told.answers)
    with pytest.raises(repdiag.InputError, match="every candidate is trained"):
        repdiag.adapt(world.new, world.truth, world.new, all_new=True)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_later_rows_cannot_be_all_new_if_every_candidate_is_trained(world, method):
    with pytest.raises(InputError, match="every candidate is trained"):
        getattr(adapt(world.new, world.truth), method)(world.new, all_new=True)


def test_a_series_in_a_mapping_gives_the_result_its_index(world):
    colours = world.answers["colour"].set_axis(world.answers.index[::-1])
    assert adapt(world.codes, world.groups, world.new, {"colour": colours}).answers.index.equals(
        colours.index
    )


@pytest.mark.parametrize("frame", [polars.DataFrame, pyarrow.table], ids=["polars", "arrow"])
def test_other_libraries_frames_are_matched_by_name(world, adapted, frame):
    groups, answers = (frame(table.to_dict("list")) for table in (world.groups, world.answers.iloc[:, ::-1]))
    codes = frame({"embedding": world.codes.tolist()})
    result = adapt(
        codes, groups, world.new, answers, combinations=frame(world.truth.iloc[:, ::-1].to_dict("list"))
    )
    assert result.answers.equals(world.truth)
    assert result.accuracy == pytest.approx(adapted.accuracy)


def test_a_row_of_zeros_is_an_outlier_and_keeps_the_model_s_answer(world):
    row = np.flatnonzero(~world.trained)[0]
    result = adapt(world.codes, world.groups, world.new * (np.arange(432) != row)[:, None], world.answers)
    assert result.by_row.loc[row, ["outlier", "changed"]].tolist() == [True, False]


@quiet
def test_probabilities_are_about_as_sure_as_the_answers_are_right(planted):
    world = planted(noise=2, rows=40, trained_steps=range(5))
    tables = adapt(world.codes, world.groups, world.new).predict_proba(world.new)
    for factor, table in tables.items():
        accuracy = (table.idxmax(axis=1) == world.truth[factor]).mean()
        assert table.sum(axis=1).to_numpy() == pytest.approx(1)
        assert 0.7 < accuracy < 0.95
        assert table.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@quiet
def test_answers_for_labelled_rows_calibrate_a_model_that_errs_with_its_codes(planted):
    """A tenth of the rows look like the next digit, to the model and to the codes alike."""
    world = planted(rows=40, trained_steps=range(6))
    looks = world.truth["digit"]
    groups = world.groups.assign(digit=looks.mask(looks.index % 10 == 0, (looks - 1) % 6))
    arguments = world.codes, groups, world.new, {"digit": looks}
    assert adapt(*arguments).accuracy > 0.97
    assert adapt(*arguments, labelled_answers={"digit": looks}).accuracy == pytest.approx(0.9, abs=0.02)


@quiet
def test_copies_of_labelled_rows_are_not_unfamiliar(planted):
    world = planted(noise=0)
    result = adapt(world.codes, world.groups, world.new, world.answers)
    assert result.checks["unfamiliar_share"] == pytest.approx(0, abs=0.001)
