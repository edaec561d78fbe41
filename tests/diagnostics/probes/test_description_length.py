import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from repdiag import InputError, RepdiagWarning, description_length

pytestmark = pytest.mark.filterwarnings("error::repdiag.core.errors.RepdiagWarning")


def data(signal, rows=256, classes=4):
    y = np.arange(rows) % classes
    return signal * np.eye(classes)[y] + np.random.default_rng(0).normal(size=(rows, classes)), y


def test_compression_follows_the_signal():
    none, weak, strong = (description_length(*data(signal)) for signal in (0, 2, 8))
    assert none.uniform_bits == 512
    assert 0.8 < none.compression < 1 < weak.compression < 5 < strong.compression
    assert max(strong.control, strong.baseline) < 1.02
    assert strong.bits == pytest.approx(sum(strong.block_bits))


def test_blocks_match_sklearn():
    x, y = data(2)
    result = description_length(x, y)
    assert result.block_rows == (2, 2, 4, 8, 16, 32, 64, 128)
    assert result.block_bits[0] == 4
    order = np.argsort(np.random.default_rng(0).permutation(256))
    for block, sent in ((-1, 128), (-2, 64), (-3, 32)):
        known, new = order[:sent], order[sent : 2 * sent]
        model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(x[known], y[known])
        right = model.predict_proba(x[new])[np.arange(sent), y[new]]
        assert result.block_bits[block] == pytest.approx(
            -np.log2((sent * right + 1) / (sent + 4)).sum(), rel=0.01
        )


def test_the_baseline_shows_what_unbalanced_labels_give_for_free():
    result = description_length(data(0, rows=1000)[0], np.arange(1000) % 10 == 0)
    entropy = -(0.1 * np.log2(0.1) + 0.9 * np.log2(0.9))
    assert result.baseline == pytest.approx(1 / entropy, rel=0.05)
    assert 1.5 < result.compression < result.baseline


def test_groups_stop_memorising():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(20), 20)
    x = rng.normal(size=(20, 40))[groups] + 0.01 * rng.normal(size=(400, 40))
    assert description_length(x, groups % 2).compression > 3
    assert description_length(x, groups % 2, groups).compression < 1


def test_the_mlp_compresses_what_a_linear_probe_cannot():
    x = np.random.default_rng(0).uniform(-1, 1, size=(200, 2))
    y = x.prod(axis=1) > 0
    assert description_length(x, y).compression < 1.05
    assert description_length(x, y, kind="mlp").compression > 1.5


def test_warns_of_few_groups_for_each_class():
    x, y = data(8, rows=12)
    with pytest.warns(RepdiagWarning, match="4 classes in 12 groups"):
        assert np.isfinite(description_length(x, y).bits)


def test_bad_input():
    x, y = data(1)
    with pytest.raises(InputError, match="labels must be classes"):
        description_length(x, x[:, 0])
    with pytest.raises(InputError, match="groups has 3 distinct ids in 256 rows"):
        description_length(x, y, np.arange(256) % 3)
    with pytest.raises(InputError, match="single class"):
        description_length(x, y * 0)


def test_views():
    result = description_length(*data(2))
    assert result.to_frame()["bits"].item() == result.bits
    assert result.plot(Figure().subplots()).lines[0].get_ydata()[0] == 2


def test_nearly_dead_units_cost_few_bits():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=600)
    x = 8 * np.eye(4)[y] + rng.normal(size=(600, 4))
    dead = 1e-9 * rng.normal(size=(600, 4))
    firing = dead.copy()
    firing[[100, 200, 300, 400], range(4)] = 1
    quiet, fired = (description_length(np.c_[x, units], y).bits for units in (dead, firing))
    assert fired == pytest.approx(quiet, abs=3)
