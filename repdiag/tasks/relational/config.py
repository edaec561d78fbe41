"""Options of the relational task. Imports no torch."""

from itertools import product
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from repdiag.runs.training.config import RunConfig
from repdiag.tasks.relational import pairs
from repdiag.tasks.relational.pairs import ANSWERED, SIGNS

READERS = {"auditor": "", "judge": "judge_"}  # with the prefixes of their outcomes
MEASURES = ("exact", "relation", "digit", "answer")
_ACCURACIES = ["".join(name) for name in product(READERS.values(), ("seen_", "heldout_"), MEASURES)]
_MINUS_STEPS = 400
_SLOTS = ("on the left", "on the right", "as its answer")


class Config(RunConfig):
    """The options of the relational task, in which a network draws statements such as 7 > 3."""

    PRIMARY: ClassVar[tuple[str, ...]] = ("heldout_exact", "heldout_relation")
    HIGHER_IS_BETTER: ClassVar[dict[str, bool]] = RunConfig.HIGHER_IS_BETTER | dict.fromkeys(
        (*_ACCURACIES, "outside_exact", "weaver_topology"), True
    )

    task: Literal["relational"] = "relational"
    teacher: Literal["pedagogical", "adversarial", "two-stage", "untrained"] = "pedagogical"
    """How the weaver learns to draw."""
    blur: float = Field(1.2, ge=0, le=5)
    """Sigma, in pixels, of the blur on the pedagogical teacher's targets; 0 is the control."""
    splitter: Literal["joint", "factored"] = "joint"
    """One network for both slots, or one for each (the positive control)."""
    split: Literal["combinations", "primitives"] = "combinations"
    """Hold out some pairs, or train on the digits 0-4 and test on 5-9."""
    relation: Literal[">", "<", "compare", "minus"] = ">"
    """> and < are also written gt and lt. compare also asks for the sign, and minus for Z in X - Y = Z."""
    heldout_pairs: tuple[str, ...] = ()
    """Pairs to hold out, such as 8,3 7,2. (default: 7,3 8,2 9,1 6,4, or the like for the relation)"""
    train_pairs: int | None = None
    """Thin the training pairs to this many. (default: all)"""
    he_reg_pairs: Literal["recombined", "training"] = "recombined"
    """Whether the HE loss also sees, without labels, the pairs that thinning removed."""
    recombine: float = Field(0.0, ge=0)
    """Weight of the recombination loss."""
    recombine_into: Literal["not-heldout", "trained"] = "not-heldout"
    """The pairs that codes are recombined into. trained is the control. A held-out pair would be a label."""
    train_weaver: bool = False
    """Go on training the weaver's decoder together with the splitter."""
    data: Literal["mnist-5k", "mnist", "fashion-mnist"] = "mnist-5k"
    """The real images. The last two are read from --data-dir, or else downloaded."""
    steps: int = Field(200, ge=1)
    """Training steps of the splitter. With minus, the default is twice as many."""
    weaver_steps: int = Field(1500, ge=1)
    """Training steps of the weaver, for each of its stages."""
    judge_steps: int = Field(1000, ge=1)
    """Training steps of the judge, and of the auditor."""
    judge_seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the judge and the auditor, which runs of every seed share."""
    samples: int = Field(64, ge=8, le=1024)
    """Displays of each pair on which accuracy is measured."""

    @field_validator("relation", mode="before")
    @classmethod
    def _spelled_out(cls, value: Any) -> Any:
        return {"gt": ">", "lt": "<"}.get(value, value) if isinstance(value, str) else value

    @field_validator("heldout_pairs", mode="before")
    @classmethod
    def _as_texts(cls, value: Any) -> Any:
        items = value if isinstance(value, list | tuple) else str(value).split()
        return [",".join(map(str, item)) if isinstance(item, list | tuple) else str(item) for item in items]

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        """Check the split, and write out its defaults so that the saved config says what was run."""
        if self.data == "mnist-5k" and self.data_dir is not None:
            raise ValueError("mnist-5k reads no folder. With data_dir, set data to mnist or fashion-mnist.")
        if self.splitter == "factored" and self.relation in ANSWERED:
            raise ValueError(f"A factored splitter keeps the digits apart, so cannot answer {self.relation}.")
        if self.relation == "minus" and "steps" not in self.model_fields_set:
            self.__dict__["steps"] = _MINUS_STEPS
        default = sorted(pairs.default_heldout(self.split, self.relation))
        heldout = sorted({pairs.read_pair(text, self.relation) for text in self.heldout_pairs}) or default
        pool = pairs.trainable(self.split, self.relation, heldout)
        if self.split == "primitives" and heldout != default:
            raise ValueError("The primitives split holds out the digits 5-9. Leave heldout_pairs out.")
        tested = pairs.symbols(self.relation, heldout)
        untrained = tested - pairs.symbols(self.relation, pool)
        if self.split == "combinations" and untrained:
            slot, symbol = min(untrained)
            shown = SIGNS[symbol] if (slot, self.relation) == (2, "compare") else symbol
            raise ValueError(
                f"With these held-out pairs, no training pair has {shown} {_SLOTS[slot]}, so they would test "
                "a new symbol and not a new combination. Hold out other pairs, or use the primitives split."
            )
        count = len(pool) if self.train_pairs is None else self.train_pairs
        # With a pair for each held-out symbol, every seed can show each of those in its slot
        fewest = 1 if self.split == "primitives" else min(len(tested), len(pool))
        if not fewest <= count <= len(pool):
            raise ValueError(f"train_pairs cannot be {count}: this split allows {fewest} to {len(pool)}.")
        names = tuple(pairs.name(pair, self.relation) for pair in heldout)
        self.__dict__.update(heldout_pairs=names, train_pairs=count)
        return self

    def make_split(self) -> pairs.PairSplit:
        heldout = [pairs.read_pair(text, self.relation) for text in self.heldout_pairs]
        return pairs.make_split(self.split, self.relation, heldout, self.train_pairs or 0, self.seed)
