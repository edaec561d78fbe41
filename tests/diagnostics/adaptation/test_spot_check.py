import numpy as np
import pytest
from scipy import stats

from repdiag import InputError, RepdiagWarning, adapt, load_adaptation
from repdiag.diagnostics.adaptation.spot_check import Stratum, stratified_mean

MANY = 10**9


def drawn(ones, count):
    return (np.arange(count) < ones).astype(int)


def labels_of(truth, rows):
    return truth.iloc[rows].reindex(truth.index)


@pytest.mark.parametrize("size", [40, MANY])
@pytest.mark.parametrize("ones", [1, 11, 28])
def test_one_stratum_gives_the_beta_binomial_s_quantiles(ones, size):
    estimate = stratified_mean([Stratum(size, (0, 1), drawn(ones, 30))])
    shapes = ones + 1 / 3, 30 - ones + 1 / 3
    if size == MANY:
        assert estimate.ci == pytest.approx(stats.beta.interval(0.95, *shapes), abs=0.01)
    else:
        undrawn = np.array(stats.betabinom.interval(0.95, 10, *shapes))
        assert estimate.ci == pytest.approx((ones + undrawn) / 40)


def test_intervals_cover_on_average_over_populations():
    """Exactly, by summing over every outcome of 18 + 12 labels."""
    intervals = np.array(
        [
            [stratified_mean([Stratum(400, (0, 1), drawn(a, 18)), Stratum(600, (0, 1), drawn(b, 12))]).ci]
            for a in range(19)
            for b in range(13)
        ]
    ).reshape(19, 13, 2)
    coverages = []
    for first, second in np.random.default_rng(0).integers((400, 600), size=(50, 2)):
        chances = np.outer(
            stats.hypergeom.pmf(range(19), 400, first, 18), stats.hypergeom.pmf(range(13), 600, second, 12)
        )
        true = (first + second) / 1000
        coverages.append(chances[(intervals[..., 0] <= true) & (true <= intervals[..., 1])].sum())
    assert 0.93 < np.mean(coverages) < 0.97


def test_rows_to_check_nest_and_favour_changed_answers(adapted):
    few, many = adapted.to_check(30), adapted.to_check(60)
    assert set(few) < set(many)
    assert adapted.by_row["changed"].iloc[few].sum() == 18
    assert len(adapted.to_check(10**6)) == len(adapted.answers)


def test_labels_give_the_accuracy_and_the_gain(world, adapted):
    labels = labels_of(world.truth, adapted.to_check(30))
    result = adapt(world.codes, world.groups, world.new, world.answers, labels=labels)
    check = result.spot_check
    assert (check.rows, check.as_drawn, result.warnings) == (30, True, ())
    assert (check.accuracy.value, check.gain.value, check.adapted_accuracy.value) == (0.5, 0.5, 1)
    assert check.gain.ci[0] < 0.47
    assert check.gain.ci[1] == 0.5
    assert "checked gain" in repr(result)


def test_a_check_of_the_rows_alone_equals_one_made_while_fitting(world, adapted):
    rows = adapted.to_check(30)
    at_once = adapt(world.codes, world.groups, world.new, world.answers, labels=labels_of(world.truth, rows))
    assert adapted.check(world.truth.iloc[rows[::-1]], rows[::-1]).spot_check == at_once.spot_check
    assert adapted.spot_check is None
    with pytest.raises(InputError, match="distinct positions from 0 to 431"):
        adapted.check(world.truth[:2], [5, 5])


def test_labels_that_show_harm_bring_the_model_s_answers_back(world, adapted):
    rows = adapted.to_check(40)
    with pytest.warns(RepdiagWarning) as caught:
        result = adapted.check(world.answers.iloc[rows], rows)  # as if the model were always right
    assert "worse than the model's" in str(caught[1].message)
    assert "Believe the labels" in str(caught[0].message)
    assert result.answers.equals(world.answers)
    assert (result.spot_check.gain.value, result.changed_share, result.accuracy) == (-0.5, 0, None)
    assert (adapted.worst_group["before"].source, result.worst_group) == ("estimate", {})
    assert result.by_row["p_right"].isna().all()


def test_a_second_check_keeps_nothing_of_the_first(world, adapted, tmp_path):
    rows = adapted.to_check(40)
    with pytest.warns(RepdiagWarning):
        mislabelled = adapted.check(world.answers.iloc[rows], rows)
    corrected = mislabelled.check(world.truth.iloc[rows], rows)
    assert (corrected.warnings, corrected.fallback, corrected.accuracy) == ((), None, adapted.accuracy)
    assert corrected.answers.equals(adapted.answers)

    mislabelled.save(tmp_path / "a.npz")
    with pytest.raises(InputError, match="saved after its spot check"):
        load_adaptation(tmp_path / "a.npz").check(world.truth.iloc[rows], rows)


def test_all_labels_give_the_exact_figures_on_their_columns(world):
    check = adapt(
        world.codes, world.groups, world.new, world.answers, labels=world.truth["colour"]
    ).spot_check
    assert check.accuracy == (0.5, (0.5, 0.5))
    check = adapt(world.codes, world.groups, world.new, labels=world.truth[["digit"]]).spot_check
    assert (check.accuracy, check.gain, check.adapted_accuracy.value) == (None, None, 1)


def test_rows_of_the_user_s_own_choice_and_untrained_labels_are_pointed_out(world):
    labels = labels_of(world.truth, np.arange(0, 432, 12))
    labels.loc[0, "colour"] = "mauve"
    with pytest.warns(RepdiagWarning) as caught:
        result = adapt(world.codes, world.groups, world.new, world.answers, labels=labels)
    assert "only if you drew them at random" in str(caught[0].message)
    assert "1 of the 36 labels" in str(caught[1].message)
    assert result.spot_check.adapted_accuracy.value == pytest.approx(35 / 36)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (lambda truth: truth[:30], "None or NaN where there is no label"),
        (lambda truth: labels_of(truth, []), "missing in every row"),
        (lambda truth: labels_of(truth, [0, 1]), "none of the 216 rows whose answers were changed"),
        (lambda truth: truth.assign(digit=truth["digit"].where(truth.index != 7)), "Row 7"),
        (lambda truth: truth.astype(str), "Write them as groups does"),
        (lambda truth: truth[["digit"]], "no column in common"),
    ],
)
def test_bad_labels_name_the_fix(world, labels, message):
    with pytest.raises(InputError, match=message):
        adapt(world.codes, world.groups, world.new, world.answers[["colour"]], labels=labels(world.truth))


def test_one_label_in_words_leaves_the_numbers_beside_it_right(world, adapted):
    rows = adapted.to_check(15)
    labels = world.truth.iloc[rows].astype(object)
    checks = []
    for stranger in (99, "other"):
        labels.iloc[0, 0] = stranger
        with pytest.warns(RepdiagWarning, match="1 of the 15 labels"):
            checks.append(adapted.check(labels, rows).spot_check)
    assert checks[0] == checks[1]
