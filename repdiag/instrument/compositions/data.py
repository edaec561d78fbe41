"""`Compositions`: inputs that are composed from parts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, require_same_order, same_rows
from repdiag.core.codes import Codes
from repdiag.core.columns import as_heldout, as_table, named_columns
from repdiag.core.errors import InputError, require_count
from repdiag.instrument.compositions.part_sites import PartSite
from repdiag.instrument.compositions.phrases import locate, read_texts, split
from repdiag.instrument.compositions.spans import read_spans
from repdiag.instrument.compositions.trees import read_trees
from repdiag.instrument.input_forms import as_texts, has_rows, may_be_shared, reorders


@dataclass(frozen=True, repr=False, eq=False)
class Compositions:
    """Inputs to a model: for each of n rows, the parts alone and the whole composed from them.

    Attributes:
        parts: one block of n inputs for each part: texts, a tensor, or a tuple or mapping of tensors. None
            where parts cannot be shown alone, such as an image's colour; one-hots of `groups` then stand in.
        whole: the n composed inputs, in any form that `encode` takes.
        groups, labels, heldout, part_names, depth: as for `Codes`.
        spans: [n, k, 2], the start and stop of each part among the characters of the whole's text. The
            parts' codes are then pooled over those tokens, in context, and `parts` may be None.
        whole_spans: [n, 2], the characters that the whole's code is pooled over. By default, the full text.
        part_site: the site that gives the parts' codes, or {site: its part site}. By default, the whole's.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(3), torch.arange(4))  # each image's shape and colour
        >>> len(repdiag.Compositions(None, torch.randn(12, 3, 8, 8), groups=ids))
        12
    """

    parts: Sequence[Any] | None
    whole: Any
    groups: ArrayLike
    _: KW_ONLY
    labels: Mapping[str, ArrayLike] | None = None
    heldout: ArrayLike | None = None
    part_names: Sequence[str] | None = None
    spans: ArrayLike | None = None
    whole_spans: ArrayLike | None = None
    part_site: PartSite = None
    depth: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.parts is None and self.spans is None and as_table(self.groups, "groups").ndim != 2:
            raise InputError("Without parts, groups must be [n, k], with the id of each row's k parts.")
        if self.parts is not None and (not isinstance(self.parts, list | tuple) or not self.parts):
            raise InputError("parts must be a list with one block of n inputs for each part.")
        require_same_order(**vars(self))
        self._check_part_site()
        self._read_spans()
        self._read_heldout()
        blocks = {f"parts[{k}]": part for k, part in enumerate(self.parts or ())} | {"whole": self.whole}
        if shuffled := [name for name, block in blocks.items() if reorders(block)]:
            raise InputError(
                f"{shuffled[0]} shuffles or drops rows, so they would not line up with groups. "
                "Pass its data set, or a DataLoader that keeps the order."
            )
        if not isinstance(self.groups, str):
            blocks["groups"] = np.atleast_1d(as_table(self.groups, "groups"))
        if sized := {name: columns[0] for name, block in blocks.items() if (columns := row_columns(block))}:
            # Checks groups, labels and heldout now, and not after the model has run
            blank = np.zeros(same_rows(sized))
            self._codes([blank] * self._count, blank)

    @classmethod
    def from_phrases(
        cls,
        phrases: Iterable[str],
        *,
        parts: Any = None,
        separator: str | None = None,
        labels: Mapping[str, ArrayLike] | None = None,
        heldout: ArrayLike | None = None,
        part_names: Sequence[str] | None = None,
        in_context: bool = False,
        part_site: PartSite = None,
    ) -> "Compositions":
        """A list or column of phrases that need not share parts, such as compounds.

        Rows with the same parts are one group. So HE scores every phrase, by a fit that has not seen it.

        Args:
            phrases: n texts.
            parts: a table or a list with a column of texts for each part, for "sunflower" or for a phrase
                inside a sentence. By default each phrase is split.
            separator: where to split. By default, at whitespace.
            in_context: take each part's code from its tokens inside the phrase, and not from the part alone.
            labels, heldout, part_names, part_site: as for `Compositions`.

        Returns:
            `Compositions` with a row for each phrase.

        Example:
            >>> import repdiag
            >>> repdiag.Compositions.from_phrases(["house boat", "dog house"]).parts
            [['house', 'dog'], ['boat', 'house']]
        """
        texts = read_texts(phrases, "phrases")
        require_same_order(phrases=phrases, parts=parts, labels=labels, heldout=heldout)
        if parts is None:
            columns = split(texts, separator)
        elif separator is not None:
            raise InputError("Give parts or separator, and not both.")
        elif not isinstance(parts, list | tuple | Mapping) and not hasattr(parts, "columns"):
            raise InputError(
                f"parts must have a column of texts for each part, but is a {type(parts).__name__}."
            )
        else:
            named = dict(named_columns(parts))
            columns = [read_texts(c, f"parts[{k!r}]") for k, c in named.items() or enumerate(parts)]
            same_rows({"phrases": texts} | {f"parts[{k}]": column for k, column in enumerate(columns)})
            if part_names is None and named:
                part_names = list(map(str, named))
        rows = list(zip(*columns, strict=True))
        return cls(
            columns,
            texts,
            [" ".join(row) for row in rows],
            labels=labels,
            heldout=heldout,
            part_names=part_names,
            spans=list(map(locate, texts, rows)) if in_context else None,
            part_site=part_site,
        )

    @classmethod
    def from_trees(
        cls,
        expressions: Iterable[Any],
        *,
        template: str | None = None,
        train_depth: int | None = None,
        part_names: Sequence[str] | None = None,
        in_context: bool = False,
        part_site: PartSite = None,
    ) -> "Compositions":
        """A row for each inner node of some trees. Its parts are its children, and its group its expression.

        Args:
            expressions: texts such as "(a + (b * c))", or nested lists such as ("a", "+", ("b", "*", "c")).
            template: writes a node of a nested list, with one {} for each child. By default, in brackets.
            train_depth: hold out the nodes that are deeper than this. A node of leaves has depth 1.
            in_context: pool each occurrence of a node over its span in the full expression. By default each
                distinct node is run alone.
            part_names, part_site: as for `Compositions`.

        Returns:
            `Compositions` with each row's `depth`.

        Example:
            >>> import repdiag
            >>> repdiag.Compositions.from_trees([("old", ("red", "car"))], template="{} {}").whole
            ['red car', 'old red car']
        """
        if train_depth is not None:
            require_count(train_depth, "train_depth")
        # Each row once, by the text that the model reads, the node's start in it, and its children's spans
        rows = {
            ((root.text, start) if in_context else (node.text, 0)) + node.spans: node
            for root in read_trees(expressions, template)
            for start, node in root.inner()
        }
        nodes, starts = list(rows.values()), np.array([key[1] for key in rows])
        depth = np.array([node.depth for node in nodes])
        spans = starts[:, None, None] + np.array([node.spans for node in nodes])
        whole_spans = starts[:, None] + np.array([(0, len(node.text)) for node in nodes])
        return cls(
            [[child.text for child in slot] for slot in zip(*(node.children for node in nodes), strict=True)],
            [key[0] for key in rows],
            [node.expression for node in nodes],
            heldout=None if train_depth is None else depth > train_depth,
            part_names=part_names,
            spans=spans if in_context else None,
            whole_spans=whole_spans if in_context else None,
            part_site=part_site,
            depth=depth,
        )

    def _with_part_ids(self) -> "Compositions":
        """With each part's text as its id, if the parts are texts and `groups` only names the wholes."""
        texts = [as_texts(part) for part in self.parts or ()]
        if len(texts) < 2 or not all(texts) or as_table(self.groups, "groups").ndim == 2:
            return self
        return replace(self, groups=np.array(texts).T)

    def _check_part_site(self) -> None:
        if self.part_site is None:
            return
        names = self.part_site.values() if isinstance(self.part_site, Mapping) else [self.part_site]
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"part_site must be a site or {{site: site}}, but is {self.part_site!r:.60}.")
        if self.parts is None and self.spans is None:
            raise InputError("part_site needs parts or spans: the one-hots that stand in come from no site.")

    def _read_heldout(self) -> None:
        """Turn a list of combinations into the mask that the interventions read. A mask stays as it is."""
        if not isinstance(self.heldout, list | tuple | set | frozenset) or isinstance(self.groups, str):
            return
        if all(isinstance(item, tuple | list | str) for item in self.heldout):
            object.__setattr__(self, "heldout", as_heldout(self.heldout, "heldout", self.groups, len(self)))

    def _read_spans(self) -> None:
        if self.spans is None and self.whole_spans is None:
            return
        if (texts := as_texts(self.whole)) is None:
            raise InputError("Spans count characters, so whole must be a list of texts.")
        for name, ndim in (("spans", 3), ("whole_spans", 2)):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, read_spans(given, texts, name, ndim))
        if self.spans is None or self.parts is None:
            return
        if len(self.parts) != self._count:
            raise InputError(f"spans has {self._count} spans in each row, for {len(self.parts)} parts.")
        for k, part in enumerate(self.parts):
            for row, (text, (start, stop), expected) in enumerate(
                zip(texts, self.spans[:, k], as_texts(part) or (), strict=False)
            ):
                if text[start:stop].strip() != expected.strip():
                    raise InputError(
                        f"spans[{row}][{k}] covers {text[start:stop]!r:.60}, but that part is "
                        f"{expected!r:.60}. A span is [start, stop), counted in characters."
                    )

    @property
    def _count(self) -> int:
        if self.spans is not None:
            return self.spans.shape[1]
        return as_table(self.groups, "groups").shape[1] if self.parts is None else len(self.parts)

    def _codes(self, parts: Any, whole: Any) -> Codes:
        extras = {"labels": self.labels, "heldout": self.heldout, "part_names": self.part_names}
        return Codes(parts, whole, self.groups, depth=self.depth, **extras)  # type: ignore[arg-type]

    def __len__(self) -> int:
        """The number of rows, or 0 where only running a loader would tell."""
        if isinstance(self.groups, str):
            return next(map(len, row_columns(self.whole)), 0)
        return len(as_table(self.groups, "groups"))

    def __repr__(self) -> str:
        example = f", such as {texts[0]!r}" if (texts := as_texts(self.whole)) else ""
        return f"Compositions({self._count} parts{example})"


def row_columns(block: Any) -> list[Any]:
    """Whatever in `block` may have an entry for each row, the surest first. Empty for a loader."""
    if (texts := as_texts(block)) is not None:
        return [texts]
    if isinstance(block, Mapping):
        block = tuple(block[key] for key in sorted(block, key=lambda key: may_be_shared(str(key))))
    if isinstance(block, tuple):
        return [value for value in block if isinstance(value, list) or getattr(value, "ndim", 0) > 0]
    return [block] if has_rows(block) else []
