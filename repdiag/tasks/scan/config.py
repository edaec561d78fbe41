"""The options of the scan task. Imports no torch."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from repdiag.core.errors import some
from repdiag.runs.training.config import RunConfig
from repdiag.tasks.scan.files import checksum, read_split
from repdiag.tasks.scan.grammar import REPEATS, VERBS

Operator = Literal["linear", "additive", "bilinear", "mlp"]
SPLITS = {
    "mini": ("combinations", "length"),
    "full": ("simple", "length", "add-jump", "around-right"),
    "files": ("files",),
}
# Full SCAN, and files of its kind, need a larger model and more steps than the mini grammar.
LARGE = {"layers": 3, "width": 64, "steps": 3000, "batch_size": 32}
_FILES = ("data_dir", "train_file", "test_file")
_MINI = ("verbs", "max_repeat", "clauses", "commands", "train_pairs")
_GRAMMAR_OF = dict.fromkeys(_MINI, "mini") | dict.fromkeys((*_FILES, "files_checksum"), "files")
_PIECE = re.compile(r"layer(\d+)(?:\.head(\d+))?")


class Config(RunConfig):
    """The options of the scan task: a Transformer that turns commands such as "jump twice" into actions."""

    CIRCUMSTANCES: ClassVar[tuple[str, ...]] = (*RunConfig.CIRCUMSTANCES, "train_file", "test_file")
    HIGHER_IS_BETTER: ClassVar[dict[str, bool]] = RunConfig.HIGHER_IS_BETTER | dict.fromkeys(
        ("seen_token", "heldout_token", "adapted_low", "adapted_high", "rules_exact"), True
    )

    task: Literal["scan"] = "scan"
    grammar: Literal["mini", "full", "files"] = "mini"
    """A small language with coverage that you set; Lake and Baroni's SCAN; or your own files.
    The last two have other defaults for layers, width, steps and batch_size."""
    split: Literal["combinations", "length", "simple", "add-jump", "around-right", "files"] | None = None
    """What is held out. mini: combinations (the default) or length. full: simple (the default), length,
    add-jump or around-right."""
    verbs: int = Field(10, ge=3, le=len(VERBS))
    """mini: the number of verbs."""
    max_repeat: int = Field(5, ge=3, le=max(REPEATS.values()))
    """mini: the modifiers repeat a verb from twice up to this many times."""
    clauses: int = Field(2, ge=1, le=12)
    """mini: the most clauses in a training command."""
    commands: int = Field(6000, ge=200, le=1_000_000)
    """mini: how many training commands are drawn, repeats included."""
    train_pairs: int | None = None
    """mini: how many verb-modifier pairs are trained on. (default: all that are not held out)"""
    noise: int = Field(0, ge=0, le=100)
    """Each training command gets from none up to this many meaningless words, at random places."""
    curriculum: bool = False
    """Begin with the shortest commands, and admit longer ones over the first half of training."""
    recombine: float = Field(0.0, ge=0, le=100)
    """Also train on this many new pairs for each training line, made by the rules of the training pairs."""
    recombine_into: Literal["not-heldout", "all"] | None = None
    """Whether a new pair may be a held-out command, or hold a held-out verb-modifier pair.
    (default: not-heldout for mini, and all otherwise)"""
    data_dir: Path | None = None
    """A folder with train.txt and test.txt, as for train_file and test_file."""
    train_file: Path | None = None
    """Training pairs: SCAN's lines, or a table with an input and an output in each row."""
    test_file: Path | None = None
    """Held-out pairs, in either form."""
    files_checksum: str | None = None
    """Filled in from the files, so that other files make another run. If you give it, it must match."""

    layers: int = Field(2, ge=1, le=48)
    """Transformer layers."""
    width: int = Field(48, ge=4, le=4096)
    """Width of the residual stream. The feed-forward width is twice that."""
    heads: int = Field(4, ge=1)
    """Attention heads in each layer."""
    freeze: tuple[str, ...] = ()
    """Layers or heads that keep their initial weights, counted from 0: layer0, layer1.head2."""
    ablate: tuple[str, ...] = ()
    """Layers or heads that add nothing to the residual stream, named as for freeze."""
    ablate_when: Literal["always", "testing"] = "always"
    """With testing, the whole model is trained, and is ablated for codes and accuracy alone."""
    steps: int = Field(800, ge=1)
    batch_size: int = Field(48, ge=1)

    he_reg_layers: tuple[int, ...] = Field((0,), min_length=1)
    """The layers that the HE loss acts on, counted from 0."""
    he_reg_pairs: Literal["recombined", "training"] = "recombined"
    """The HE loss sees every verb-modifier pair that is not held out, or the training pairs only."""
    he_composition: Literal["modifier", "sequence", "modifier_in_context"] = "modifier"
    """The composition of the headline HE."""
    he_layer: int = Field(0, ge=0)
    """The layer of the headline HE, counted from 0."""
    he_pooling: Literal["separator", "last_word", "forced"] = "separator"
    """The code for the headline HE: the separator's state, the last word's, or the states of the separator
    and the next five positions, given the right actions."""
    he_holdout: Literal["combinations", "parts"] = "combinations"
    """What the headline HE's operator is fitted without."""
    he_operators: tuple[Operator, ...] = ("additive", "bilinear", "mlp")
    """The operators that analyze fits at every layer. It always fits the linear one."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_grammar(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        if any(values.get(name) is not None for name in _FILES):
            values = {"grammar": "files", **values}
        elif values.get("split") in SPLITS["full"] and values["split"] not in SPLITS["mini"]:
            values = {"grammar": "full", **values}
        return values if values.get("grammar", "mini") == "mini" else {**LARGE, **values}

    @field_validator("freeze", "ablate", "he_reg_layers", "he_operators", mode="before")
    @classmethod
    def _one_value_will_do(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        splits = SPLITS[self.grammar]
        if self.split not in (None, *splits):
            raise ValueError(f"Grammar {self.grammar!r} has no split {self.split!r}, only {some(splits)}.")
        self._check_model()
        for name, grammar in _GRAMMAR_OF.items():
            if self.grammar != grammar and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} is an option of grammar {grammar!r}, and not of {self.grammar!r}.")
        self.__dict__["split"] = self.split or splits[0]
        if self.recombine and not self.recombine_into:
            self.__dict__["recombine_into"] = "not-heldout" if self.grammar == "mini" else "all"
        if self.grammar == "mini":
            self.__dict__["train_pairs"] = self._train_pairs()
        if self.grammar == "files":
            current = checksum(*read_split(*self.files()))
            if self.files_checksum not in (None, current):
                raise ValueError(f"files_checksum is {self.files_checksum}, but the files give {current}.")
            self.__dict__["files_checksum"] = current
        return self

    def files(self) -> tuple[Path, Path]:
        """The training and test files of the grammar "files"."""
        if self.train_file and self.test_file and not self.data_dir:
            return self.train_file, self.test_file
        if self.data_dir and not (self.train_file or self.test_file):
            return self.data_dir / "train.txt", self.data_dir / "test.txt"
        raise ValueError("Give both train_file and test_file, or a data_dir with train.txt and test.txt.")

    def _train_pairs(self) -> int:
        modifiers = self.max_repeat - 1
        fewest = max(self.verbs, modifiers)
        most = self.verbs * (modifiers - (self.split == "combinations"))
        if self.train_pairs is not None and not fewest <= self.train_pairs <= most:
            raise ValueError(
                f"train_pairs cannot be {self.train_pairs}: {self.verbs} verbs and {modifiers} modifiers "
                f"need {fewest} pairs to show each once, and this split leaves {most}."
            )
        return self.train_pairs or most

    def _check_model(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads}).")
        for option, layers in {"he_layer": [self.he_layer], "he_reg_layers": self.he_reg_layers}.items():
            if not set(layers) <= set(range(self.layers)):
                raise ValueError(f"{option} cannot be {list(layers)}: the layers are 0 to {self.layers - 1}.")
        for name in self.freeze + self.ablate:
            piece = _PIECE.fullmatch(name)
            if not piece or int(piece[1]) >= self.layers or int(piece[2] or 0) >= self.heads:
                raise ValueError(
                    f"freeze and ablate cannot hold {name!r}. Name a layer up to layer{self.layers - 1}, "
                    f"or a head up to layer{self.layers - 1}.head{self.heads - 1}, each counted from 0."
                )


def heads_of(layer: int, names: tuple[str, ...]) -> list[int | None]:
    """The heads of this layer that `freeze` or `ablate` names. None stands for the whole layer."""
    pieces = filter(None, map(_PIECE.fullmatch, names))
    return [int(piece[2]) if piece[2] else None for piece in pieces if int(piece[1]) == layer]
