"""What the user asked of `repdiag diagnose`."""

import re
from dataclasses import dataclass
from pathlib import Path

from repdiag.core.errors import InputError, require_count


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's arguments, which `repdiag diagnose --help` describes. None leaves a choice to it."""

    model: str
    table: str
    parts: list[str]
    text: str | None = None
    image: str | None = None
    heldout: str | None = None
    answer: str | None = None
    out: str | None = None
    sites: list[str] | None = None
    headline: str | None = None
    pool: str | None = None
    parts_as: str | None = None
    prefix: str = ""
    chat: bool = False
    untrained: bool = True
    stop: str | None = None
    max_new_tokens: int | None = None
    strict: bool = False
    batch_size: int = 32
    device: str = "auto"

    def __post_init__(self) -> None:
        if len(self.parts) < 2:
            raise InputError("--parts needs two columns or more, with spaces between: --parts colour shape.")
        require_count(self.batch_size, "--batch-size")
        if self.max_new_tokens is not None:
            require_count(self.max_new_tokens, "--max-new-tokens")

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

    @property
    def folder(self) -> Path:
        """The run's folder."""
        if self.out is not None:
            return Path(self.out).expanduser()
        name = f"{Path(self.model).resolve().name}-{Path(self.table).stem}"
        return Path("runs", re.sub(r"[^\w.-]+", "-", name))
