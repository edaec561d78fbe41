import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from repdiag import InputError, RepdiagWarning, probe
from repdiag.diagnostics.probes.classifier import LinearClassifier
from repdiag.diagnostics.probes.folds import ALWAYS_TRAIN, assign_folds, shuffle_by_group
from repdiag.diagnostics.probes.inputs import read
from repdiag.diagnostics.probes.models import RIDGE_PENALTIES, fit_classifier, fit_regressor
from repdiag.diagnostics.probes.probe import _cross_validate

# Any test here that expects no warning also shows that none fires.
pytestmark = pytest.mark.filterwarnings("error::repdiag.core.errors.RepdiagWarning")


def clustered(signal=3.0, classes=3, columns=6, count=30, size=4):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(count), size)
    y = groups % classes
    x = rng.normal(size=(count, columns))[groups] + 0.1 * rng.normal(size=(len(y), columns))
    x[np.arange(len(y)), y] += signal
    return x, y, groups


def relational():
    heldout = [(7, 3), (8, 2), (9, 1), (6, 4)]
    ids = np.repeat([(a, b) for a in range(10) for b in range(a) if (a, b) not in heldout], 12, axis=0)
    return np.eye(10)[ids].reshape(len(ids), -1), ids


@pytest.mark.parametrize(("classes", "columns"), [(2, 6), (5, 12), (3, 200)])
def test_logistic_probabilities_match_sklearn(classes, columns):
    x, y, _ = clustered(1.5, classes, columns)
    x = x * np.logspace(-3, 3, columns) + 50
    theirs = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=5000)).fit(x[:90], y[:90])
    ours = fit_classifier(x[:90], y[:90], classes, "linear", 0)
    np.testing.assert_allclose(ours(x[90:]), theirs.predict_proba(x[90:]), atol=2e-4)
    answers, expected = LinearClassifier(x).classify(y, np.arange(120) < 90), theirs.predict_proba(x[90:])
    assert (expected[np.arange(30), answers] > expected.max(axis=1) - 2e-4).all()  # but for ties


def test_logistic_matches_sklearn_at_the_size_of_a_report():
    x, y, _ = clustered(3, classes=10, columns=32, count=125)
    x = np.tanh(x @ np.random.default_rng(1).normal(size=(32, 128)) / 6)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-7, max_iter=5000)).fit(
        x[:400], y[:400]
    )
    gap = np.abs(fit_classifier(x[:400], y[:400], 10, "linear", 0)(x[400:]) - theirs.predict_proba(x[400:]))
    assert gap.max() < 0.002


@pytest.mark.parametrize("columns", [2, 10, 80])
def test_ridge_and_its_penalty_match_sklearn_refitted_for_each_group(columns):
    rng = np.random.default_rng(1)
    groups = rng.permutation(np.repeat([0, 2, 3, 5, 8, 9], [1, 2, 7, 7, 13, 20]))
    x, new = rng.normal(size=(50, columns)), rng.normal(size=(5, columns))
    y = x[:, 0] + rng.normal(size=50) + 7
    scale = StandardScaler().fit(x).transform
    search = GridSearchCV(
        Ridge(),
        {"alpha": 50 * RIDGE_PENALTIES},
        cv=LeaveOneGroupOut(),
        scoring=lambda model, z, truth: -((model.predict(z) - truth) ** 2).sum(),
    ).fit(scale(x), y, groups=groups)
    np.testing.assert_allclose(fit_regressor(x, y, groups, "linear", 0)(new), search.predict(scale(new)))


def test_accuracy_matches_sklearn_on_the_same_folds():
    x, y, groups = clustered(1.5)
    folds = PredefinedSplit(assign_folds(groups, y[:, None], np.random.default_rng(0)))
    predicted = cross_val_predict(make_pipeline(StandardScaler(), LogisticRegression()), x, y, cv=folds)
    result = probe(x, y, groups)
    assert 0.5 < result.score < 0.95
    assert result.score == pytest.approx(np.mean(predicted == y), abs=0.01)
    assert result.ci[0] < result.score < result.ci[1]
    assert result.selectivity == result.score - result.control
    assert (result.metric, result.baseline, result.unscored) == ("accuracy", 1 / 3, ())


