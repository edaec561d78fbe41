"""How the weaver learns to draw. No teacher uses the judge or the auditor."""

import copy
import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repdiag.runs.training.cache import train_once
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits, Images, blur
from repdiag.tasks.relational.display import SIDE
from repdiag.tasks.relational.networks import STYLE_WIDTH, FlattenMaps, Patches, Weaver, on_sphere

RECIPE = 1  # raise it with any change that would train other weights
STAGES = {
    "pedagogical": ("pedagogical",),
    "adversarial": ("adversarial",),
    "two-stage": ("pedagogical", "adversarial"),
    "untrained": (),
}
_BATCH = 32
_JITTER = 0.5
_KL_WEIGHT = 2.0
_CLASS_WEIGHT = 0.5
_CRITIC_NOISE = 0.1


def trained_weaver(config: Config, digits: Digits, device: torch.device) -> Weaver:
    """The frozen weaver. For one seed, every teacher starts from the same weights."""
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

    key: dict[str, object] = {"recipe": RECIPE, "data": digits.fingerprint, "steps": config.weaver_steps}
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
    generator, critic = copy.deepcopy(weaver), _Critic().to(device)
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


class _Critic(nn.Module):
    """A projection discriminator (Miyato and Koyama, 2018) with a class head.

    It takes images in twos of one class and also judges how each two differ. Without that the generator
    ignores its style and draws one image for each digit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            Patches(),
            nn.Conv2d(4, 16, 3),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.LeakyReLU(0.2),
            FlattenMaps(),
            nn.Linear(32 * 6 * 6, 128),
            nn.LeakyReLU(0.2),
        )
        self.realness = nn.Linear(128, 1)
        self.projection = nn.Linear(128, 10)
        self.classes = nn.Linear(128, 10)
        self.twins = nn.Sequential(nn.Linear(128, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(2 * (images + _CRITIC_NOISE * torch.randn_like(images)) - 1)
        of_class = (self.projection(features) * torch.eye(10, device=labels.device)[labels]).sum(dim=1)
        of_twins = self.twins((features[0::2] - features[1::2]).abs()).expand(-1, 2).flatten()
        return self.realness(features)[:, 0] + of_class + of_twins, self.classes(features)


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
