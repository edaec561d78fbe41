"""Codes, evaluations and weights as safetensors bytes, with a JSON note and a checksum in the header."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import safetensors
import safetensors.numpy

from repdiag.core.arrays import to_numpy
from repdiag.core.codes import Codes
from repdiag.core.errors import InputError
from repdiag.core.files import to_json
from repdiag.runs.evaluation import Answers, Combination, Evaluation, Exhibit, Finding, Plan
from repdiag.runs.migrations import migrated_evaluation

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, np.ndarray]
_ANSWER_FIELDS = ("answers", "answer_names", "confidence", "correct")
_OPTIONAL_ARRAYS = ("depth", "answers", "confidence", "correct")  # of Codes
_EXHIBITS = {kind.__name__.lower(): kind for kind in get_args(Exhibit)}
_KEY = "repdiag"


def pack_arrays(arrays: Mapping[str, np.ndarray], note: Any = None) -> bytes:
    """The bytes of a safetensors file with these arrays, the JSON value `note`, and a checksum of both."""
    # As they will be read. safetensors would scramble a transposed array, and swap a big-endian one's bytes.
    ordered = {name: np.require(array, array.dtype.newbyteorder("="), "C") for name, array in arrays.items()}
    return safetensors.numpy.save(ordered, metadata=_metadata(ordered, note))


def _metadata(arrays: Mapping[str, Any], note: Any) -> dict[str, str]:
    text = to_json(note, indent=None)
    return {_KEY: json.dumps({"note": text, "sha256": _checksum(arrays, text)})}


def unpack_arrays(
    content: bytes, source: object, remedy: str, load: Callable[[bytes], Any] = safetensors.numpy.load
) -> tuple[dict[str, Any], Any]:
    """The arrays and the note. `source` and `remedy` go into the error for a damaged file."""
    try:
        arrays = load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_KEY])
        if header["sha256"] == _checksum(arrays, header["note"]):
            return arrays, json.loads(header["note"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{source} is truncated or was altered. {remedy}")


def pack_tensors(tensors: Mapping[str, "Tensor"], note: Any = None) -> bytes:
    """`pack_arrays`, for torch tensors."""
    from safetensors.torch import save  # NumPy has no bfloat16

    # Copies, since safetensors refuses tied weights
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return save(copies, metadata=_metadata(copies, note))


def unpack_tensors(content: bytes, source: object, remedy: str) -> tuple[dict[str, "Tensor"], Any]:
    """`unpack_arrays`, for torch tensors."""
    from safetensors.torch import load

    tensors, note = unpack_arrays(content, source, remedy, load)
    return dict(sorted(tensors.items())), note


def fingerprint(arrays: Mapping[str, "np.ndarray | Tensor"]) -> str:
    """A short hash of the arrays' names, types, shapes and values."""
    return _checksum(arrays, "")[:16]


