"""What the user asked of `repdiag diagnose`."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from repdiag.core.errors import InputError
from repdiag.core.settings import Settings

_WithLineBreaks = Annotated[str, AfterValidator(lambda text: text.replace("\\n", "\n"))]


class Request(Settings):
    """The command's arguments. None leaves a choice to it."""

    model: str
    """A transformers or timm model: a hub name or a folder."""
    table: str
    """A CSV, TSV or .xlsx file with a row for each input."""
    out: str | None = Field(None, title="DIR")
    """The run folder. (default: under runs/, named from MODEL and TABLE)"""

    text: str | None = Field(None, title="COLUMN")
    """Each row's text."""
    image: str | None = Field(None, title="COLUMN")
    """In place of --text: each row's image file, from the table's folder."""
    parts: tuple[str, ...] = Field(title="COLUMN")
    """What each input is composed of: two or more."""
    heldout: str | None = Field(None, title="COLUMN")
    """Yes for the rows of combinations to test transfer HE and adapt on."""
    answer: str | None = Field(None, title="COLUMN")
    """The true answer to each text. The model then generates its own."""

    sites: tuple[str, ...] | None = Field(None, title="SITE")
    """Layers, by name or pattern. (default: each block)"""
    headline: str | None = Field(None, title="SITE")
    """The site of the verdict. (default: the last)"""
    pool: Literal["mean", "max", "first", "last"] | None = None
    """How positions become one code. (default: last for a causal model, and otherwise mean)"""
    parts_as: Literal["texts", "ids"] | None = None
    """Run each part alone, or let one-hots stand in. (default: texts, where that suits)"""
    prefix: str = Field("", title="TEXT")
    """Goes before each text, and is not pooled."""
    chat: bool = False
    """Put each text in the model's chat template."""
    untrained: bool = True
    """Measure an untrained control, which takes as much memory again as the model."""
    batch_size: int = Field(32, ge=1)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where the model runs; auto takes CUDA if there is one, or else the CPU."""

    stop: _WithLineBreaks | None = Field(None, title="TEXT")
    r"""A text that ends an answer, or '' for none. (default: \n, a line break)"""
    max_new_tokens: int | None = Field(None, ge=1)
    """The most tokens in an answer, after any reasoning. (default: the longest true one's, and 8)"""
    strict: bool = False
    """Let case, spacing, a final full stop and 4.0 for 4 count."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.text is None) == (self.image is None):
            raise InputError("Name the column of inputs with either --text or --image.")
        if len(self.parts) < 2:
            raise InputError("--parts needs two columns or more, with spaces between: --parts colour shape.")
        if self.prefix and self.chat:
            raise InputError("--prefix does not go with --chat. Leave one of them out.")
        for_texts = {
            "--answer": self.answer,
            "--prefix": self.prefix,
            "--chat": self.chat,
            "--parts-as texts": self.parts_as == "texts",
        }
        for flag, given in for_texts.items():
            if given and self.image is not None:
                raise InputError(f"{flag} is for texts, and does not go with --image. Leave it out.")
        for_answers = {"--stop": self.stop, "--max-new-tokens": self.max_new_tokens, "--strict": self.strict}
        for flag, value in for_answers.items():
            if value and self.answer is None:
                raise InputError(f"{flag} is about generated answers. Name the true ones with --answer.")
        return self

    @property
    def folder(self) -> Path:
        """The run's folder."""
        if self.out is not None:
            return Path(self.out).expanduser()
        name = f"{Path(self.model).resolve().name}-{Path(self.table).stem}"
        return Path("runs", re.sub(r"[^\w.-]+", "-", name))
