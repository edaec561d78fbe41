"""The protocol of "The Coverage Boundary" (fsgeek/gpn at 1501d0f), with repdiag's weavers and readers.

As in that code, the splitter gets noise alone, the two digits go straight to the weaver, the weaver's
batch norm stays in training mode, and the judge that trains the splitter also scores it: a relation
counts when it gives left > right a probability above one half. The auditor's scores are our addition.

    python experiments/published/coverage_boundary.py
"""

import argparse
import json

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context, take_step
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.networks import STYLE_WIDTH, on_sphere
from repdiag.tasks.relational.task import build

CPU = torch.device("cpu")
NOISE, BATCH, SCORED_BATCHES = 64, 64, 16


def run(teacher: str, seed: int, steps: int) -> dict[str, object]:
    task = build(Config.parse({"teacher": teacher, "seed": seed}), CPU)
    weaver = task.pipeline.weaver
    weaver.frozen = False  # its weights stay fixed, but its statistics follow each batch
    weaver.train()
    with seeded(CPU, seed, "published splitter"):
        splitter = nn.Sequential(nn.Linear(NOISE, 256), nn.ReLU(), nn.Linear(256, 2 * STYLE_WIDTH))

    def draw(pairs: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
        digits = torch.tensor(pairs)[torch.randint(len(pairs), (BATCH,))]
        styles = splitter(torch.randn(BATCH, NOISE)).unflatten(1, (2, -1))
        codes = torch.cat([on_sphere(weaver.embedding)[digits], styles], dim=-1)
        return digits, task.pipeline.display(weaver(codes.flatten(0, 1)))

    def loss(step: int) -> dict[str, Tensor]:
        digits, displays = draw(task.split.seen)
        logits = task.judge(displays)
        return {
            "loss": 0.1 * F.cross_entropy(logits.flatten(0, 1), digits.flatten()) - greater(logits).mean()
        }

    @torch.no_grad()
    def score() -> dict[str, float]:
        with seeded(CPU, seed, "published score"):
            batches = [draw(task.split.heldout) for _ in range(SCORED_BATCHES)]
        digits, displays = map(torch.cat, zip(*batches, strict=True))
        judged, read = task.judge(displays), task.auditor(displays).argmax(dim=-1)
        hits = {
            "published_score": greater(judged) > 0.5,
            "judge_exact": (judged.argmax(dim=-1) == digits).all(dim=1),
            "auditor_relation": read[:, 0] > read[:, 1],
            "auditor_exact": (read == digits).all(dim=1),
        }
        return {name: round(float(values.float().mean()), 3) for name, values in hits.items()}

    optimizer = AdamW(splitter.parameters(), 2e-4, betas=(0.5, 0.999), fused=False)  # without decay: Adam
    stage = Stage("published", steps, splitter, [Objective(optimizer, loss, schedule=lambda progress: 1.0)])
    before = score()
    for step in range(steps):
        take_step(stage, step, Context(seed, CPU))
    return {"teacher": teacher, "seed": seed, "before_training": before, "after_training": score()}


def greater(logits: Tensor) -> Tensor:
    """P(left > right) from [n, 2, 10] logits."""
    left, right = logits.softmax(dim=-1).unbind(1)
    return (left * (right.cumsum(dim=1) - right)).sum(dim=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--teachers", nargs="+", default=["untrained", "pedagogical", "adversarial"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[120])
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for teacher in args.teachers:
        for seed in args.seeds:
            print(json.dumps(run(teacher, seed, args.steps)), flush=True)
