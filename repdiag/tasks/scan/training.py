"""What a training step draws: a batch of examples, and the commands of the HE loss."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from repdiag.core.errors import InputError
from repdiag.instrument.losses import he_loss
from repdiag.tasks.scan.compositions import MOST_PAIRS
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.grammar import Example, clause_of
from repdiag.tasks.scan.model import TokenRows, Transformer, Vocabulary
from repdiag.tasks.scan.splits import CommandSplit, stream

_BUCKETS = 8
_ROWS_PER_RANK = 5


class Batches:
    """The training examples, on the device, in equal buckets of similar length.

    A batch comes from one bucket, so it has little padding, and the step number alone gives its shape.
    Buckets take turns in an order that alternates short and long, which Adam's momentum averages over.
    """

    def __init__(self, examples: Sequence[Example], vocabulary: Vocabulary, device: torch.device) -> None:
        ordered = sorted(examples, key=lambda example: len(example.command) + len(example.actions))
        count = min(_BUCKETS, len(ordered))
        edges = [len(ordered) * k // count for k in range(count + 1)]
        self.buckets = [vocabulary.rows(ordered[edges[k] : edges[k + 1]], device) for k in range(count)]

    def draw(self, step: int, size: int, share: float = 1.0) -> TokenRows:
        """A batch from the shortest `share` of the buckets."""
        admitted = min(len(self.buckets), int(share * len(self.buckets)) + 1)
        turn = step % admitted
        # Even turns count up from the shortest bucket, and odd ones down from the longest admitted.
        from_end = turn // 2
        bucket = self.buckets[admitted - 1 - from_end if turn % 2 else from_end]
        rows = torch.randint(len(bucket.tokens), (size,), device=bucket.tokens.device)
        return TokenRows(bucket.tokens[rows], bucket.targets[rows], bucket.first)


class Regularizer:
    """Asks that the code of "jump twice then walk thrice" be linear in the codes of its four parts.

    That covers both compositions in one fit. The modifier alone could not be fitted honestly: a grid of verbs
    by four modifiers never has five distinct rows for each dimension that its parts span.
    """

    def __init__(self, config: Config, split: CommandSplit, model: Transformer) -> None:
        self._model = model
        self._layers = sorted(set(config.he_reg_layers))
        pairs = split.pairs("seen")
        if config.he_reg_pairs == "recombined":
            trained = {part for pair in pairs for part in pair}
            pairs = [pair for pair in split.pairs("seen", "unused") if trained.issuperset(pair)]
        if len(pairs) > MOST_PAIRS:
            pairs = stream(config.seed, "regularizer").sample(pairs, MOST_PAIRS)
        # Random and length splits hold out commands whose pairs are all trained on.
        heldout = {example.command for example in split.test}
        wholes = {}  # each two-clause command's four parts
        for first, second in product(pairs, repeat=2):
            command = (*clause_of(first), split.connective, *clause_of(second))
            if command not in heldout:
                wholes[command] = (*first, *second)
        parts = sorted({part for pair in pairs for part in pair})
        self._rank = 2 * max(1, min(len(parts) - 2, len(pairs) - 1, 2 * config.width))
        self._size = _ROWS_PER_RANK * self._rank
        if config.grammar == "mini" and config.split == "length" and config.clauses == 1:
            raise InputError("he_reg joins two clauses, which this length split holds out. Use clauses = 2.")
        if len(wholes) < self._size:
            raise InputError(
                f"he_reg needs {self._size} two-clause commands that are not held out, but {len(pairs)} "
                f"verb-modifier pairs give {len(wholes)}. Train on more pairs, or set he_reg to 0."
            )
        rows, device = model.vocabulary.rows, model.device
        self._wholes = rows([Example(command, ()) for command in wholes], device).tokens
        self._parts = rows([Example(tuple(part.split()), ()) for part in parts], device).tokens
        self._slots = torch.tensor([list(map(parts.index, four)) for four in wholes.values()], device=device)

    def __call__(self) -> Tensor:
        """The mean loss of the chosen layers, on a fresh draw of distinct commands."""
        chosen = torch.rand(len(self._slots), device=self._slots.device).topk(self._size).indices
        wholes_by_layer = self._codes(self._wholes[chosen])
        parts_by_layer = self._codes(self._parts)
        slots = self._slots[chosen].unbind(1)
        losses = []
        for part_codes, whole in zip(parts_by_layer, wholes_by_layer, strict=True):
            parts = [part_codes.index_select(0, slot) for slot in slots]
            losses.append(he_loss(parts, whole, rank=self._rank))
        return torch.stack(losses).mean()

    def _codes(self, tokens: Tensor) -> list[Tensor]:
        """For each regularized layer, the rows' states at the separator."""
        states, column = self._model.states(tokens, self._layers[-1] + 1), self._model.separator(tokens)
        return [states[layer].take_along_dim(column[..., None], dim=1).squeeze(1) for layer in self._layers]
