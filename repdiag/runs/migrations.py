"""Older run formats, read as today's. A finished run's files are never rewritten."""

import copy
from collections.abc import Callable
from typing import Any

Content = dict[str, Any]


def _name_real_images(note: Content) -> Content:
    """Format 1 marked the spectra's reference by its name. Only the relational task had one."""
    return note | {"real_images": "real digits" if "real digits" in note["images"] else None}


def _describe_tracked_steps(manifest: Content) -> Content:
    """Format 2 kept one hash of a tracked step's weights, and had another name for `restarted_after`."""
    manifest = copy.deepcopy(manifest)
    for snapshot in manifest.get("snapshots", ()):
        tracked = snapshot.get("tracked")
        if tracked is None:
            continue
        tracked["restarted_after"] = tracked.pop("seam", None)
        if tracked["weights"] is not None:
            tracked["weights"] = {"sample": tracked["weights"]}
    return manifest


def _keep_sentences(note: Content) -> Content:
    """Up to format 3 a run held finished sentences, and estimates by methods that proved wrong."""
    verdict, warnings = note.get("verdict", []), note.get("warnings", [])
    texts = {
        "note": [text for text in note["sentences"] if text not in verdict + warnings],
        "verdict": verdict,
        "warning": warnings,
        "next_step": [note["next_step"]] if "next_step" in note else [],
    }
    findings = []
    if "adapted_exact" in note["outcomes"] or "forecast" in note["diagnostics"]:
        findings.append({"name": "earlier_estimates", "facts": {}})
    for name, sentences in texts.items():
        findings += [{"name": name, "facts": {"text": text}} for text in sentences]
    return note | {"findings": findings}


# What turns a "manifest", or the note of "codes" or an "evaluation", into the next format's.
# Where a format only added something that has a default, it needs no step.
_STEPS: list[tuple[int, str, Callable[[Content], Content]]] = [
    (1, "evaluation", _name_real_images),
    (2, "manifest", _describe_tracked_steps),
    (3, "evaluation", _keep_sentences),
]


def migrated(kind: str, content: Content, written_as: int) -> Content:
    """`content`, which was written in the format `written_as`, as today's format has it."""
    for version, concerns, step in _STEPS:
        if version >= written_as and concerns == kind:
            content = step(content)
    return content