def test_r2_matches_sklearn_and_the_known_noise_share():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 3))
    y = x.sum(axis=1) + rng.normal(size=1000)
    folds = PredefinedSplit(assign_folds(np.arange(1000), None, np.random.default_rng(0)))
    result = probe(x, y)
    assert result.score == pytest.approx(r2_score(y, cross_val_predict(Ridge(), x, y, cv=folds)), abs=0.002)
    assert result.ci[0] < 0.75 < result.ci[1]
    assert (result.metric, result.baseline) == ("r2", 0)
    assert abs(result.control) < 0.02


def test_groups_stop_a_probe_from_memorising():
    x, y, groups = clustered(signal=0, columns=60)
    assert probe(x, y).score > 0.95
    assert probe(x, y, groups).score < 0.6


def test_the_control_is_near_chance_where_the_probe_is_not():
    result = probe(*clustered(6, count=90))
    assert result.score > 0.95
    assert abs(result.control - 1 / 3) < 0.15


@pytest.mark.parametrize("target", ["classes", "numbers"])
def test_the_mlp_reads_what_a_linear_probe_cannot(target):
    x = np.random.default_rng(0).uniform(-1, 1, size=(160, 2))
    y = x.prod(axis=1) > 0 if target == "classes" else 100 * x.prod(axis=1) + 1000
    state = np.random.get_state()[1].copy()
    assert probe(x, y, kind="mlp").score > 0.85
    assert probe(x, y).score < 0.7
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize(("side", "alone"), [(0, (1, 0)), (1, (9, 8))])
def test_a_class_in_one_group_stays_in_training_unscored(side, alone):
    x, ids = relational()
    result = probe(x, ids[:, side], ids)
    assert (result.score, result.unscored) == (1, (alone,))
    assert 0.85 < result.ci[0] < 0.95  # forty right groups are not certainty


def test_numbers_are_scored_only_on_parts_seen_in_training():
    x, ids = relational()
    difference = ids[:, 0] - ids[:, 1]
    result = probe(x, difference, ids, target="numbers")
    assert result.score > 0.99
    assert result.unscored == ((1, 0), (9, 8))
    assert probe(x, difference, ids @ [10, 1], target="numbers").score < 0.95


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_groups_whole_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    groups, y = np.repeat(np.arange(40), 3), rng.integers(45, size=120)
    fold = assign_folds(groups, y[:, None], rng)
    assert (fold.reshape(40, 3) == fold[::3, None]).all()
    assert len(set(fold) - {ALWAYS_TRAIN}) == 5
    for k in range(5):
        assert set(y[fold != k]) == set(y)


def test_the_shuffle_moves_labels_between_whole_groups():
    _, y, groups = clustered()
    shuffled = shuffle_by_group(y, groups, np.random.default_rng(0))
    assert (shuffled.reshape(-1, 4) == shuffled[::4, None]).all()
    assert sorted(shuffled) == sorted(y)
    assert np.mean(shuffled == y) < 0.6


@pytest.mark.parametrize("target", ["classes", "numbers"])
def test_an_outlier_in_the_test_rows_leaves_the_fitted_probe_unchanged(target):
    x, y, groups = clustered(1.0)
    fold, spoilt = groups % 5, x.copy()
    spoilt[0, :3] = 1e6
    clean, dirty = (read(codes, y, groups, target) for codes in (x, spoilt))
    predictions = []
    for data in (clean, dirty):
        classifier = LinearClassifier(data.x) if target == "classes" else None
        predictions.append(_cross_validate(data, [(data.y, fold)], "linear", 0, classifier)[0])
    same = np.equal(*predictions)
    assert same[fold == 0][1:].all()
    assert not same[fold != 0].all()  # where the outlier is a training row, it shows


