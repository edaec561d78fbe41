import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import repdiag
from repdiag import InputError

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
IDS = np.array(list(itertools.product(range(8), repeat=2)) * 3)
TEST = IDS[:, 0] == IDS[:, 1]


def codes(bend=0.5, noise=0.1):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(8, 3))[slot] for slot in IDS.T)
    return [a, b], 5 + a - 2 * b + bend * a * b + noise * rng.normal(size=a.shape)


def fitted(operator="linear", **options):
    parts, whole = codes(**options)
    return repdiag.fit_operator([p[~TEST] for p in parts], whole[~TEST], groups=IDS[~TEST], operator=operator)


@pytest.mark.parametrize("operator", ["linear", "bilinear", "mlp", "additive"])
def test_it_is_transfer_hes_operator_in_numpy_in_torch_and_from_a_file(operator, tmp_path):
    (parts, whole), op = codes(), fitted(operator)
    predicted = op(parts)
    he = repdiag.homomorphism_error(parts, whole, groups=IDS, test=TEST, operator=operator, controls=False)
    errors = np.square(predicted - whole).sum(axis=1)[TEST]
    assert errors == pytest.approx(he.by_row["squared_error"][TEST].to_numpy(), rel=1e-3)
    assert (errors.mean() < 0.2) == (operator in ("bilinear", "mlp"))
    tensor = torch.tensor(parts[0][:4], requires_grad=True)
    assert op([tensor, parts[1][:4]]).detach().numpy() == pytest.approx(predicted[:4])
    assert torch.autograd.gradcheck(lambda part: op([part, parts[1][:4]]), [tensor])
    op.save(tmp_path / "operator")
    assert np.array_equal(repdiag.load_operator(tmp_path / "operator")(parts), predicted)


def test_it_recovers_a_linear_map_for_new_parts_in_the_wholes_shape_and_type():
    parts, whole = codes(bend=0, noise=0)
    op = repdiag.fit_operator(parts, whole[:, :, None], groups=IDS)
    a, b = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(op([a, b]), (5 + a - 2 * b)[:, :, None], atol=1e-4, rtol=1e-4)
    assert op([a.bfloat16(), b.bfloat16()]).dtype == torch.bfloat16


def test_bad_input_is_named_and_a_users_file_is_kept(tmp_path):
    (parts, whole), op = codes(), fitted()
    with pytest.raises(InputError, match=r"fitted on \(3, 3\)"):
        op(parts[:1])
    with pytest.raises(InputError, match="at least 3"):
        repdiag.fit_operator([p[:2] for p in parts], whole[:2], groups=IDS[:2])
    (tmp_path / "mine").write_text("notes")
    with pytest.raises(InputError, match="no saved operator"):
        op.save(tmp_path / "mine")
    op.save(tmp_path / "op")
    op.save(tmp_path / "op")
    (tmp_path / "op").write_bytes((tmp_path / "op").read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        repdiag.load_operator(tmp_path / "op")


@pytest.mark.parametrize("operator", ["additive", "bilinear"])
def test_no_flipped_bit_gives_another_operator(operator, tmp_path):
    parts, _ = codes()
    op, path = fitted(operator), tmp_path / "op"
    op.save(path)
    content, expected = path.read_bytes(), op(parts)
    rng = np.random.default_rng(0)
    refused = 0
    for position in [*rng.integers(len(content), size=200), *range(len(content) - 200, len(content))]:
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert np.array_equal(repdiag.load_operator(path)(parts), expected)
        except InputError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("operator", "lost"),
    [("mlp", "first"), ("bilinear", "basis_"), ("bilinear", "basis_0"), ("linear", "y_")],
)
def test_a_file_that_lacks_an_array_is_refused(operator, lost, tmp_path):
    fitted(operator).save(tmp_path / "op.npz")
    with np.load(tmp_path / "op.npz") as arrays:
        kept = {name: arrays[name] for name in arrays if not name.startswith(lost)}
    np.savez(tmp_path / "op.npz", **kept)
    with pytest.raises(InputError, match="damaged"):
        repdiag.load_operator(tmp_path / "op.npz")


def test_the_floor_tells_noise_from_an_interaction():
    noisy, bent = (repdiag.homomorphism_error(*codes(*k), groups=IDS) for k in ((0, 0.5), (0.5, 0)))
    assert noisy.floor == pytest.approx(3 * 0.25 / codes(0, 0.5)[1].var(axis=0).sum(), rel=0.15)
    assert abs(noisy.interaction) < 0.15 * noisy.value
    assert (bent.floor, bent.interaction) == pytest.approx((0, bent.value), abs=1e-12)
    parts, whole = codes()
    single = repdiag.homomorphism_error([p[:64] for p in parts], whole[:64], groups=IDS[:64])
    assert single.floor is single.interaction is None


def test_the_floor_and_each_rows_error_follow_their_definitions(monkeypatch):
    monkeypatch.setattr("repdiag.diagnostics.he.learner.batches", lambda rows, _: np.array_split(rows, 5))
    (parts, whole), rows = codes(), np.random.default_rng(0).permutation(len(IDS))[:130]
    parts, whole, ids, test = [part[rows] for part in parts], whole[rows], IDS[rows], TEST[rows]
    he = repdiag.homomorphism_error(parts, whole, groups=ids, test=test)
    op = repdiag.fit_operator([p[~test] for p in parts], whole[~test], groups=ids[~test])
    residuals, cell = (whole - op(parts))[test], ids[test, 0]
    within = sum(np.square(residuals[cell == k] - residuals[cell == k].mean(axis=0)).sum() for k in set(cell))
    spread = np.square(whole[test] - whole[~test].mean(axis=0)).sum()
    assert he.floor == pytest.approx(len(cell) / (len(cell) - len(set(cell))) * within / spread)
    assert he.by_row["error"].notna().tolist() == test.tolist()
    assert he.by_row["error"][test].to_numpy() == pytest.approx(
        np.square(residuals).sum(axis=1) * len(cell) / spread
    )
    assert he.by_row["error"].mean() == pytest.approx(he.value)


def test_it_refuses_parts_in_two_orders():
    (a, b), whole = codes()
    operator = repdiag.fit_operator([a, b], whole, groups=IDS)
    with pytest.raises(InputError, match="different positions"):
        operator([pd.DataFrame(a), pd.DataFrame(b)[::-1]])
