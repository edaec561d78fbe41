"""Each way of failing is planted, and must be named. test_adapt.py shows that clean codes get no warning."""

import numpy as np
import pytest

from repdiag import adapt

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


def said(result, words):
    return any(words in sentence for sentence in result.warnings)


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_codes_are_far_from_additive(planted, seed):
    world = planted(effect=0, interaction=1, seed=seed)
    result = adapt(world.codes, world.groups)
    assert said(result, "far from additive")
    assert result.checks["interaction"] == pytest.approx(1, abs=0.25)


def test_pure_noise_hardly_tells_combinations_apart(planted):
    world = planted(effect=0, interaction=0)
    assert said(adapt(world.codes, world.groups, world.new), "hardly tell")


def test_a_split_in_two_islands_is_pointed_out(world):
    rows = (world.groups["digit"] < 3) == world.groups["colour"].isin(["red", "yellow", "green"])
    result = adapt(world.codes[rows], world.groups[rows])
    assert said(result, "do not determine 18 of")
    assert (~result.by_group["determined"]).sum() == 18


def test_a_split_with_no_spare_combination_cannot_show_additivity(planted):
    world = planted(trained_steps=(0, 1))
    result = adapt(world.codes[12:], world.groups[12:], world.new)
    assert said(result, "too few to show")
    assert np.isnan(result.checks["interaction"])


def test_new_combinations_that_pass_for_trained_ones_are_counted(planted):
    """What the labelled rows cannot show: the network folds new rows into trained combinations."""
    world = planted(rows=40, noise=0.3)
    rng = np.random.default_rng(1)
    cell = np.arange(len(world.new)) // 40
    folded = ~world.trained & (cell % 2 == 0)
    diagonal = world.new[(cell // 6 * 7) * 40 + np.arange(len(cell)) % 40].reshape(36, 40, -1).mean(axis=1)
    look_alikes = (diagonal + 0.35 * rng.normal(size=diagonal.shape))[cell] + 0.3 * rng.normal(
        size=world.new.shape
    )
    result = adapt(
        world.codes, world.groups, np.where(folded[:, None], look_alikes, world.new), world.answers
    )
    assert result.accuracy is None
    assert said(result, "do not lie among their labelled rows")
    assert result.checks["unfamiliar_share"] == pytest.approx(folded.mean(), abs=0.08)


def test_trained_combinations_that_are_merely_commoner_raise_no_warning(planted):
    world = planted(rows=60)
    rows = (world.truth["digit"] == 0) | (np.arange(len(world.new)) % 10 == 0)
    assert adapt(world.codes, world.groups, world.new[rows], world.answers[rows]).warnings == ()


@pytest.mark.parametrize("seed", range(3))
def test_very_unequal_numbers_of_labelled_rows_are_not_taken_for_drift(planted, seed):
    world, new = planted(rows=150, seed=seed), planted(seed=seed)
    rows = (world.groups["digit"] < 2) | (np.arange(len(world.groups)) % 50 == 0)
    result = adapt(world.codes[rows], world.groups[rows], new.new, new.answers)
    assert (result.fallback, result.checks["removed_shift"], said(result, "drift")) == (None, 0, False)
    assert result.answers.equals(new.truth)


def test_without_a_model_drift_is_only_pointed_out(world):
    noise = np.random.default_rng(0).normal(size=world.new.shape)
    result = adapt(world.codes, world.groups, world.new + noise)
    assert said(result, "The answers may be wrong")
    assert result.fallback is None


def test_rows_unlike_every_candidate_are_marked(world):
    strangers = np.random.default_rng(5).normal(size=(60, 24))
    result = adapt(world.codes, world.groups, np.concatenate([world.new, strangers]))
    assert said(result, "unlike every candidate")
    assert result.by_row["outlier"][-60:].all()
    assert result.by_row["outlier"][:-60].mean() < 0.05  # they drag one component away from its own rows


def test_answers_in_another_order_are_noticed(world):
    assert said(adapt(world.codes, world.groups, world.new, world.answers.to_numpy()[::-1]), "in their order")


def test_few_new_rows_are_pointed_out(world):
    result = adapt(world.codes, world.groups, world.new[::10], world.answers[::10])
    assert said(result, "only 44 new rows")
    assert result.answers.equals(world.truth[::10])
