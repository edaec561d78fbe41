import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from repdiag import compare, regress
from repdiag.report.effects import comparison_answer, regression_answer
from repdiag.stats.compare import Difference
from repdiag.stats.inference import seeds_needed

GAPS = np.array([-0.1, -0.04, 0, 0.02, 0.06, 0.12])  # mean 0.01, with the interval -0.0705 to 0.0905


def answer(reference, gaps):
    accuracy = [*[reference] * len(gaps), *(reference + gaps)]
    runs = pd.DataFrame(
        {"seed": [*range(len(gaps))] * 2, "loss": np.repeat([0, 1], len(gaps)), "acc": accuracy}
    )
    (test,) = compare(runs, outcome="acc", by="loss", unit="seed").levels
    return comparison_answer([({}, test)], "acc", "loss", "seed")


def test_an_undecided_comparison_says_what_it_rules_out_and_what_would_decide_it():
    assert answer(0.5, GAPS) == (
        "It is undecided whether acc is higher or lower with loss = 1 than with loss = 0. The difference is "
        "+1.0 points (95% interval -7.0 to +9.0, p = 0.762): 51.0% against 50.0%. These 6 seeds rule out a "
        "rise of over 9.0 points and a fall of over 7.0 points. To decide it, a new study needs about 29 "
        "seeds, for an 80% chance of detecting a true difference of 5 points."
    )


def test_a_decided_comparison_needs_no_more_seeds():
    text = answer(0.5, GAPS - 0.2)
    assert text.startswith("With loss = 1, acc is lower than with loss = 0. The difference is -19.0 points")
    assert text.endswith("rule out a fall of under 11.0 or over 27.0 points.")


def test_a_difference_that_is_known_to_be_tiny_needs_no_more_seeds():
    text = answer(0.5, GAPS / 20)
    assert text.startswith("There is no difference in acc between loss = 1 and loss = 0, to within 1 point.")
    assert "To decide it" not in text


@pytest.mark.parametrize("reference", [0.997, 0.003])
def test_no_seeds_are_suggested_where_there_was_neither_room_nor_a_difference(reference):
    text = answer(reference, GAPS / 200)
    assert "there was no room" in text
    assert "To decide it" not in text


def test_several_differences_are_summed_up_by_name_and_no_interval_is_pooled():
    def difference(level, gap, p):
        ci = (gap - 0.03, gap + 0.03)
        return Difference(level, "no loss", 8, 0.5 + gap, 0.5, gap, ci, p=p, is_share=True)

    tests = [
        ({"teacher": "a"}, difference("mixed", 0.3, 0.001)),
        ({"teacher": "b"}, difference("mixed", 0.2, 0.001)),
        ({"teacher": "a"}, difference("control", 0.01, 0.5)),
        ({"teacher": "b"}, difference("control", -0.1, 0.01)),
    ]
    brief = comparison_answer(tests, "acc", "arm", "seed", brief=True)
    assert brief == (
        "Against arm = “no loss”, acc is higher with arm = mixed for each teacher, by 20.0 to 30.0 "
        "points. It is lower with arm = control and teacher = b, by 10.0 points. The difference is "
        "undecided with arm = control and teacher = a (estimated at +1.0 points)."
    )
    assert comparison_answer(tests, "acc", "arm", "seed").startswith(
        f"{brief} The nearest to a decision, with arm = control and teacher = a, is +1.0 points (95% "
        "interval -2.0 to +4.0, p = 0.5): 51.0% against 50.0%. These 8 seeds rule out a rise of over 4.0"
    )
    tests[3] = ({"teacher": "b"}, difference("control", 0.1, 0.01))
    assert "higher in 3 of the 4 comparisons, by 10.0 to" in comparison_answer(tests, "acc", "arm", "seed")


def test_a_difference_that_only_the_correction_leaves_undecided_is_to_be_confirmed_at_its_own_size():
    test = Difference("1", "0", 32, 0.78, 0.65, 0.13, (0.04, 0.22), p=0.006, p_holm=0.06, is_share=True)
    text = comparison_answer([({}, test)], "acc", "loss", "seed")
    assert re.search(r"rule out a rise of over 22.0 points\. .*that test alone.* of 10 points\.$", text)


def test_an_interval_wider_than_any_share_rules_out_nothing():
    assert "These 2 seeds rule out nothing." in answer(0.5, np.array([-0.2, 0.3]))


def test_an_outcome_that_is_no_share_keeps_its_units():
    text = answer(500, 1000 * GAPS)
    assert "+10 (95% interval -70.5 to +90.5," in text
    assert text.endswith("about 29 seeds, for an 80% chance of detecting a true difference of 50.")


@pytest.mark.filterwarnings("ignore:.*no t-test")
@pytest.mark.parametrize(
    ("reference", "gaps", "expected"),
    [
        (0.98, GAPS / 10, "at its ceiling (98.0%): there was no room for a rise of over 2.0 points."),
        (1, GAPS * 0, "at its ceiling (100.0%): there was no room for a rise."),
        (0.02, GAPS / 10, "at its floor (2.0%): there was no room for a fall of over 2.0 points."),
        (98, GAPS * 10, "at its ceiling, if it is a percentage (98)"),
    ],
)
def test_a_reference_without_room_is_pointed_out(reference, gaps, expected):
    assert f"With loss = 0, acc is {expected}" in answer(reference, gaps)


def test_a_regression_gives_its_effect_in_points_for_a_typical_step():
    rng = np.random.default_rng(0)
    he = 0.3 + 0.02 * stats.zscore(rng.normal(size=30))
    runs = pd.DataFrame({"he": he, "acc": 1 - 2 * he + rng.normal(0, 0.001, 30)})
    text = regression_answer(regress(runs, outcome="acc", predictors="he")["he"], (), None)
    assert re.search(
        r"with lower acc. Where HE is 0.02 higher, .* by -4.0 points \(95% interval -4.\d to", text
    )


@pytest.mark.parametrize("pilot", [3, 6, 20])
def test_the_suggested_seeds_have_their_power_although_the_pilot_misjudges_the_spread(pilot):
    rng, powers = np.random.default_rng(0), []
    for gaps in rng.normal(0, 0.1, (150, pilot)):
        seeds = seeds_needed(0.05, tuple(stats.ttest_1samp(gaps, 0).confidence_interval()), pilot)
        powers.append(stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, 0.5 * np.sqrt(seeds)))
    assert np.mean(powers) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(("pilot", "effect"), [(4, 0.05), (10, 0.02), (32, 0.05)])
def test_the_suggested_seeds_are_about_the_fewest_whose_exact_power_averages_80_percent(pilot, effect):
    chances = (np.arange(400) + 0.5) / 400
    spreads = 0.1 * np.sqrt((pilot - 1) / stats.chi2.ppf(chances, pilot - 1))  # given a pilot's 0.1

    def power(seeds):
        return stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, effect * seeds**0.5 / spreads).mean()

    seeds = seeds_needed(effect, stats.t.interval(0.95, pilot - 1, 0, 0.1 / pilot**0.5), pilot)
    assert power(seeds - 2) < 0.8 < power(seeds + 1)


def test_a_user_who_follows_the_verdict_mostly_finds_the_effect():
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments/calibration/seeds_needed.py"))
    assert 0.6 < script["power"](script["Scenario"](5), 30)[0] < 0.95
