"""Drift and codes that mislead must not cost the model's right answers, now or in later rows."""

import numpy as np
import pytest

import repdiag
from repdiag import InputError, adapt

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
SHIFT = 2 * np.random.default_rng(1).normal(size=24)


def noisy(codes, size=2):
    return codes + size * np.random.default_rng(2).normal(size=codes.shape)


@pytest.fixture(scope="module")
def fallen_back(world):
    return adapt(world.codes, world.groups, noisy(world.new, 1), world.answers)


@pytest.mark.parametrize("has_answers", [True, False])
def test_a_common_shift_is_removed(world, has_answers):
    result = adapt(world.codes, world.groups, world.new + SHIFT, world.answers if has_answers else None)
    assert result.answers.equals(world.truth)
    assert result.checks["removed_shift"] > 1
    assert result.warnings == ()
    for later in (world.new + SHIFT, world.new):  # each row alone, from either source
        assert result.predict(later[::50]).equals(world.truth[::50].reset_index(drop=True))


def test_new_combinations_that_all_differ_one_way_from_their_answers_are_no_shift(world):
    rows = ~world.trained & (world.truth["colour"] == "red")
    said = world.truth[rows].assign(colour="cyan")
    result = adapt(world.codes, world.groups, world.new[rows], said)
    assert result.checks["removed_shift"] == 0
    assert result.answers.equals(world.truth[rows])


def test_drift_that_cannot_be_removed_gives_the_model_s_answers_and_no_figure(world, fallen_back):
    assert fallen_back.answers.equals(world.answers)
    assert (fallen_back.accuracy, fallen_back.new_share, fallen_back.changed_share) == (None, None, 0)
    assert fallen_back.by_row["p_right"].isna().all()
    assert "spot check can overrule" in fallen_back.warnings[0]
    with pytest.raises(InputError, match="only give back the model's answers"):
        fallen_back.predict_proba(world.new)


def test_a_fallback_returns_even_an_answer_that_no_labelled_row_has(world, tmp_path):
    answers = world.answers.assign(colour=["mauve", *world.answers["colour"][1:]])
    adapt(world.codes, world.groups, noisy(world.new), answers).save(tmp_path / "a.npz")
    loaded = repdiag.load_adaptation(tmp_path / "a.npz")
    for table in (loaded.answers, loaded.predict(world.new, answers)):
        assert table.to_numpy().tolist() == answers.to_numpy().tolist()


def test_a_spot_check_overrules_a_fallback_for_later_rows_too(world, fallen_back, tmp_path):
    fallen_back.save(tmp_path / "a.npz")
    rows = fallen_back.to_check(40)
    checked = repdiag.load_adaptation(tmp_path / "a.npz").check(world.truth.iloc[rows], rows)
    assert checked.fallback is None
    assert not any("overrule" in sentence for sentence in checked.warnings)
    assert checked.answers.equals(fallen_back.proposed)
    assert (checked.answers == world.truth).all(axis=1).mean() > 0.9
    assert checked.predict(noisy(world.new, 1), world.answers).equals(checked.answers)
    assert checked.predict(noisy(world.new, 5), world.answers).equals(world.answers)


def test_predict_guards_against_drift_that_came_after_the_fit(world, adapted, tmp_path):
    adapted.save(tmp_path / "a.npz")
    loaded = repdiag.load_adaptation(tmp_path / "a.npz")
    assert loaded.predict(world.new + SHIFT, world.answers).equals(world.truth)
    with pytest.warns(repdiag.RepdiagWarning, match="could spoil right answers"):
        assert loaded.predict(noisy(world.new), world.answers).equals(world.answers)
    few = world.truth[world.trained][:10]
    assert loaded.predict(noisy(world.new[world.trained][:10], 5), few).equals(few)


@pytest.mark.parametrize("all_new", [False, True])
def test_drift_in_rows_that_could_not_fall_back_does_not_excuse_later_drift(world, all_new):
    rows = ~(world.trained & all_new)
    said = world.answers[rows] if all_new else None
    result = adapt(world.codes, world.groups, noisy(world.new[rows], 3), said, all_new=all_new)
    truth = world.truth[world.trained]
    with pytest.warns(repdiag.RepdiagWarning, match="could spoil right answers"):
        assert result.predict(noisy(world.new[world.trained], 2), truth).equals(truth)


def test_drift_in_rows_whose_answers_were_all_kept_does_not_excuse_later_drift(planted):
    world = planted(rows=36)
    result = adapt(world.codes, world.groups, noisy(world.new, 3), world.truth)
    assert (result.fallback, result.changed_share) == (None, 0)
    rows = world.trained | (world.truth.index % 3 == 0)
    assert result.predict(noisy(world.new[rows], 3), world.answers[rows]).equals(world.answers[rows])


def test_predict_without_a_mixture_spares_trained_rows(planted):
    world = planted(noise=1.5, rows=30)
    codes, truth = world.new[world.trained], world.truth[world.trained]
    result = adapt(world.codes, world.groups)
    assert (result.predict(codes).to_numpy() == truth).all(axis=1).mean() < 0.9
    assert (result.predict(codes, truth) == truth).all(axis=1).mean() > 0.97


@pytest.mark.parametrize("all_new", [False, True])
def test_a_model_that_composes_is_not_overruled_by_codes_that_do_not(planted, all_new):
    world = planted(effect=0, interaction=1)
    rows = ~(world.trained & all_new)
    result = adapt(world.codes, world.groups, world.new[rows], world.truth[rows], all_new=all_new)
    assert result.answers.equals(world.truth[rows])
    assert result.accuracy is None
