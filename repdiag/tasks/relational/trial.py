"""A trained splitter's attempts at every pair, and what the readers see in them."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from repdiag.tasks.relational.networks import Pipeline, Reader
from repdiag.tasks.relational.pairs import PairSplit

ROWS_AT_ONCE = 128


@dataclass
class Trial:
    """The measurements of a run share many of the splitter's outputs, so each is read only once.

    wanted: [pairs, samples, symbols] statements, on the CPU.
    codes: [pairs, samples, 2, CODE_WIDTH], the splitter's inputs for them.
    """

    split: PairSplit
    pipeline: Pipeline
    judge: Reader
    auditor: Reader
    wanted: Tensor
    codes: Tensor
    _known: dict[Reader, dict[bytes, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def status(self) -> np.ndarray:
        """For each pair: seen, heldout or unused."""
        return np.array([self.split.status(pair) for pair in self.split.pairs])

    def logits(self, outputs: Tensor, *readers: Reader) -> list[Tensor]:
        """Each reader's [n, symbols, 10] logits, on the CPU, for the displays of the splitter's outputs."""
        keys = [output.tobytes() for output in outputs.cpu().numpy()]
        new = [row for row, key in enumerate(keys) if any(key not in self._known[each] for each in readers)]
        for start in range(0, len(new), ROWS_AT_ONCE):
            rows = new[start : start + ROWS_AT_ONCE]
            displays = self.pipeline.weave(outputs[rows].to(self.codes.device))
            for reader in readers:
                logits = self.pipeline.display.logits(reader, displays).cpu().numpy()
                self._known[reader].update(zip([keys[row] for row in rows], logits, strict=True))
        return [torch.from_numpy(np.stack([self._known[reader][key] for key in keys])) for reader in readers]

    def read(self, outputs: Tensor) -> Tensor:
        """The [n, symbols] statements that the auditor sees there."""
        return self.logits(outputs, self.auditor)[0].argmax(dim=-1)
