"""`RunOptions`: how to run a model. Every public function that runs one takes these options."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, same_rows, to_numpy
from repdiag.core.errors import InputError, require_count, suggest
from repdiag.instrument.capture import BatchDim, require_batch_dim
from repdiag.instrument.runner.inputs.texts import Tokenizer
from repdiag.instrument.sites import Site, require_known

MaskOption = ArrayLike | Mapping[str, ArrayLike | str | None] | None
LayoutOption = str | Mapping[str, str] | None
_BY_SITE = ("mask", "layout", "batch_dim")  # the options that may be {site: value}
_AXIS = r"rows|positions|features|\(rows (?:positions|features)\)|\((?:positions|features) rows\)"


@dataclass(frozen=True, eq=False)
class WithoutChoice:
    """A `mask` option that chooses no positions, but leaves the model with the same inputs and padding."""

    mask: MaskOption


@dataclass(frozen=True, eq=False)
class RunOptions:
    """How to feed a model and how to read its sites. `repdiag.encode` documents each option.

    The options are checked when they are made. What depends on the inputs or on the sites, such as the
    shape of a mask, is checked when the model runs.
    """

    mask: MaskOption = None
    layout: LayoutOption = None
    tokenizer: Tokenizer | None = None
    prefix: str = ""
    batch_size: int = 64
    batch_dim: BatchDim = None
    input_batch_dim: int | None = None
    check: bool = True

    def __post_init__(self) -> None:
        require_count(self.batch_size, "batch_size")
        require_batch_dim(self.batch_dim)
        if self.input_batch_dim not in (None, 0, 1):
            raise InputError(f"input_batch_dim must be 0 or 1, but is {self.input_batch_dim!r}.")
        if self.tokenizer is not None and not callable(self.tokenizer):
            raise InputError(f"tokenizer must be a tokenizer or a function, but is {self.tokenizer!r:.60}.")
        if self.prefix and not isinstance(self.prefix, str):
            raise InputError(f"prefix must be a text, but is {self.prefix!r:.60}.")
        if self.layout is not None:
            for text in self.layout.values() if isinstance(self.layout, Mapping) else [self.layout]:
                parse_layout(text)

    @classmethod
    def names(cls) -> list[str]:
        """The names of the options."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def from_keywords(cls, function: str, keywords: Mapping[str, Any]) -> "RunOptions":
        """The options in the `**keywords` of the public `function`. An unknown one is an InputError."""
        for name in keywords:
            if name not in cls.names():
                raise InputError(f"{function} has no option {name!r}. {suggest(name, cls.names())}")
        return cls(**keywords)

    def require_known(self, sites: Sequence[Site]) -> None:
        """An error if an option that is given by site has an entry for none of `sites`."""
        for option, by_site in self._by_site().items():
            require_known(option, by_site, sites)

    def for_sites(self, sites: Mapping[str, Site]) -> "RunOptions":
        """These options for some of their sites, with each site's entries under its name in `sites`."""
        changes: dict[str, Any] = {}
        for option, by_site in self._by_site().items():
            entries = {name: site.entry(by_site) for name, site in sites.items()}
            changes[option] = {name: by_site[entry] for name, entry in entries.items() if entry is not None}
        return dataclasses.replace(self, **changes)

    def _by_site(self) -> dict[str, Mapping[str, Any]]:
        """The options that were given as {site or pattern: value}."""
        return {name: value for name in _BY_SITE if isinstance(value := getattr(self, name), Mapping)}

    def for_rows(self, rows: slice, count: int) -> "RunOptions":
        """These options for some of `count` rows, where the caller cuts the inputs itself."""

        def cut(mask: Any) -> Any:
            if mask is None or isinstance(mask, str):
                return mask
            array = np.atleast_1d(to_numpy(mask, "mask"))
            same_rows({"inputs": range(count), "mask": array})
            return array[rows]

        if isinstance(self.mask, Mapping):
            return dataclasses.replace(self, mask={site: cut(mask) for site, mask in self.mask.items()})
        return dataclasses.replace(self, mask=cut(self.mask))


def parse_layout(text: Any) -> list[list[str]]:
    """What each axis holds in a layout such as "(rows positions) features": one word, or two if folded."""
    tidy = " ".join(text.split()) if isinstance(text, str) else ""
    axes = re.findall(_AXIS, tidy)
    if " ".join(axes) != tidy or tidy.count("rows") != 1:
        raise InputError(
            f"layout cannot be {text!r:.80}. Name each axis as rows (once), positions or features, as in "
            "'rows features positions'. Write a folded axis as '(rows positions)'."
        )
    return [axis.strip("()").split() for axis in axes]
