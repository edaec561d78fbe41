import copy

import pytest
import torch
from sklearn.linear_model import Ridge
from torch import distributed, nn
from torch.nn.functional import one_hot
from torch.utils.checkpoint import checkpoint

import repdiag
from repdiag import InputError, he_loss

pytestmark = pytest.mark.filterwarnings("ignore:whole has no gradient")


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


@pytest.mark.filterwarnings("ignore:parts span all")
@pytest.mark.parametrize("width", [12, 31, 48, 600])
def test_noise_scores_one_in_a_short_batch(width):
    assert he_loss([torch.randn(32, width)], torch.randn(32, 2000)).item() == pytest.approx(1, abs=0.1)


def test_a_short_batch_still_finds_a_sum_and_has_an_exact_gradient():
    a, b, whole = (tensor.requires_grad_() for tensor in codes(12, torch.float64))
    assert he_loss([a, b], a[:, :3] + b) < 0.02
    assert torch.autograd.gradcheck(lambda a, b: he_loss([a, b], whole), [a, b], fast_mode=True)


@pytest.mark.parametrize("rows", [0, 1, 2, 5])
def test_the_shortest_batches_leave_a_run_going(rows):
    part, whole = torch.randn(rows, 4), torch.randn(rows, 3, requires_grad=True)
    with pytest.warns(repdiag.RepdiagWarning, match="rows"):
        loss = he_loss([part], whole)
    loss.backward()
    assert 0 <= loss < 4
    assert whole.grad.isfinite().all()
    assert rows > 1 or (loss == 1 and not whole.grad.any())


def test_a_stated_rank_must_be_a_count():
    part, whole = torch.empty(64, 100, device="meta"), torch.empty(64, 8, device="meta", requires_grad=True)
    with pytest.raises(InputError, match="rank must be"):
        he_loss([part], whole, rank=0.5)


@pytest.mark.parametrize("width", [4, 100, 3000])
def test_runs_on_the_meta_device_where_a_sync_would_fail(width):
    part, whole = (torch.empty(64, d, device="meta", requires_grad=True) for d in (width, 8))
    he_loss([part], whole).backward()
    assert part.grad.shape == part.shape


@pytest.mark.cuda
def test_with_a_stated_rank_it_does_not_wait_for_the_gpu():
    part, whole = one_hot(torch.randint(5, (64,)), 40).float().cuda(), torch.randn(64, 8).cuda()
    he_loss([part], whole)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert he_loss([part], whole, rank=5).is_cuda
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


def test_a_whole_inside_a_reentrant_checkpoint_is_pointed_out_though_the_parts_have_a_gradient():
    model, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), torch.randn(64, 2, requires_grad=True)
    with repdiag.capture(model, "0", detach=False) as captured:
        checkpoint(model, x, use_reentrant=True)
    with pytest.warns(repdiag.RepdiagWarning, match="use_reentrant=False"):
        he_loss([x], captured["0"])


@pytest.fixture
def one_process(tmp_path):
    distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("task_loss", [False, True])
@pytest.mark.parametrize("site", ["1", "1.1", "1.2:input", "2.2"])
def test_under_fsdp2_any_site_gives_the_gradients_of_the_plain_model(one_process, site, task_loss):
    from torch.distributed.fsdp import fully_shard

    blocks = (nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)) for _ in range(2))
    plain, x = nn.Sequential(nn.Linear(4, 4), *blocks), torch.randn(64, 4)
    sharded = copy.deepcopy(plain)
    for module in (sharded[1], sharded[2], sharded):
        fully_shard(module, mesh=one_process, reshard_after_forward=True)
    for model in (plain, sharded) * 2:
        loss = model(x).square().mean() if task_loss else 0
        with repdiag.capture(model, site, detach=False) as captured:
            model(2 * x)
        (loss + he_loss([x[:, :2]], captured[site])).backward()
    assert plain[1][0].weight.grad.any()
    for expected, found in zip(plain.parameters(), sharded.parameters(), strict=True):
        if expected.grad is not None:
            torch.testing.assert_close(found.grad.full_tensor(), expected.grad)