def test_the_form_of_the_input_does_not_matter():
    x, y, groups = clustered(1.5)
    x = torch.tensor(x).bfloat16().requires_grad_()
    plain = probe(x.detach().double().numpy(), y, groups)
    names = pd.Series(np.array(["a", "b", "c"])[y], dtype="category")
    other = probe(x.reshape(-1, 2, 3), names, [(f"{g // 10}", f"{g % 10}") for g in groups])
    assert (other.score, other.ci, other.control) == (plain.score, plain.ci, plain.control)
    padded = np.column_stack([x.detach().double().numpy() * 1e-9, np.full(len(y), 0.1)])
    assert probe(padded, torch.tensor(y)[:, None], groups).score == plain.score
    assert probe(x, y, groups, seed=1).control != plain.control


def test_warns_of_floats_that_look_like_classes():
    x, y, groups = clustered()
    with pytest.warns(RepdiagWarning, match="only 3 whole values"):
        assert probe(x, y * 1.0, groups).metric == "r2"
    assert probe(x, y * 1.0, groups, target="classes").metric == "accuracy"
    assert probe(x, y * 1.0, groups, target="numbers").warnings == ()
    assert probe(x, y + 0.5, groups).warnings == ()


def test_warns_of_integers_that_look_like_numbers():
    x, _, groups = clustered()
    with pytest.warns(RepdiagWarning, match="30 values in 120 rows"):
        probe(x, groups)
    assert probe(x, groups, target="classes").warnings == ()


def test_copies_of_a_row_are_not_scored_against_each_other():
    _, y, groups = clustered()
    noise = np.random.default_rng(1).normal(size=(30, 40))[groups]  # a probe can only memorise these
    for apart in (None, "rows", np.arange(120)):
        assert probe(noise, y, apart).score < 0.6


@pytest.mark.parametrize("target", ["classes", "numbers"])
def test_warns_of_constant_codes(target):
    x, y, groups = clustered()
    with pytest.warns(RepdiagWarning, match="same in all 120 rows"):
        result = probe(np.full_like(x, 0.1), y, groups, target=target)
    assert result.score <= result.baseline


def test_no_interval_below_eight_groups():
    with pytest.warns(RepdiagWarning, match="Only 7 groups"):
        assert probe(*clustered(count=7)).ci is None
    assert probe(*clustered(count=8)).ci is not None


def test_no_interval_where_one_group_holds_all_the_spread():
    x, _, groups = clustered()
    with pytest.warns(RepdiagWarning, match="all groups but one"):
        assert probe(x, (groups == 0) * 0.5, groups).ci is None


def test_warns_when_many_rows_are_unscored():
    x, y, groups = clustered()
    with pytest.warns(RepdiagWarning, match="20 of 120 rows were not scored.*3 of 8 classes"):
        assert probe(x, np.where(groups < 5, groups + 3, y), groups).unscored == (0, 1, 2, 3, 4)


