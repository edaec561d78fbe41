"""The two forms of the classifier for large codes, on small ones."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from repdiag import Codes, RepdiagWarning, diagnose, probe
from repdiag.diagnostics.probes import classifier, kernel, principal_axes, scaling
from repdiag.diagnostics.probes.classifier import LinearClassifier
from repdiag.diagnostics.probes.models import fit_classifier
from repdiag.diagnostics.probes.scaling import SharedScales, scaler

TRAIN = np.arange(400) < 280


either_form = pytest.mark.parametrize("width", [500, 150], ids=["kernel", "principal axes"])


def make_large(monkeypatch):
    for module in (classifier, principal_axes):
        monkeypatch.setattr(module, "LARGE", 100)


def classify(x, y):
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_large(monkeypatch)
        large = LinearClassifier(x)
        assert (large.is_large, large.has_kernel) == (True, x.shape[1] == 500)
        return large.classify(y, TRAIN)


def codes(classes=5, decay=0.0, seed=0, width=500):
    """Unbalanced classes that are hard to tell apart, in correlated columns of uneven scale."""
    rng = np.random.default_rng(seed)
    y = np.minimum(rng.integers(classes + 2, size=400), classes - 1)
    latent = (rng.normal(size=(400, 200)) + 0.15 * rng.normal(size=(classes, 200))[y]) / np.arange(
        1, 201
    ) ** decay
    return (latent @ rng.normal(size=(200, width)) + 50) * rng.lognormal(size=width), y


@pytest.mark.parametrize(("classes", "decay"), [(2, 0), (5, 0), (5, 1.5), (5, None)])
@either_form
def test_it_answers_as_scikit_learn_does(classes, decay, width):
    x, y = codes(classes, decay or 0, width=width)
    if decay is None:  # independent columns, which need no preconditioner
        x = np.random.default_rng(1).normal(size=x.shape) + np.eye(width)[y]
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-7, max_iter=2000)).fit(
        x[TRAIN], y[TRAIN]
    )
    assert np.mean(classify(x, y) == model.predict(x[~TRAIN])) > 0.96


@pytest.mark.parametrize("columns", [20, 500])
@either_form
def test_a_wild_scored_row_changes_no_other_answer(columns, width):
    x, y = codes(width=width)
    x[:, :20] += 20 * x.std(axis=0)[:20] * np.eye(20)[y]  # the answer is in the columns to be spoilt
    before = classify(x, y)
    x[-1, :columns] = 1e9
    assert (classify(x, y) == before)[:-1].all()


def test_dead_and_nearly_dead_units_are_scaled_by_the_training_rows(monkeypatch):
    monkeypatch.setattr(scaling, "_SAME_VARIANCE", 0.6)
    x, _ = codes()
    x[:, :3] = 0.1
    x[[0, -1], 1], x[-2, 2] = (0.1001, 50), 50
    scales = SharedScales(x)
    products = kernel.products_for(scales, scales.z @ scales.z.T, TRAIN)
    own, shared = scaler(x[TRAIN])(x)[:, :3], StandardScaler().fit_transform(x[:, 3:])
    assert np.allclose(products, own @ own.T + shared @ shared.T, atol=0.01)


def test_classes_that_training_lacks_are_never_named():
    x, y = codes()
    y = np.where(TRAIN, 3, y)
    assert (classify(x, y) == 3).all()
    assert (fit_classifier(x[TRAIN], y[TRAIN], 5, "linear", 0)(x[~TRAIN]).argmax(axis=1) == 3).all()


@pytest.mark.parametrize("test", [None, ~TRAIN], ids=["folds", "transfer"])
@either_form
def test_a_probe_and_its_control_keep_their_values(monkeypatch, test, width):
    x, y = codes(width=width)
    expected = probe(x, y, test=test)
    make_large(monkeypatch)
    assert LinearClassifier(x).is_large
    found = probe(x, y, test=test)
    assert (found.score, found.control) == pytest.approx((expected.score, expected.control), abs=0.02)


def test_without_controls_the_score_is_the_same():
    x, y = codes()
    full, bare = probe(x[:, :9], y), probe(x[:, :9], y, controls=False)
    assert (bare.score, bare.ci) == (full.score, full.ci)
    assert np.isnan([bare.control, bare.selectivity]).all()


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_labels_that_share_a_classifier_get_their_own_probes(monkeypatch):
    make_large(monkeypatch)
    x, y = codes(width=150)
    labels = {"five": y, "two": (x[:, 0] > np.median(x[:, 0])).astype(int)}
    shared = diagnose(Codes([x[:, :2]], x, "rows", labels=labels)).probes["codes"]
    for name, values in labels.items():
        alone = probe(x, values)
        assert (shared[name].score, shared[name].control) == (alone.score, alone.control)


@either_form
def test_constant_codes_give_the_commonest_class(width):
    _, y = codes()
    assert (classify(np.full((400, width), 0.3), y) == 4).all()


def test_threads_do_not_change_a_probe(monkeypatch):
    make_large(monkeypatch)
    x, y = codes(width=150)
    expected = probe(x, y)
    with threadpool_limits(2):
        threaded = probe(x, y)
    assert (threaded.score, threaded.control) == pytest.approx((expected.score, expected.control), abs=0.005)


@pytest.mark.parametrize(("signal", "stops_early"), [(0.03, False), (3, True)])
@either_form
def test_a_fit_stops_early_only_if_every_answer_has_a_clear_lead(monkeypatch, signal, stops_early, width):
    x, y = codes(width=width)
    x += signal * x.std(axis=0) * np.random.default_rng(1).normal(size=(5, width))[y]
    promises, descend = [], classifier.descend

    def recorded(*arguments):
        for weights, promise in descend(*arguments):
            promises.append(promise)
            yield weights, promise

    monkeypatch.setattr(classifier, "descend", recorded)
    found = classify(x, y)
    assert (promises[-1] > 1e-3) == stops_early
    monkeypatch.setattr(classifier, "_CLEAR", np.inf)
    assert (found == classify(x, y)).all()


def test_diagnose_refuses_a_label_with_very_many_classes_and_measures_the_rest():
    x = np.random.default_rng(0).normal(size=(2002, 2))
    labels = {"id": np.arange(2002) // 2, "sign": x[:, 0] > 0}
    with pytest.warns(RepdiagWarning, match="probe for 'id': Not measured: The label has 1,001 classes"):
        diagnosis = diagnose(Codes([x], np.tanh(x), "rows", labels=labels))
    assert list(diagnosis.probes["codes"]) == ["sign"]


def test_a_rough_control_still_learns_which_class_is_commonest(monkeypatch):
    monkeypatch.setattr(classifier, "_MANY_LOGITS", 1000)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20_000, 2)), rng.random(20_000) < 0.53
    result = probe(x, y)
    assert result.control == pytest.approx(result.baseline, abs=0.002)


def test_a_rough_control_of_many_unbalanced_classes_is_near_the_exact_one(monkeypatch):
    x, _ = codes(decay=0.7, width=150)
    shares = np.arange(1, 31) ** -1.5
    y = np.random.default_rng(0).choice(30, size=400, p=shares / shares.sum())
    exact = LinearClassifier(x).classify(y, TRAIN)
    monkeypatch.setattr(classifier, "_MANY_LOGITS", 1000)
    rough = LinearClassifier(x).classify(y, TRAIN, is_control=True)
    assert np.mean(rough == exact) > 0.9
