"""Older run formats, read as today's. Where a format only added something with a default, it needs no step.

A finished run's files are never rewritten, but for run.json, which then names today's format. So that number
describes run.json alone, and an evaluation is brought up to date by the keys that it lacks.
"""

from typing import Any

Content = dict[str, Any]


def migrated_manifest(manifest: Content, written_as: int) -> Content:
    """The content of a run.json, changed in place to today's format."""
    if written_as <= 2:
        for snapshot in manifest.get("snapshots", ()):
            tracked = snapshot.get("tracked")
            if tracked is not None:
                tracked["restarted_after"] = tracked.pop("seam", None)
    return manifest


def migrated_weights(stored: Any) -> Any:
    """The hashes of a step or of a checkpoint. Format 3 had today's among others, and format 2 the last."""
    if isinstance(stored, dict):
        return (*stored.get("rounded", ()), stored.get("sample"))
    return (stored,) if isinstance(stored, str) else stored or ()


def migrated_evaluation(note: Content) -> Content:
    """The note of an evaluation, with the keys that later formats have added."""
    added: Content = {"names": {}, "answers": None}
    # Format 1 marked the spectra's reference by its name. Only the relational task had one.
    added["real_images"] = "real digits" if "real digits" in note["images"] else None
    if "findings" not in note:
        added["findings"] = _sentences_as_findings(note)
    return added | note


def _sentences_as_findings(note: Content) -> list[Content]:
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
    return findings
