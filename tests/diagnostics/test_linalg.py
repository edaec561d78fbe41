import numpy as np
import pytest
import torch

import repdiag
from repdiag.core.errors import collecting
from repdiag.diagnostics import linalg
from repdiag.diagnostics.he import ridge, solvers
from repdiag.diagnostics.he.solvers import in_memory
from repdiag.diagnostics.probes import classifier

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture
def sent(monkeypatch):
    """Offloads work of any size, and collects the kinds of device that tensors are sent to."""
    kinds, send = [], linalg._send

    def record(array):
        kinds.append((tensor := send(array)).device.type)
        return tensor

    for name, value in {"LEAST_WORK": 1, "_THINNEST": 1, "_send": record}.items():
        monkeypatch.setattr(linalg, name, value)
    return kinds


def measures(convert=np.asarray, **options):
    rng = np.random.default_rng(0)
    ids = np.indices((8, 8)).reshape(2, -1).T.repeat(2, axis=0)
    parts = [rng.normal(size=(8, 50))[slot] + rng.normal(size=(128, 50)) for slot in ids.T]
    whole = convert(np.hstack(parts) @ rng.normal(size=(100, 70)) + rng.normal(size=(128, 70)))
    parts = list(map(convert, parts))
    with collecting():
        he = repdiag.homomorphism_error(parts, whole, groups=ids, **options)
        operator = repdiag.fit_operator(parts, whole, groups=ids, **options)
        probes = [repdiag.probe(whole, labels, **options) for labels in (ids[:, 0], ids[:, 1] + 0.5)]
    predicted = float(operator(parts)[0, 0])
    return [he.value, *he.ci, *he.without, he.effective_rank, predicted, *(probe.score for probe in probes)]


@pytest.mark.parametrize("large", [24, 512], ids=["wide", "small"])
@pytest.mark.parametrize("device", DEVICES)
def test_torch_gives_numpys_values(device, large, sent, monkeypatch):
    for module in (ridge, solvers, in_memory, classifier):
        monkeypatch.setattr(module, "LARGE", large)
    expected = measures()
    assert not sent
    with linalg.computing_on(torch.device(device)):
        assert measures() == pytest.approx(expected, rel=1e-4)
    assert set(sent) == {device}


@pytest.mark.cuda
def test_the_codes_or_the_user_choose_the_gpu(sent):
    def on_gpu(array):
        return torch.tensor(array, device="cuda")

    expected = measures(on_gpu, device="cpu")
    assert not sent
    for options in ({"convert": on_gpu}, {"device": "cuda"}, {"device": torch.device("cuda", 0)}):
        assert measures(**options) == pytest.approx(expected, rel=1e-4)
        assert set(sent) == {"cuda"}
        sent.clear()


def test_small_work_and_work_that_does_not_fit_stay_on_the_cpu(monkeypatch):
    tried = []

    def full(array):
        tried.append(len(array))
        raise torch.OutOfMemoryError

    monkeypatch.setattr(linalg, "_send", full)
    with linalg.computing_on(torch.device("cpu")):
        for size in (300, 700):
            ones = np.ones((size, size))
            assert (linalg.matmul(ones, ones) == size).all()
            assert np.allclose(linalg.solver(ones, 1, np.float64)(ones[:, :1]), 1 / (size + 1))
    assert tried == [700, 700]


@pytest.mark.parametrize(
    "message", ["CUDA error: out of memory", "cusolver error: CUSOLVER_STATUS_ALLOC_FAILED", "illegal access"]
)
def test_a_device_that_fills_up_at_any_point_leaves_the_work_to_the_cpu(monkeypatch, message):
    def failing(*_):
        raise RuntimeError(message)

    matrix = 3 * np.eye(700)
    with linalg.computing_on(torch.device("cpu")):
        solve = linalg.solver(matrix, 1, np.float64)
        monkeypatch.setattr(linalg, "_send", failing)
        if message == "illegal access":  # which is no lack of memory
            with pytest.raises(RuntimeError, match=message):
                solve(matrix)
            return
        assert np.allclose(solve(matrix), 0.75 * np.eye(700))
        assert np.allclose([linalg.eigvalsh(matrix), linalg.eigh(matrix)[0]], 3)


@pytest.mark.parametrize(
    ("device", "message"),
    [("mps", "MPS lacks"), ("cuda:x", "must be 'cpu', 'cuda'"), (0, "must be"), ("cuda:99", "CUDA devices")],
)
def test_a_device_that_cannot_be_used_is_refused(device, message):
    with pytest.raises(repdiag.InputError, match=message):
        measures(device=device)


@pytest.mark.parametrize(
    ("dtype", "shift", "tolerance"), [(np.float64, 1e-8, 1e-6), (np.float32, 5e-6, 0.01)]
)
@pytest.mark.parametrize("rank", [1, 40, 900])
def test_the_solver_is_accurate_at_the_least_penalty_of_its_type(rank, dtype, shift, tolerance):
    rng = np.random.default_rng(0)
    x, target = rng.normal(size=(600, rank)), rng.normal(size=(600, 3))
    gram, shift = x @ x.T, shift * np.vdot(x, x)
    expected = np.linalg.solve(gram + shift * np.eye(600), target)
    found = linalg.solver(gram, shift, dtype)(target.astype(dtype))
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
