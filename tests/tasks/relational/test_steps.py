"""What a training step may and may not touch."""

import copy

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from repdiag.runs.training.loop import Context, run_stage, take_step
from repdiag.tasks.relational import pretraining
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits, blur
from repdiag.tasks.relational.networks import CLASS_WIDTH, Auditor, Judge, Splitter, Weaver, on_sphere
from repdiag.tasks.relational.task import Relational, build

CPU = torch.device("cpu")
STAGES = ["judge", "auditor", "pedagogical", "adversarial", "joint", "factored", "compare", "minus"]


def make_stage(name, device):
    digits = Digits("mnist-5k", None, device)
    weaver, judge, auditor = (network().to(device) for network in (Weaver, Judge, Auditor))
    if name in ("judge", "auditor"):
        return pretraining.reader_stage(name, judge if name == "judge" else auditor, digits.train, 2)
    if name == "pedagogical":
        return pretraining.pedagogical_stage(weaver, digits.train, 2, 1.2)
    if name == "adversarial":
        return pretraining.adversarial_stage(weaver, digits.train, 2)
    config = Config.parse(
        {"relation" if name in ("compare", "minus") else "splitter": name}
        | {"he_reg": 1, "recombine": 1, "train_weaver": name == "factored", "steps": 2}
    )
    return Relational(config, digits, weaver.freeze(), judge.freeze(), auditor.freeze()).stage


class NoHostArrays(TorchDispatchMode):
    """The meta device refuses any read by the host; this also refuses arrays that come from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        for value in tree_leaves((args, kwargs)):
            assert not isinstance(value, torch.Tensor) or value.is_meta or value.ndim == 0, function
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", STAGES)
def test_a_step_stays_on_its_device(name):
    meta = torch.device("meta")
    stage = make_stage(name, meta)
    with NoHostArrays():
        for step in range(2):
            assert take_step(stage, step, Context(0, meta))["loss"].is_meta
        with pytest.raises(AssertionError):
            torch.ones(3).to(meta)


@pytest.mark.cuda
@pytest.mark.parametrize("name", STAGES)
def test_a_step_on_cuda_never_waits_for_the_device(name):
    context = Context(0, torch.device("cuda", 0))
    stage = make_stage(name, context.device)
    take_step(stage, 0, context)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = take_step(stage, 1, context)["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("name", STAGES)
def test_bf16_is_used_and_stays_close_and_no_gradient_is_nondeterministic(name):
    losses, operations = [], set()

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.__name__)
            return function(*args, **(kwargs or {}))

    for bf16 in (False, True):
        torch.manual_seed(0)
        stage = make_stage(name, CPU)
        with Listing():
            losses.append(float(take_step(stage, 0, Context(0, CPU, bf16))["loss"]))
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)
    backward = [operation for operation in operations if "backward" in operation]
    assert backward
    assert not [operation for operation in backward if "grid_sampler" in operation or "adaptive" in operation]


@pytest.mark.parametrize(
    ("options", "unlabelled"),
    [
        ({"train_pairs": 12}, "recombined"),
        ({"train_pairs": 12, "he_reg_pairs": "training"}, "seen"),
        ({"relation": "<", "heldout_pairs": "2,6 0,5", "train_pairs": 10}, "recombined"),
        ({"split": "primitives"}, "seen"),
    ],
)
def test_held_out_pairs_reach_neither_a_step_nor_the_regularizer(tiny_options, options, unlabelled):
    task = build(Config.parse(tiny_options | options | {"he_reg": 1}), CPU)
    embeddings, calls = on_sphere(task.pipeline.weaver.embedding), []

    def identify(module, inputs):  # from the codes themselves, whatever the sampler meant to draw
        digits = (inputs[0][..., :CLASS_WIDTH] @ embeddings.T).argmax(dim=-1)
        calls.append({tuple(pair) for pair in digits.tolist()})

    task.pipeline.splitter.register_forward_pre_hook(identify)
    for step in range(10):
        take_step(task.stage, step, Context(0, CPU))
    labelled, regularized = set().union(*calls[0::2]), set().union(*calls[1::2])
    assert labelled == set(task.split.seen)
    assert regularized == set(task.split.recombined() if unlabelled == "recombined" else task.split.seen)
    assert not (labelled | regularized) & set(task.split.heldout)
    task.codes()
    assert set().union(*calls[20:]) >= set(task.split.heldout)  # the hook does see them when they pass


@pytest.mark.parametrize(("train_weaver", "moving"), [(False, {"splitter"}), (True, {"splitter", "weaver"})])
def test_frozen_networks_stay_bit_identical(tiny_options, tmp_path, train_weaver, moving):
    task = build(Config.parse(tiny_options | {"he_reg": 1, "train_weaver": train_weaver}), CPU)
    parent = nn.ModuleDict(task.networks).train()
    before = copy.deepcopy(parent.state_dict())
    task.auditor.features.register_forward_hook(lambda *_: pytest.fail("the auditor took part in training"))
    run_stage(task.stage, Context(0, CPU), tmp_path / "resume")
    moved = {name for name, tensor in parent.state_dict().items() if not torch.equal(tensor, before[name])}
    assert {name.split(".")[0] for name in moved} == moving
    assert not moved & dict(parent.named_buffers()).keys()


@pytest.mark.parametrize("factored", [False, True])
def test_only_the_joint_splitter_lets_one_slot_see_the_other(factored):
    splitter, codes = Splitter(factored), torch.randn(5, 2, 24)
    changed = torch.stack([codes[:, 0], torch.randn(5, 24)], dim=1)
    assert torch.equal(splitter(codes)[:, 0], splitter(changed)[:, 0]) == factored


def test_the_digits_reach_the_weaver_through_the_splitter_alone(tiny_options):
    pipeline = build(Config.parse(tiny_options), CPU).pipeline
    codes = pipeline.weaver.code(torch.tensor([[7, 3], [2, 1]]))
    codes[1, :, CLASS_WIDTH:] = codes[0, :, CLASS_WIDTH:]
    assert not torch.equal(*pipeline(codes))
    nn.init.zeros_(pipeline.splitter.latent.weight)
    torch.testing.assert_close(*pipeline(codes))


def test_each_teacher_and_blur_has_a_weaver_of_its_own(tiny_options):
    digits = Digits("mnist-5k", None, CPU)
    variants = [{"teacher": teacher} for teacher in pretraining.STAGES]
    variants += [{"blur": 0}, {"teacher": "two-stage", "blur": 0}, {"seed": 1}]
    weavers = [pretraining.trained_weaver(Config.parse(tiny_options | v), digits, CPU) for v in variants]
    assert len({weaver.hidden[0].weight.numpy().tobytes() for weaver in weavers}) == len(variants)


def test_blur_matches_scipy():
    images = torch.zeros(2, 1, 28, 28)
    images[..., 10:18, 10:18] = torch.rand(2, 1, 8, 8)
    blurred = blur(images, torch.tensor([1.2, 0.0]))
    np.testing.assert_allclose(blurred[0, 0], gaussian_filter(images[0, 0], 1.2, truncate=8), atol=1e-5)
    np.testing.assert_allclose(blurred[1], images[1], atol=1e-6)
