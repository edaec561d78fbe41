"""Birds on backgrounds, where the model goes by the background."""

import numpy as np
import pandas as pd
import pytest

from repdiag import adapt


def draw(counts, seed, noise=0.2):
    cells = np.repeat([(0, 0), (0, 1), (1, 0), (1, 1)], counts, axis=0)
    codes = np.eye(2)[cells].reshape(-1, 4) + np.random.default_rng(seed).normal(0, noise, (len(cells), 4))
    return codes, pd.DataFrame(cells, columns=["bird", "place"])


def worst(result, truth):
    return (result.answers["bird"] == truth["bird"]).groupby([truth["bird"], truth["place"]]).mean().min()


@pytest.mark.parametrize("rare_rows", [12, 200])
def test_the_model_s_answers_do_not_turn_the_mending_off(rare_rows):
    codes, groups = draw([200, rare_rows, rare_rows, 200], 0)
    new, truth = draw([100] * 4, 1)
    result = adapt(codes, groups, new, {"bird": truth["place"]}, labelled_answers={"bird": groups["place"]})
    assert worst(result, truth) >= worst(adapt(codes, groups, new), truth) > 0.97
    assert result.accuracy == pytest.approx(0.5, abs=0.03)
    assert result.by_group["rare"].sum() == (2 if rare_rows == 12 else 0)
    assert (result.worst_group["before"].accuracy, result.warnings) == (0, ())
    assert result.worst_group["after"].accuracy > 0.85
    assert (result.worst_group["after"].ci[0] < 0.8) == (rare_rows == 12)

    checked = result.check(truth).worst_group
    assert (checked["before"].accuracy, checked["after"].accuracy) == (0, worst(result, truth))


def test_a_nuisance_may_be_labelled_in_some_rows_only():
    codes, groups = draw([200, 20, 20, 200], 0)
    new, truth = draw([100] * 4, 1)
    groups["place"] = groups["place"].where(groups.index % 4 == 0)
    assert worst(adapt(codes, groups, new, {"bird": truth["place"]}), truth) > 0.97


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_a_model_that_is_right_on_rare_groups_keeps_its_answers():
    codes, groups = draw([200, 10, 10, 200], 0, noise=0.6)
    new, truth = draw([100] * 4, 1, noise=0.6)
    assert worst(adapt(codes, groups, new), truth) < 0.9
    assert worst(adapt(codes, groups, new, truth[["bird"]]), truth) == 1
