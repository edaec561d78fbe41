"""`Compositions`: inputs that are composed from parts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, require_same_order, same_rows
from repdiag.core.codes import Codes
from repdiag.core.columns import as_table, named_columns
from repdiag.core.errors import InputError, require_count
from repdiag.instrument.compositions.part_sites import PartSite, require_part_site
from repdiag.instrument.compositions.phrases import (
    locate,
    read_columns,
    read_spans,
    read_texts,
    require_spelling,
    split,
)
from repdiag.instrument.compositions.trees import inner_nodes
from repdiag.instrument.input_forms import as_texts, has_rows, may_be_shared, require_order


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
        """Check whatever can be checked now, and not after the model has run."""
        if self.parts is None and self.spans is None and as_table(self.groups, "groups").ndim != 2:
            raise InputError("Without parts, groups must be [n, k], with the id of each row's k parts.")
        if self.parts is not None and (not isinstance(self.parts, list | tuple) or not self.parts):
            raise InputError("parts must be a list with one block of n inputs for each part.")
        require_same_order(**vars(self))
        if self.part_site is not None:
            require_part_site(self.part_site, has_parts=self.parts is not None or self.spans is not None)
        if self.spans is not None or self.whole_spans is not None:
            self._read_spans()
        self._check_rows()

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
        if parts is not None and separator is not None:
            raise InputError("Give parts or separator, and not both.")
        columns = split(texts, separator) if parts is None else read_columns(parts, texts)
        if part_names is None and named_columns(parts):
            part_names = [str(name) for name, _ in named_columns(parts)]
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
        places = inner_nodes(expressions, template, in_context=in_context)
        nodes = [node for _, _, node in places]
        depth = np.array([node.depth for node in nodes])
        spans = whole_spans = None
        if in_context:
            starts = np.array([start for _, start, _ in places])
            spans = starts[:, None, None] + np.array([node.spans for node in nodes])
            whole_spans = np.column_stack([starts, starts + [len(node.text) for node in nodes]])
        return cls(
            [[node.children[slot].text for node in nodes] for slot in range(len(nodes[0].children))],
            [text for text, _, _ in places],
            [node.expression for node in nodes],
            heldout=None if train_depth is None else depth > train_depth,
            part_names=part_names,
            spans=spans,
            whole_spans=whole_spans,
            part_site=part_site,
            depth=depth,
        )

    def _with_part_ids(self) -> "Compositions":
        """With each part's text as its id, if the parts are texts and `groups` only names the wholes."""
        texts = [as_texts(part) for part in self.parts or ()]
        if len(texts) < 2 or not all(texts) or as_table(self.groups, "groups").ndim == 2:
            return self
        return replace(self, groups=np.array(texts).T)

    def _read_spans(self) -> None:
        texts = as_texts(self.whole)
        if texts is None:
            raise InputError("Spans count characters, so whole must be a list of texts.")
        if self.whole_spans is not None:
            vars(self).update(whole_spans=read_spans(self.whole_spans, texts, "whole_spans", 2))
        if self.spans is not None:
            vars(self).update(spans=read_spans(self.spans, texts, "spans", 3))
            if self.parts is not None:
                require_spelling(self.spans, texts, [as_texts(part) or [] for part in self.parts])

    def _check_rows(self) -> None:
        """The inputs must keep their order, and have as many rows as what describes them."""
        blocks = {f"parts[{k}]": part for k, part in enumerate(self.parts or ())} | {"whole": self.whole}
        if not isinstance(self.groups, str):
            blocks["groups"] = np.atleast_1d(as_table(self.groups, "groups"))
        sized = {}
        for name, block in blocks.items():
            require_order(block, name)
            if columns := row_columns(block):
                sized[name] = columns[0]
        if sized:
            blank = np.zeros(same_rows(sized))
            codes = self._codes([blank] * self._part_count, blank)  # which check groups, labels and heldout
            if isinstance(self.heldout, list | tuple | set | frozenset):  # it may list combinations
                vars(self).update(heldout=codes.heldout)

    @property
    def _part_count(self) -> int:
        if self.spans is not None:
            return self.spans.shape[1]
        return as_table(self.groups, "groups").shape[1] if self.parts is None else len(self.parts)

    def _codes(self, parts: Any, whole: Any) -> Codes:
        """These codes, with all that describes their rows."""
        described = {name: getattr(self, name) for name in ("labels", "heldout", "part_names", "depth")}
        return Codes(parts, whole, self.groups, **described)

    def __len__(self) -> int:
        """The number of rows, or 0 where only running a loader would tell."""
        if isinstance(self.groups, str):
            return next(map(len, row_columns(self.whole)), 0)
        return len(as_table(self.groups, "groups"))

    def __repr__(self) -> str:
        example = f", such as {texts[0]!r}" if (texts := as_texts(self.whole)) else ""
        return f"Compositions({self._part_count} parts{example})"


def row_columns(block: Any) -> list[Any]:
    """Whatever in `block` may have an entry for each row, the surest first. Empty for a loader."""
    if (texts := as_texts(block)) is not None:
        return [texts]
    if isinstance(block, Mapping):
        block = tuple(block[key] for key in sorted(block, key=lambda key: may_be_shared(str(key))))
    if isinstance(block, tuple):
        return [value for value in block if isinstance(value, list) or getattr(value, "ndim", 0) > 0]
    return [block] if has_rows(block) else []
