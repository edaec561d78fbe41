"""How the frozen networks learn from real digits: the readers to read them, and the weaver to draw them."""

import copy
import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repdiag.instrument.precision import without_autocast
from repdiag.runs.training.cache import train_once
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits, Images, blur
from repdiag.tasks.relational.display import SIDE
from repdiag.tasks.relational.networks import STYLE_WIDTH, Auditor, Critic, Judge, Reader, Weaver, on_sphere

READER_RECIPE = 1  # raise a recipe with any change that would train other weights
WEAVER_RECIPE = 1
_READER_BATCH = 64
_BLENDS = 16

STAGES = {
    "pedagogical": ("pedagogical",),
    "adversarial": ("adversarial",),
    "two-stage": ("pedagogical", "adversarial"),
    "untrained": (),
}
_BATCH = 32  # of the weaver
_JITTER = 0.5
_KL_WEIGHT = 2.0
_CLASS_WEIGHT = 0.5


def trained_reader(name: str, config: Config, digits: Digits, device: torch.device) -> Reader:
    """The frozen "judge" or "auditor". Their names give them different random numbers."""
    context = Context(config.judge_seed, device, config.bf16)
    with seeded(device, context.seed, name):
        reader = (Judge() if name == "judge" else Auditor()).to(device)
    key = {"recipe": READER_RECIPE, "data": digits.fingerprint, "steps": config.judge_steps}
    stage = functools.partial(reader_stage, name, reader, digits.train, config.judge_steps)
    train_once(name, reader, stage, context, key)
    return reader.freeze()


def reader_stage(name: str, reader: Reader, real: Images, steps: int) -> Stage:
    def loss(step: int) -> dict[str, Tensor]:
        images, labels = real.sample(_READER_BATCH)
        images, targets = _distorted(images), torch.eye(10, device=images.device)[labels]
        if name == "judge":
            images, targets = _with_fakes(images, targets)
        return {"loss": F.cross_entropy(reader.read(images), targets)}

    return Stage(name, steps, reader, [Objective(AdamW(reader.parameters(), 4e-3, weight_decay=0.05), loss)])


def _distorted(images: Tensor) -> Tensor:
    """Shift, turn, shear and scale each image a little, and blur about half of them."""
    count, device = len(images), images.device
    warp = torch.eye(2, 3, device=device) + 0.09 * torch.randn(count, 2, 3, device=device)
    with without_autocast(device):
        moved = F.grid_sample(images, F.affine_grid(warp, list(images.shape), False), align_corners=False)
    return blur(moved, 3 * torch.rand(count, device=device) - 1.5)


