"""A finished run's networks, ready to draw any pair."""

import numpy as np
import torch
from torch import Tensor

from repdiag.core.arrays import ArrayLike, to_numpy
from repdiag.core.errors import InputError, require_seed
from repdiag.runs.reader import Run
from repdiag.runs.training.devices import seeded
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.networks import ROWS_AT_ONCE, Auditor, Judge, Pipeline, Splitter, Weaver


class RelationalModel(Pipeline):
    """The splitter, the weaver and the judge in a row, and the auditor beside them.

    Called on `inputs(left, right)`, it gives the judge's [n, symbols, 10] logits for what it drew:
    X, Y, and then the answer of compare (0, 1, 2 for <, =, >) or of minus.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(Splitter(config.splitter == "factored", config.relation), Weaver(), config.relation)
        self.judge, self.auditor = Judge(), Auditor()

    def forward(self, codes: Tensor, class_scale: float = 1.0) -> Tensor:
        return self.display.logits(self.judge, super().forward(codes, class_scale))

    def inputs(self, left: ArrayLike, right: ArrayLike, *, seed: int = 0) -> Tensor:
        """The [n, 2, 24] codes of pairs. Each side is a digit or n digits; `seed` fixes the handwriting."""
        require_seed(seed)
        sides = [_digits(left, "left"), _digits(right, "right")]
        if sides[0].ndim and sides[1].ndim and len(sides[0]) != len(sides[1]):
            raise InputError(f"left has {len(sides[0])} digits, but right has {len(sides[1])}.")
        digits = torch.from_numpy(np.stack(np.broadcast_arrays(*sides), axis=-1)).reshape(-1, 2)
        with seeded(self.display.glyphs.device, int(seed), "styles"), torch.no_grad():
            return self.weaver.code(digits.to(self.display.glyphs.device))

    def draw(self, left: ArrayLike, right: ArrayLike, *, seed: int = 0) -> Tensor:
        """The display of one pair, [28, width] in [0, 1]; or of n pairs, [n, 28, width]. It is on the CPU."""
        displays = self.displays(self.inputs(left, right, seed=seed))
        return displays if to_numpy(left, "left").ndim or to_numpy(right, "right").ndim else displays[0]

    @torch.no_grad()
    def displays(self, codes: Tensor) -> Tensor:
        """The [n, 28, width] displays for any inputs, on the CPU."""
        return super().forward(codes.to(self.display.glyphs))[:, 0].cpu()

    @torch.no_grad()
    def read(self, displays: Tensor) -> Tensor:
        """What the auditor, which scores a run, reads in displays: [symbols] or [n, symbols]."""
        rows = displays.reshape(-1, 1, *displays.shape[-2:]).to(self.display.glyphs)
        logits = torch.cat([self.display.logits(self.auditor, block) for block in rows.split(ROWS_AT_ONCE)])
        return logits.argmax(dim=-1).reshape(*displays.shape[:-2], -1).cpu()


def restore(run: Run) -> RelationalModel:
    model = RelationalModel(Config.parse(run.config, str(run.path)))
    for name in ("splitter", "weaver", "judge", "auditor"):
        run.load_weights(name, model.get_submodule(name))
    return model


def inputs(run: Run, composition: str) -> tuple[None, Tensor]:
    """The recorded parts are the inputs themselves. One digit cannot be run alone."""
    parts = run.codes(composition=composition).parts[run.plan.he.site]
    return None, torch.from_numpy(np.stack(parts, axis=1))


def _digits(values: ArrayLike, name: str) -> np.ndarray:
    array = to_numpy(values, name)
    if array.ndim > 1 or array.dtype.kind not in "iu" or not array.size or array.min() < 0 or array.max() > 9:
        raise InputError(f"{name} must be a digit from 0 to 9, or a list of them, but is {values!r:.60}.")
    return array.astype(np.int64)
