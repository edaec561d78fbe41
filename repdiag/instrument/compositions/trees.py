"""Tree-shaped expressions, taken apart into their inner nodes."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from repdiag.core.errors import InputError
from repdiag.instrument.compositions.phrases import Span, Template, is_column

_PIECE = re.compile(r"[()]|[^\s()]+")


class Node(NamedTuple):
    """A leaf or a subtree. `spans` says where each child stands in `text`."""

    text: str
    children: tuple["Node", ...] = ()
    spans: tuple[Span, ...] = ()
    depth: int = 0
    expression: str = ""  # the same for every spelling of this subtree

    def inner(self, start: int = 0) -> Iterator[tuple[int, "Node"]]:
        """Each node that has children, bottom up, with its offset in this node's text."""
        for child, (offset, _) in zip(self.children, self.spans, strict=True):
            yield from child.inner(start + offset)
        if self.children:
            yield start, self


Place = tuple[str, int, Node]  # a text that the model reads, an offset in it, and the node that stands there


def inner_nodes(expressions: Iterable[Any], template: str | None, *, in_context: bool) -> list[Place]:
    """The distinct inner nodes of bracketed texts or nested lists: each within its tree's text, or alone."""
    if not is_column(expressions):
        raise InputError(f"expressions must be a list of trees, but is a {type(expressions).__name__}.")
    places, first = {}, None
    for row, tree in enumerate(expressions):
        name = f"expressions[{row}]"
        if isinstance(tree, str) and template is not None:
            raise InputError(f"template writes nested lists as text, but {name} is a text already.")
        try:
            root = _parsed(tree, name) if isinstance(tree, str) else _written(tree, template, name)
            nodes = list(root.inner())
        except RecursionError:
            raise InputError(f"{name} is nested more than Python's limit on recursion allows.") from None
        for start, node in nodes:
            first = first or node
            if len(node.children) != len(first.children):
                raise InputError(
                    f"One operator serves every node, so each needs as many children. In {name}, "
                    f"{node.text!r:.60} has {len(node.children)}, but {first.text!r:.60} has "
                    f"{len(first.children)}. Make the trees binary."
                )
            text, start = (root.text, start) if in_context else (node.text, 0)
            places[text, start, node.spans] = text, start, node
    if first is None or len(first.children) < 2:
        raise InputError(
            "expressions has no node with two children or more. Put spaces between the children, "
            "as in '(a + (b * c))', or give nested lists."
        )
    return list(places.values())


def _joined(text: str, children: list[Node], spans: list[Span], expression: str) -> Node:
    return Node(text, tuple(children), tuple(spans), 1 + max(child.depth for child in children), expression)


def _written(tree: Any, template: str | None, name: str) -> Node:
    if isinstance(tree, str | int) and str(tree).strip():
        return Node(str(tree), expression=str(tree))
    if not isinstance(tree, list | tuple) or not tree:
        raise InputError(f"{name} must be made of texts, whole numbers and lists, but has {tree!r:.60}.")
    children = [_written(child, template, name) for child in tree]
    form, texts = _form(template, len(children)), [child.text for child in children]
    text = form.fill(texts)
    return _joined(text, children, form.spans(texts), text)


@functools.lru_cache
def _form(template: str | None, count: int) -> Template:
    in_brackets = f"({' '.join(['{}'] * count)})"
    return Template(in_brackets if template is None else template, count, "children of a node")


def _parsed(text: str, name: str) -> Node:
    def node(start: int, stop: int, items: list[tuple[int, Node]]) -> Node:
        spans = [(at - start, at - start + len(child.text)) for at, child in items]
        expression = f"({' '.join(child.expression for _, child in items)})"
        return _joined(text[start:stop], [child for _, child in items], spans, expression)

    # For each open bracket: where it is, and the children so far with their offsets
    stack: list[tuple[int, list[tuple[int, Node]]]] = [(0, [])]
    for piece in _PIECE.finditer(text):
        if piece[0] == "(":
            stack.append((piece.start(), []))
        elif piece[0] != ")":
            stack[-1][1].append((piece.start(), Node(piece[0], expression=piece[0])))
        elif len(stack) == 1 or not stack[-1][1]:
            raise InputError(f"{name}, {text!r:.60}, closes nothing at character {piece.start()}.")
        else:
            start, items = stack.pop()
            stack[-1][1].append((start, node(start, piece.end(), items)))
    if len(stack) > 1:
        raise InputError(f"{name}, {text!r:.60}, never closes the bracket at character {stack[-1][0]}.")
    if not (items := stack[0][1]):
        raise InputError(f"{name} is blank.")
    return items[0][1] if len(items) == 1 else node(0, len(text), items)  # the outer brackets are optional
