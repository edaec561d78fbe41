import numpy as np
import pytest
from scipy.stats import norm
from scipy.stats import t as student
from sklearn.metrics import roc_auc_score

from repdiag.core.errors import InputError
from repdiag.diagnostics.auc import Scorer
from repdiag.diagnostics.failure_signals import compare_signals


def simulate(rng, shifts, combinations=45, rows=6, shared=0.6):
    """Rows that fail and stray together within a combination. A shift of d gives an AUC of Φ(d / √2)."""
    combination = np.repeat(np.arange(combinations), rows)

    def noise():
        of_combination = rng.normal(size=combinations)[combination]
        return np.sqrt(shared) * of_combination + np.sqrt(1 - shared) * rng.normal(size=len(combination))

    fails = noise() > 0.3
    return [noise() + shift * fails for shift in shifts], fails, combination


def true_auc(shift):
    return norm.cdf(shift / np.sqrt(2))


def test_the_interval_is_that_of_a_jackknife_by_brute_force_with_ties():
    (signal, rival), fails, combination = simulate(np.random.default_rng(0), [1, 0.5], combinations=15)
    signal, rival = signal.round(), rival.round(1)

    def difference(rows):
        return roc_auc_score(fails[rows], signal[rows]) - roc_auc_score(fails[rows], rival[rows])

    replicates = np.array([difference(combination != left_out) for left_out in range(15)])
    units = min(len(set(combination[fails])), len(set(combination[~fails])))
    half = student.ppf(0.975, units - 1) * np.sqrt(14 / 15 * ((replicates - replicates.mean()) ** 2).sum())
    value = difference(slice(None))
    found, ends = Scorer(fails, combination).difference(signal, rival)
    assert (found, *ends) == pytest.approx((value, value - half, value + half))


def test_the_interval_is_paired():
    rng = np.random.default_rng(0)
    (rival,), fails, combination = simulate(rng, [1])
    scorer = Scorer(fails, combination)
    difference = scorer.difference(rival + rng.normal(0, 0.05, len(rival)), rival)
    alone = scorer.auc(rival)
    assert difference.ci[1] - difference.ci[0] < 0.1 * (alone.ci[1] - alone.ci[0])


def test_intervals_cover_the_known_figures_although_rows_of_a_combination_are_alike():
    rng = np.random.default_rng(1)
    covered = []
    for _ in range(300):
        (signal, rival), fails, combination = simulate(rng, [0.7, 1.5], combinations=30)
        scorer = Scorer(fails, combination)
        auc, difference = scorer.auc(signal), scorer.difference(signal, rival)
        truth = true_auc(0.7) - true_auc(1.5)
        covered.append([auc.ci[0] < true_auc(0.7) < auc.ci[1], difference.ci[0] < truth < difference.ci[1]])
    assert np.mean(covered, axis=0) == pytest.approx(0.955, abs=0.03)


def test_the_best_of_many_useless_sites_scores_at_chance():
    rng = np.random.default_rng(2)
    results = []
    for _ in range(40):
        (rival, *signals), fails, combination = simulate(rng, [0] * 9)
        results.append(
            compare_signals(dict(zip("abcdefgh", signals, strict=True)), rival, fails, combination)
        )
    assert np.mean([result.choosing_aucs[result.site] for result in results]) > 0.62
    assert np.mean([result.aucs[result.site].value for result in results]) == pytest.approx(0.5, abs=0.04)
    assert sum(result.adds for result in results) <= 2


def test_the_scoring_rows_have_no_say_in_the_choice():
    (first, second, rival), fails, combination = simulate(np.random.default_rng(3), [0, 1.5, 1])
    before = compare_signals({"first": first, "second": second}, rival, fails, combination)
    assert before.site == "second"
    assert not set(combination[before.choosing]) & set(combination[~before.choosing])

    perfect_where_scored = np.where(before.choosing, first, 100.0 * fails)
    after = compare_signals({"first": perfect_where_scored, "second": second}, rival, fails, combination)
    assert (after.site, after.aucs["first"].value) == ("second", 1)


@pytest.mark.parametrize(
    ("own", "rivals", "adds"),
    [(2, 0.5, True), (1.2, 1.5, True), (0, 1.5, False), (0, -1.5, False)],
    ids=["better", "worse but independent", "noise", "noise beside a rival that points the wrong way"],
)
def test_whether_a_signal_adds(own, rivals, adds):
    (signal, rival), fails, combination = simulate(np.random.default_rng(4), [own, rivals], combinations=600)
    assert compare_signals({"site": signal}, rival, fails, combination).adds == adds


def test_a_blurred_copy_of_the_rival_adds_nothing():
    rng = np.random.default_rng(5)
    (rival, noise), fails, combination = simulate(rng, [1.5, 0], combinations=600)
    result = compare_signals({"site": rival + noise}, rival, fails, combination)
    assert result.aucs["site"].ci[0] > 0.7
    assert not result.adds


def test_many_failures_in_a_few_combinations_are_too_few():
    combination = np.repeat(np.arange(20), 50)
    with pytest.raises(InputError, match="there are 3 and 17"):
        compare_signals({"site": combination}, combination, combination < 3, combination)