X, Y, GROUPS = clustered()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": np.where(X > 4, np.nan, X)}, r"codes \(shape \(120, 6\)\) has \d+ NaN"),
        ({"labels": Y[:-1]}, "codes has 120, labels has 119"),
        ({"groups": GROUPS[:-1]}, "groups has 119"),
        ({"groups": GROUPS % 2}, "groups has 2 distinct ids in 120 rows"),
        ({"groups": "pairs"}, "groups"),
        ({"labels": np.zeros(120, int)}, "labels has a single class, 0, in all 120 rows"),
        ({"labels": np.where(Y == 0, np.nan, Y)}, "labels.*40 missing"),
        ({"labels": [None, *Y[1:]]}, "labels.*1 missing"),
        ({"labels": np.eye(3)[Y]}, r"labels.*\(120, 3\)"),
        ({"labels": GROUPS}, "0 of 30 classes"),
        ({"labels": GROUPS == 0}, "1 of 2 classes"),
        ({"labels": Y + 0.5, "groups": np.c_[GROUPS, Y]}, "every part stays in training"),
        ({"labels": Y.astype(str), "target": "numbers"}, "labels must hold real numbers"),
        ({"kind": "lineer"}, "Did you mean 'linear'"),
        ({"target": "class"}, "Did you mean 'classes'"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        probe(**{"codes": X, "labels": Y, "groups": GROUPS} | change)


def test_views():
    result = probe(X, Y, GROUPS)
    assert result.to_frame()["ci_low"].item() == result.ci[0]
    assert result.plot(Figure().subplots()).patches[0].get_width() == result.score
    assert "selectivity" in repr(result)
    assert "<table" in result._repr_html_()


def nearly_dead(rng, rows, units):
    """Units that are next to zero, except that each fires in one row."""
    dead = 1e-9 * rng.lognormal(size=(rows, units))
    dead[rng.permutation(rows)[:units], np.arange(units)] = 1
    return dead


@pytest.mark.parametrize("kind", ["linear", "mlp"])
@pytest.mark.parametrize("target", ["classes", "numbers"])
def test_nearly_dead_units_change_little(kind, target):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 4))
    y = x[:, 0] + 0.3 * rng.normal(size=150) if target == "numbers" else x[:, 0] > 0
    dead = nearly_dead(rng, 150, 15 if kind == "linear" else 3)
    assert probe(np.c_[x, dead], y, kind=kind).score > probe(x, y, kind=kind).score - 0.06


def test_small_and_heavy_tailed_units_are_still_read():
    rng = np.random.default_rng(0)
    noise, small, heavy = rng.normal(size=(200, 4)), rng.normal(size=200), rng.lognormal(size=200)
    heavy[0] = 500
    assert probe(np.c_[noise, 1e-8 * small], small).score > 0.999
    assert probe(np.c_[noise, heavy], heavy).score > 0.999


def test_warns_far_below_chance():
    rng = np.random.default_rng(0)
    cells = np.repeat([(a, b) for a in range(10) for b in range(10)], 2, axis=0)
    codes = rng.normal(size=(10, 16))[cells[:, 0]] + 0.01 * rng.normal(size=(200, 16))
    with pytest.warns(RepdiagWarning, match=r"far below chance \(0.1\)"):
        assert probe(codes, cells[:, 1], cells).score < 0.02
    assert probe(rng.normal(size=(200, 16)), cells[:, 1], cells).warnings == ()


def test_warns_when_one_far_row_ruins_r2():
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    y += x
    x[0] = 1e4
    with pytest.warns(RepdiagWarning, match="far below chance"):
        assert probe(x, y).score < -1


def test_rows_between_classes_that_lie_far_apart_get_the_optimums_answers():
    rng = np.random.default_rng(0)
    y, centres = np.arange(330) % 3, 5 * rng.normal(size=(3, 20))
    x = centres[y] + rng.normal(size=(330, 20)) * np.linspace(0.05, 2, 20)
    x[300:] += 0.45 * (centres[(y[300:] + 1) % 3] - centres[y[300:]])
    theirs = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=5000)).fit(
        x[:300], y[:300]
    )
    for row in range(300, 330):  # one at a time, so that no other row's doubt keeps the fit going
        rows = np.append(np.arange(300), row)
        assert LinearClassifier(x[rows]).classify(y[rows], rows < 300) == theirs.predict(x[[row]])


def test_of_classes_that_tie_the_first_is_named():
    x, y = np.tile([[0.3, 0.1], [0.3, 0.1], [0.9, 0.7]], (20, 1)), np.tile([1, 2, 0], 20)
    assert LinearClassifier(x).classify(y, np.arange(60) < 57).tolist() == [1, 1, 0]
