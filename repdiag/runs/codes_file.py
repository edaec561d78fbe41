"""Codes from any framework, in one .npz or .safetensors file. No pickle is read.

    whole, or <site>/whole       [n, ...] codes of the composed inputs
    part_0, part_1, ...          [n, ...] codes of the parts; <site>/part_0 where they differ by site
    parts                        [k, n, ...], in place of the numbered keys
    groups                       [n, k] ids of the parts, [n] ids of the combination, or the text "rows"
    heldout                      optional: [n] booleans
    label_<name>                 optional: [n] values to probe for
    part_names                   optional: [k] texts
    depth                        optional: [n] depths, if the rows are nodes of trees
    answers, confidence, correct optional: the model's, for each row

safetensors holds no text, so there such a key goes into the metadata, as JSON.
"""

import json
import math
import re
import tokenize
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors

from repdiag.core.codes import ONLY_SITE, Codes
from repdiag.core.errors import InputError, suggest
from repdiag.core.files import reading

MOST_BYTES = 8 * 2**30
MOST_ARRAYS = 10_000
_CODES_KEY = re.compile(r"(?:(?P<site>.+)/)?(?:(?P<name>whole|parts)|part_(?P<slot>0|[1-9][0-9]{0,3}))")
_OTHER_KEY = re.compile(r"groups|heldout|depth|answers|confidence|correct|part_names|label_.+")
_EXAMPLES = ("whole", "part_0", "part_1", "parts", "groups", "heldout", "depth", "part_names", "label_<name>")
_DAMAGE = (zipfile.BadZipFile, zlib.error, safetensors.SafetensorError, tokenize.TokenError, EOFError)


def read_codes_file(path: str | Path) -> Codes:
    """The codes in `path`. Unpacked, it may take 8 GiB."""
    path = Path(path)
    readers = {".npz": _read_npz, ".safetensors": _read_safetensors}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path} is not a file of codes: its name must end in .npz or .safetensors.")
    with reading(path):
        try:
            return _as_codes(readers[path.suffix.lower()](path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (*_DAMAGE, ValueError, RuntimeError) as error:
            raise InputError(
                f"{path} is truncated or is not a {path.suffix} file ({error}). Save or copy it again."
            ) from error


def _read_npz(path: Path) -> dict[str, Any]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        _check_contents(list(members), sum(member.file_size for member in members.values()))
        for key, member in members.items():
            with archive.open(member) as file:
                _check_header(file, key, member.file_size)
                file.seek(0)
                array = np.lib.format.read_array(file, allow_pickle=False)
            is_bytes = array.dtype.kind == "S"
            arrays[key] = np.char.decode(array, "utf-8", "backslashreplace") if is_bytes else array
    return arrays


def _check_header(file: IO[bytes], key: str, size: int) -> None:
    """Refuse an array by the shape and type that it declares, before any memory is set aside for it."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise InputError(
            f"{key} is an array of Python objects, which only pickle can read. Save numbers, or text "
            "with .astype(str); give parts of unequal width their own keys, part_0 and part_1."
        )
    if dtype.kind == "V":
        raise InputError(f"{key} has a type that .npz cannot name. Save bfloat16 as .safetensors.")
    if math.prod(shape) * max(1, dtype.itemsize) > size:
        raise EOFError(f"{key} declares the shape {shape} but holds {size} bytes")


def _read_safetensors(path: Path) -> dict[str, Any]:
    with safetensors.safe_open(path, framework="numpy") as file:
        keys = list(file.keys())
        texts = {key: text for key, text in (file.metadata() or {}).items() if _OTHER_KEY.fullmatch(key)}
        _check_contents([*keys, *texts], path.stat().st_size)
        types = {file.get_slice(key).get_dtype() for key in keys}
    # Only torch has the small float types, and the type is needed to warn about rounding.
    exotic = any(not re.fullmatch(r"BOOL|[IU]\d+|F(16|32|64)", kind) for kind in types)
    with safetensors.safe_open(path, framework="pt" if exotic else "numpy") as file:
        arrays = {key: file.get_tensor(key) for key in keys}
    for key in texts.keys() - arrays.keys():
        try:
            arrays[key] = "rows" if texts[key] == "rows" else json.loads(texts[key])
        except ValueError as error:
            raise InputError(
                f"the metadata's {key} must be a JSON list, but is {texts[key]!r:.60}."
            ) from error
    return arrays


def _check_contents(keys: list[str], size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"its arrays are past the limit of {MOST_BYTES / 2**30:g} GiB in all. Save fewer sites, or pass "
            "memory-mapped arrays to homomorphism_error."
        )
    if len(keys) > MOST_ARRAYS:
        raise InputError(f"it has {len(keys):,} arrays, and the limit is {MOST_ARRAYS:,}.")
    for key in keys:
        if not _CODES_KEY.fullmatch(key) and not _OTHER_KEY.fullmatch(key):
            raise InputError(
                f"the key {key!r:.80} means nothing in a file of codes. {suggest(key[:80], _EXAMPLES)} "
                "For several sites, write <site>/whole."
            )
    if "groups" not in keys:
        raise InputError(
            "it has no key 'groups'. Give each row's part ids, or the text 'rows' if no combination repeats."
        )


def _as_codes(arrays: Mapping[str, Any]) -> Codes:
    whole, labels = {}, {}
    # Each site's parts by number. Those of every site are under None.
    slots: dict[str | None, dict[int, Any]] = defaultdict(dict)
    # Codes go in their natural order, and labels stay in the file's
    for key in sorted(arrays, key=lambda key: in_natural_order(key) if _CODES_KEY.fullmatch(key) else []):
        array, match = arrays[key], _CODES_KEY.fullmatch(key)
        if match and match["name"] == "whole":
            whole[match["site"] or ONLY_SITE] = array
        elif match:
            given = {int(match["slot"]): array} if match["slot"] else _unstacked(key, array)
            if given.keys() & slots[match["site"]].keys():
                raise InputError(f"{key} repeats a part. Give either parts or part_0, part_1, ...")
            slots[match["site"]].update(given)
        elif key.startswith("label_"):
            labels[key.removeprefix("label_")] = array
    if not whole:
        raise InputError(f"it has no key 'whole' or '<site>/whole', only {', '.join(list(arrays)[:12])}.")
    for site in slots.keys() - {None, *whole}:
        raise InputError(f"it has parts for the site {site!r}, but no '{site}/whole'.")
    parts = {}
    for site in whole:
        by_number = slots[None] | slots[site]
        for number in set(range(max(1, len(by_number)))) - by_number.keys():
            raise InputError(f"it has no key 'part_{number}' for the site {site!r}. Parts count from 0.")
        parts[site] = [by_number[number] for number in sorted(by_number)]
    groups = arrays["groups"]
    if getattr(groups, "ndim", 1) == 0:  # the text "rows"
        groups = groups.item()
    names = arrays.get("part_names")
    return Codes(
        parts,
        whole,
        groups,
        labels=labels,
        **{name: arrays.get(name) for name in ("heldout", "depth", "answers", "confidence", "correct")},
        part_names=None if names is None else np.ravel(names).tolist(),
    )


def _unstacked(key: str, array: Any) -> dict[int, Any]:
    if array.ndim < 3 or 0 in array.shape or len(array) > array.shape[1]:
        raise InputError(f"{key} has shape {tuple(array.shape)}, but must be [parts, rows, columns].")
    return dict(enumerate(array))


def in_natural_order(key: str) -> list[str]:
    """Sorts layer.2 before layer.10; safetensors does not keep the order of writing."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", key)]