def _checksum(arrays: Mapping[str, Any], text: str) -> str:
    """The same for a tensor as for the NumPy array of its type."""
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {str(array.dtype).removeprefix('torch.')} {tuple(array.shape)}".encode())
        digest.update(np.ascontiguousarray(to_numpy(array, name)).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def encode_codes(codes: Codes) -> tuple[Arrays, dict[str, Any]]:
    """Parts that several sites share are stored once. Text ids go into the note."""
    arrays: Arrays = {}
    stored_under: dict[int, str] = {}  # by the array's id

    def put(name: str, array: np.ndarray) -> Any:
        """Store an array, and return its entry in the note: its name in `arrays`, or else its text."""
        if array.dtype.kind == "U":
            return {"text": array.tolist()}
        name = stored_under.setdefault(id(array), name)
        arrays[name] = array
        return name

    sites = [
        {
            "name": site,
            "whole": put(f"{site}/whole", whole),
            "parts": [put(f"{site}/part{k}", part) for k, part in enumerate(codes.parts[site])],
            "resolution": codes.resolution[site],
        }
        for site, whole in codes.whole.items()
    ]
    note = {
        "sites": sites,
        "groups": put("groups", codes.groups),
        "heldout": put("heldout", codes.heldout),
        "labels": {name: put(f"labels:{name}", values) for name, values in codes.labels.items()},
        "part_names": codes.part_names,
    }
    for name in _OPTIONAL_ARRAYS:
        if getattr(codes, name) is not None:
            note[name] = put(name, getattr(codes, name))
    if codes.answer_names:
        note["answer_names"] = codes.answer_names
    return arrays, note


def pack_codes(codes: Codes) -> bytes:
    return pack_arrays(*encode_codes(codes))


def run_fingerprints(options: Any, plan: Plan, snapshots: list[Codes], outcomes: Any) -> tuple[str, str]:
    """The hash by which a saved run is recognised, and the one that formats up to 3 knew it by.

    That one leaves out the model's answers and the seed, so these are hashed last.
    """
    digest, answers = hashlib.sha256(to_json([options, plan.measures()]).encode()), b""
    for codes in snapshots:
        arrays, note = encode_codes(codes)
        answers_note = {name: note.pop(name) for name in _ANSWER_FIELDS if name in note}
        answers_arrays = {name: arrays.pop(name) for name in answers_note if name in arrays}
        answers += pack_arrays(answers_arrays, answers_note)
        digest.update(pack_arrays(arrays, note))
    empty = dict.fromkeys(("sentences", "combinations", "exhibits", "images"), ())
    digest.update(pack_arrays({}, {"outcomes": outcomes, "diagnostics": {}, **empty}))
    earlier = digest.hexdigest()[:16]
    digest.update(answers + str(plan.seed).encode())
    return digest.hexdigest()[:16], earlier


def decode_codes(arrays: Arrays, note: dict[str, Any]) -> Codes:
    """The inverse of `encode_codes`."""

    def get(entry: Any) -> np.ndarray:
        return arrays[entry] if isinstance(entry, str) else np.array(entry["text"])

    codes = Codes(
        {site["name"]: [get(part) for part in site["parts"]] for site in note["sites"]},
        {site["name"]: get(site["whole"]) for site in note["sites"]},
        get(note["groups"]),
        labels={name: get(entry) for name, entry in note["labels"].items()},
        heldout=get(note["heldout"]),
        part_names=note["part_names"],
        **{name: get(note[name]) for name in _OPTIONAL_ARRAYS if name in note},
    )
    vars(codes)["answer_names"] = tuple(note.get("answer_names", ()))
    codes.resolution.update({site["name"]: site["resolution"] for site in note["sites"]})
    return codes


def pack_evaluation(evaluation: Evaluation) -> bytes:
    """An evaluation as its arrays, and a JSON note with everything else."""
    arrays = {f"images/{name}": images for name, images in evaluation.images.items()}
    exhibits = []
    for index, exhibit in enumerate(evaluation.exhibits):
        fields = dict(vars(exhibit))
        for name, value in vars(exhibit).items():
            if isinstance(value, np.ndarray):
                arrays[f"exhibits/{index}/{name}"] = fields.pop(name)
        exhibits.append({"kind": type(exhibit).__name__.lower(), "fields": fields})
    note = vars(evaluation) | {
        "findings": list(map(vars, evaluation.findings)),
        "combinations": [combination.model_dump() for combination in evaluation.combinations],
        "exhibits": exhibits,
        "images": list(evaluation.images),
        "answers": evaluation.answers and vars(evaluation.answers),
    }
    return pack_arrays(arrays, note)


def decode_evaluation(arrays: Arrays, note: dict[str, Any]) -> Evaluation:
    """The inverse of `pack_evaluation`, whichever format wrote the note."""
    note = migrated_evaluation(note)
    exhibits = []
    for index, entry in enumerate(note["exhibits"]):
        prefix = f"exhibits/{index}/"
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        exhibits.append(_EXHIBITS[entry["kind"]](**entry["fields"], **own))
    return Evaluation(
        outcomes=note["outcomes"],
        diagnostics=note["diagnostics"],
        findings=[Finding(**entry) for entry in note["findings"]],
        combinations=[Combination.parse(entry) for entry in note["combinations"]],
        exhibits=exhibits,
        images={name: arrays[f"images/{name}"] for name in note["images"]},
        real_images=note["real_images"],
        names=note["names"],
        answers=Answers(**note["answers"]) if note["answers"] else None,
    )
