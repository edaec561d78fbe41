import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn.functional import one_hot

import repdiag
from repdiag import InputError, he_loss
from repdiag.instrument import losses

pytestmark = pytest.mark.filterwarnings("ignore:Neither parts nor whole")


@pytest.fixture(autouse=True)
def no_earlier_calls():
    losses._calls.clear()


def codes(rows=200, dtype=torch.float32):
    a, b = torch.randn(rows, 4, dtype=dtype), torch.randn(rows, 3, dtype=dtype)
    return a, 5 * b + 2, a[:, :3] + b + a[:, 1:] * b


def reference(parts, whole):
    centred = [part.double() - part.double().mean(0) for part in parts]
    x = torch.cat([part / part.square().mean().sqrt() for part in centred], 1).numpy()
    fit = Ridge(alpha=1e-3 * len(x)).fit(x, y := whole.double().numpy())
    return (((y - fit.predict(x)) ** 2).sum() + fit.alpha * (fit.coef_**2).sum()) / (
        (y - y.mean(0)) ** 2
    ).sum()


def test_equals_scikit_learns_ridge_objective():
    a, b, whole = codes()
    assert he_loss([a, b], whole).item() == pytest.approx(reference([a, b], whole), rel=1e-5)
    assert he_loss([a, b], a[:, :3] - b) < 0.002
    assert he_loss([a, b], torch.randn(200, 9)) > 0.9


@pytest.mark.parametrize("width", [60, 400, 5000])
def test_wide_parts_of_low_rank(width):
    ids = torch.randint(5, (2, 100))
    parts = [one_hot(ids[0], 30), torch.randn(5, width)[ids[1]]]
    whole = parts[1][:, :6] + torch.randn(100, 6)
    assert he_loss(parts, whole).item() == pytest.approx(reference(parts, whole), rel=1e-3)


def test_the_gradient_is_exact_and_has_no_part_along_any_scale():
    tensors = [tensor.requires_grad_() for tensor in codes(36, torch.float64)]
    assert torch.autograd.gradcheck(lambda a, b, whole: he_loss([a, b], whole), tensors, fast_mode=True)
    he_loss(tensors[:2], tensors[2]).backward()
    for tensor in tensors:
        assert tensor.grad.norm() > 1e-3
        assert abs((tensor.grad * tensor).sum()) < 1e-10


def test_collapse_scores_one_with_finite_gradients_and_nan_is_not_hidden():
    a, b, whole = codes()
    constant = torch.full((200, 3), 0.1, requires_grad=True)
    loss = he_loss([a, constant], constant) + he_loss([constant], whole)
    loss.backward()
    assert loss.item() == pytest.approx(2)
    assert constant.grad.isfinite().all()
    whole[0, 0] = torch.nan
    assert he_loss([a, b], whole).isnan()
    assert he_loss([whole.repeat(1, 20)], a).isnan()


def test_too_few_rows_are_an_error_at_first_and_a_warning_once_under_way():
    noise, whole = torch.randn(32, 48), torch.randn(32, 8)
    for _ in range(2):
        with pytest.raises(InputError, match="32 rows and rank 31"):
            he_loss([noise], whole)
    he_loss([noise[:, :6].repeat(1, 8)], whole)
    with pytest.warns(repdiag.RepdiagWarning, match="outgrown"):
        he_loss([noise], whole)


@pytest.mark.parametrize("width", [4, 100, 3000])
def test_runs_on_the_meta_device_where_a_sync_would_fail(width):
    part, whole = (torch.empty(64, d, device="meta", requires_grad=True) for d in (width, 8))
    he_loss([part], whole).backward()
    assert part.grad.shape == part.shape


@pytest.mark.cuda
def test_later_steps_do_not_wait_for_the_gpu():
    part, whole = one_hot(torch.randint(5, (64,)), 40).float().cuda(), torch.randn(64, 8).cuda()
    he_loss([part], whole)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert he_loss([part], whole).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_autocast_does_not_lower_its_precision():
    a, b, whole = (tensor.bfloat16() for tensor in codes())
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = he_loss([a, b], whole)
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(reference([a, b], whole), rel=1e-5)


@pytest.mark.filterwarnings("ignore:The whole has a low effective rank")
def test_lowers_he_on_fresh_rows_in_a_users_loop_without_shrinking_the_codes():
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 6))
    optimizer, fresh = torch.optim.Adam(model.parameters(), 0.02), 4 * torch.randn(300, 4)

    def measured():
        return repdiag.homomorphism_error(
            list(fresh.chunk(2, 1)), model(fresh), groups="rows", controls=False
        )

    before, spread = measured().value, model(fresh).std(0).mean()
    for _ in range(60):
        x = 4 * torch.randn(64, 4)
        with torch.autocast("cpu"), repdiag.capture(model, "2", detach=False) as captured:
            model(x)
            loss = he_loss(x.chunk(2, 1), captured["2"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert measured().value < before / 3
    assert model(fresh).std(0).mean() > spread


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (torch.zeros(9, 1), "must be a list"),
        ([torch.zeros(8, 1)], r"parts\[0\] has 8, whole has 9"),
        ([torch.zeros(9, 1).numpy()], "must be a torch tensor"),
        ([torch.zeros(9, 1, device="meta")], "one device"),
    ],
)
def test_bad_input(parts, message):
    with pytest.raises(InputError, match=message):
        he_loss(parts, torch.zeros(9, 2))


def test_codes_without_a_gradient_are_pointed_out(recwarn):
    part, whole = torch.randn(64, 2), torch.randn(64, 3)
    with torch.no_grad():
        he_loss([part], whole)
    he_loss([part], whole.clone().requires_grad_())
    assert not recwarn
    with pytest.warns(repdiag.RepdiagWarning, match="detach=False"):
        he_loss([part], whole)
