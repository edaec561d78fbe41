"""Arrays and tensors as safetensors bytes, with a JSON note and a checksum in the header."""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from repdiag.core.errors import InputError
from repdiag.core.files import to_json

if TYPE_CHECKING:
    from torch import Tensor

_KEY = "repdiag"


def pack_arrays(arrays: Mapping[str, np.ndarray], note: Any = None) -> bytes:
    # safetensors writes an array's buffer as it lies in memory, which would scramble a transposed one.
    ordered = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    text = to_json(note, indent=None)
    header = json.dumps({"note": text, "sha256": _checksum(ordered, text)})
    return safetensors.numpy.save(ordered, metadata={_KEY: header})


def unpack_arrays(content: bytes, source: object, remedy: str) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays and the note. `source` and `remedy` go into the error for a damaged file."""
    try:
        arrays = safetensors.numpy.load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_KEY])
        if header["sha256"] == _checksum(arrays, header["note"]):
            return arrays, json.loads(header["note"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{source} is truncated or was altered. {remedy}")


def pack_tensors(tensors: Mapping[str, "Tensor"], note: Any = None) -> bytes:
    return pack_arrays({name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}, note)


def unpack_tensors(content: bytes, source: object, remedy: str) -> tuple[dict[str, "Tensor"], Any]:
    import torch

    arrays, note = unpack_arrays(content, source, remedy)
    return {name: torch.tensor(arrays[name]) for name in sorted(arrays)}, note


def fingerprint(arrays: Mapping[str, np.ndarray]) -> str:
    """A short hash of the arrays' names, types, shapes and values."""
    return _checksum(arrays, "")[:16]


def _checksum(arrays: Mapping[str, np.ndarray], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
