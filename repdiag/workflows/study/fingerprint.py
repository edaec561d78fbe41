"""A hash of the code behind a user's function, by which a sweep knows that it was edited. Imports none of it.

It covers the user's own code, and no installed library. Comments and layout do not count.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import json
import site
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_SITES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_INSTALLED = (*map(Path, _SITES), Path(__file__).parents[2])
_MAIN_GUARD = "if __name__ == '__main__':"


def fingerprint(function: str | Callable[..., object], path: Sequence[str]) -> str:
    """The hash for a function, or for its name as "module:function". `path` is where to look for modules."""
    if isinstance(function, str):
        pieces = _of_module(function.partition(":")[0], path, set())
    else:
        pieces = _of_object(function, getattr(defined(function), "__module__", ""), path, set())
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()


def text_hash(function: Callable[..., object]) -> str | None:
    """What runs from release 0.2.0 hold in place of a fingerprint: a hash of the function's own text."""
    with contextlib.suppress(OSError, TypeError):
        return hashlib.sha256(inspect.getsource(defined(function)).encode()).hexdigest()[:16]
    return None


def defined(function: Callable[..., object]) -> Any:
    """The function or class whose code `function` runs."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if hasattr(function, "__qualname__") else type(function)


def _of_module(name: str, path: Sequence[str], seen: set[object]) -> Iterator[str]:
    """The statements of a user's module and its packages, and of the user's modules that those import."""
    if name in seen:
        return
    seen.add(name)
    folders = list(path)
    words = name.split(".")
    for depth, word in enumerate(words, start=1):
        spec = PathFinder.find_spec(word, folders)
        if spec is None:
            return
        folders = list(spec.submodule_search_locations or ())
        file = Path(spec.origin or "")
        if file in seen or file.suffix != ".py" or not set(file.parents).isdisjoint(_INSTALLED):
            continue
        seen.add(file)
        package = words[:depth] if folders else words[: depth - 1]
        with contextlib.suppress(SyntaxError):  # the worker will say so
            for statement in ast.parse(file.read_bytes()).body:
                text = ast.unparse(statement)
                if not text.startswith(_MAIN_GUARD):
                    yield text
                    for imported in _imports(statement, package):
                        yield from _of_module(imported, path, seen)


def _imports(statement: ast.stmt, package: list[str]) -> Iterator[str]:
    """The full name of each thing that a statement in `package` imports."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*start, node.module, alias.name]))


def _of_object(value: Any, home: str, path: Sequence[str], seen: set[object]) -> Iterator[str]:
    """Plain data, and code with all that it names. Of the module `home`, only what is used counts."""
    with contextlib.suppress(TypeError, ValueError):
        yield json.dumps(value)
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    used: list[Any] = []
    if isinstance(value, functools.partial):
        used = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, dict | list | tuple):
        used = list(value.values() if isinstance(value, dict) else value)
    elif inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        used = [value.__func__, getattr(value, "__self__", None)]
    elif module != home or inspect.ismodule(value):
        yield from _of_module(str(module), path, seen)
    elif isinstance(value, FunctionType):
        used = [value.__defaults__, value.__kwdefaults__, getattr(value, "__wrapped__", None)]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
        for code in _nested(value.__code__):
            constants = [item for item in code.co_consts if not isinstance(item, CodeType | frozenset)]
            yield repr((code.co_code, code.co_names, constants))
            used += [value.__globals__[name] for name in code.co_names if name in value.__globals__]
    elif isinstance(value, type):
        used = [*value.__bases__, *(item for name, item in vars(value).items() if name != "__firstlineno__")]
    else:
        used = [type(value), getattr(value, "__dict__", None)]
    for item in used:
        yield from _of_object(item, home, path, seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
