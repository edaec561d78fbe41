import numpy as np
import pytest
from matplotlib.figure import Figure
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from repdiag import InputError, RepdiagWarning, cell_accuracy

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
SIZES = [60, 40, 60, 40]
FACTORS = {"shape": np.repeat(["cube", "cube", "ball", "ball"], SIZES), "hue": np.repeat([0, 1, 0, 1], SIZES)}
CORRECT = np.concatenate([np.arange(n) < hits for n, hits in zip(SIZES, (28, 40, 57, 35), strict=True)])
HELDOUT = np.arange(200) < 60


def test_figures_and_intervals_agree_with_statsmodels():
    result = cell_accuracy(FACTORS, CORRECT, HELDOUT)
    assert (result.seen, result.heldout, result.gap) == pytest.approx(
        (132 / 140, 28 / 60, 132 / 140 - 28 / 60)
    )
    assert result.seen_ci == pytest.approx(proportion_confint(132, 140, method="wilson"))
    assert result.heldout_ci == pytest.approx(proportion_confint(28, 60, method="wilson"))
    assert result.gap_ci == pytest.approx(confint_proportions_2indep(132, 140, 28, 60, method="newcomb"))
    assert result.gap_ci_cells is None
    row = result.to_frame().set_index(["shape", "hue"]).loc[("ball", 1)]
    assert row.tolist() == pytest.approx([False, 40, 35 / 40, *proportion_confint(35, 40, method="wilson")])
    assert len(result.plot(Figure().subplots()).patches) == 4


def test_a_cell_on_both_sides_is_warned_of_and_kept_apart():
    with pytest.warns(RepdiagWarning, match="cube / 0"):
        result = cell_accuracy(FACTORS, CORRECT, np.arange(200) < 28)
    assert (result.heldout, len(result.to_frame())) == (1, 5)


@pytest.mark.parametrize("held", [4, 12])
@pytest.mark.parametrize("spread", [(0.3, 0.3), (1.0, 0.2), (6.0, 4.0)])
def test_each_interval_covers_its_own_target(held, spread):
    rng = np.random.default_rng(0)
    cells = np.indices((6, 6)).reshape(2, -1).T
    outside = np.isin(np.arange(36), np.argsort((cells[:, 0] - cells[:, 1]) % 6, kind="stable")[:held])
    these, others, narrow = [], [], []
    for _ in range(200):
        truth = np.where(outside, rng.beta(*spread, 36), rng.beta(19, 1, 36))
        result = cell_accuracy(
            cells.repeat(30, axis=0), rng.random(1080) < truth.repeat(30), outside.repeat(30)
        )
        own, general = truth[~outside].mean() - truth[outside].mean(), 0.95 - spread[0] / sum(spread)
        these.append(result.gap_ci[0] <= own <= result.gap_ci[1])
        others.append(result.gap_ci_cells[0] <= general <= result.gap_ci_cells[1])
        narrow.append(result.gap_ci[0] <= general <= result.gap_ci[1])
    assert min(np.mean(these), np.mean(others)) >= 0.9
    assert np.mean(narrow) < 0.9  # which is why there are two


@pytest.mark.parametrize(
    ("correct", "heldout", "message"),
    [
        (CORRECT[:5], HELDOUT, "correct must be one true or false for each of the 200 rows"),
        (CORRECT * 0.7, HELDOUT, "correct must be one true or false.*starts with"),
        (CORRECT, np.ones(200), "true for 200 of 200"),
    ],
)
def test_bad_input_is_named(correct, heldout, message):
    with pytest.raises(InputError, match=message):
        cell_accuracy(FACTORS, correct, heldout)


@pytest.mark.parametrize("heldout", [None, [], [False] * 6])
def test_with_no_held_out_cell_there_is_a_worst_cell_and_no_gap(heldout):
    factors = {"bird": list("aaabbb"), "place": list("xxyxyy")}
    result = cell_accuracy(factors, [1, 1, 1, 1, 0, 1], heldout)
    assert (result.worst, result.worst_cell, result.gap) == (0.5, ("b", "y"), None)
    assert result.seen == pytest.approx(5 / 6)