def _with_fakes(images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Add overlays of two digits, labelled as both, and speckle every image.

    A code between two classes draws such an overlay. A judge that is sure of those can be satisfied
    without a legible digit.
    """
    share = torch.rand(_BLENDS, 1, device=images.device)
    first, second = slice(_BLENDS), slice(_BLENDS, 2 * _BLENDS)
    overlays = torch.lerp(images[first].float(), images[second].float(), share[..., None, None])
    images = torch.cat([images, overlays])
    targets = torch.cat([targets, torch.lerp(targets[first], targets[second], share)])
    strength = 0.2 * torch.rand(len(images), 1, 1, 1, device=images.device)
    return (images + strength * torch.randn_like(images)).clamp(0, 1), targets


def trained_weaver(config: Config, digits: Digits, device: torch.device) -> Weaver:
    """The frozen weaver. For one seed, every teacher starts from the same weights, and uses no reader."""
    context = Context(config.seed, device, config.bf16)
    with seeded(device, config.seed, "weaver"):
        weaver = Weaver().to(device)
        first_codes = _settling_codes(weaver)
    teachers = STAGES[config.teacher]
    if not teachers:
        _settle_statistics(weaver, first_codes)

    def stage(teacher: str) -> Stage:
        if teacher == teachers[0]:  # only now, since a cached weaver brings its own statistics
            _settle_statistics(weaver, first_codes)
        if teacher == "pedagogical":
            return pedagogical_stage(weaver, digits.train, config.weaver_steps, config.blur)
        return adversarial_stage(weaver, digits.train, config.weaver_steps)

    key: dict[str, object] = {
        "recipe": WEAVER_RECIPE,
        "data": digits.fingerprint,
        "steps": config.weaver_steps,
    }
    if "pedagogical" in teachers:
        key["blur"] = config.blur
    for teacher in teachers:
        train_once(f"weaver-{teacher}", weaver, functools.partial(stage, teacher), context, key)
    return weaver.freeze()


def pedagogical_stage(weaver: Weaver, real: Images, steps: int, sigma: float) -> Stage:
    """A conditional variational autoencoder that reconstructs blurred digits."""
    device = weaver.embedding.device
    encoder = nn.Sequential(nn.Linear(SIDE * SIDE + 10, 192), nn.SiLU(), nn.Linear(192, 2 * STYLE_WIDTH))
    modules = nn.ModuleList([weaver, encoder]).to(device)
    width = torch.tensor(sigma, device=device)

    def loss(step: int) -> dict[str, Tensor]:
        images, labels = real.sample(_BATCH)
        targets = blur(images, width).float().clamp(0, 1)
        described = torch.cat([targets.flatten(1), torch.eye(10, device=device)[labels]], dim=1)
        mean, log_variance = encoder(described).float().chunk(2, dim=1)
        style = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
        logits = weaver.logits(_practice_codes(weaver, labels, style))
        misfit = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / _BATCH
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum() / _BATCH
        return {"loss": misfit + _KL_WEIGHT * divergence}

    return Stage("pedagogical weaver", steps, modules, [Objective(AdamW(modules.parameters(), 3e-3), loss)])


def adversarial_stage(weaver: Weaver, real: Images, steps: int) -> Stage:
    """A conditional GAN. The weaver is a running average of its generator."""
    device = weaver.embedding.device
    generator, critic = copy.deepcopy(weaver), Critic().to(device)
    drawn: list[Tensor] = []  # the generator's batch, which the critic takes in the same step

    def generator_loss(step: int) -> dict[str, Tensor]:
        labels = torch.randint(10, (_BATCH // 2, 1), device=device).expand(-1, 2).flatten()
        fakes = generator(_practice_codes(generator, labels, torch.randn(_BATCH, STYLE_WIDTH, device=device)))
        drawn[:] = fakes.detach(), labels
        realness, classes = critic(fakes, labels)
        return {"loss": F.softplus(-realness).mean() + _CLASS_WEIGHT * F.cross_entropy(classes, labels)}

    def critic_loss(step: int) -> dict[str, Tensor]:
        fakes, labels = drawn
        realness, classes = critic(torch.cat([real.sample_of(labels), fakes]), labels.repeat(2))
        telling = F.softplus(-realness[:_BATCH]).mean() + F.softplus(realness[_BATCH:]).mean()
        return {"loss": telling + F.cross_entropy(classes[:_BATCH], labels)}

    def average(step: int) -> None:
        for mean, latest in zip(weaver.parameters(), generator.parameters(), strict=True):
            mean.lerp_(latest, max(0.01, 1 / (1 + step)))
        if step == steps - 1:
            _settle_statistics(weaver, _settling_codes(weaver))

    objectives = [
        Objective(AdamW(network.parameters(), 1e-3, betas=(0.5, 0.99)), loss)
        for network, loss in ((generator, generator_loss), (critic, critic_loss))
    ]
    return Stage("adversarial weaver", steps, nn.ModuleList([weaver, generator, critic]), objectives, average)


def _practice_codes(weaver: Weaver, labels: Tensor, style: Tensor) -> Tensor:
    """Codes with jittered class embeddings, so that a code near an embedding draws that digit as well."""
    # A product, not indexing, whose gradient is summed in no fixed order on several threads.
    exact = torch.eye(10, device=labels.device)[labels] @ on_sphere(weaver.embedding)
    return torch.cat([on_sphere(exact + _JITTER * torch.randn_like(exact)), style], dim=1)


@torch.no_grad()
def _settling_codes(weaver: Weaver) -> Tensor:
    labels = torch.arange(1000, device=weaver.embedding.device) % 10
    return _practice_codes(weaver, labels, torch.randn(len(labels), STYLE_WIDTH, device=labels.device))


@torch.no_grad()
def _settle_statistics(weaver: Weaver, codes: Tensor) -> None:
    """Fit batch norm's running statistics to the weights, or an untrained weaver draws a flat image."""
    norms = [layer for layer in weaver.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = 1.0  # torch's own update_bn would read a counter from the device
    weaver(codes)
    for norm in norms:
        norm.momentum = 0.1
