"""The steps of `repdiag adapt`: read the table, adapt to its unlabelled rows, and write the folder."""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from repdiag.core.errors import InputError, collecting
from repdiag.core.files import remove_temporaries, to_json, write_files, writing_to
from repdiag.diagnostics.adaptation.adapt import adapt
from repdiag.diagnostics.adaptation.file import plain_figures
from repdiag.diagnostics.adaptation.inputs import blank_rows
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.report.adaptation import ROWS_TO_CHECK, adaptation_brief, adaptation_document, what_was_read
from repdiag.report.document import as_html
from repdiag.stats.table.columns import find_column, spelling_warnings
from repdiag.stats.table.reader import write_table
from repdiag.workflows.adapting import reader

FILES = {"answers": "answers.csv", "adaptation": "adaptation.npz", "report": "report.html"}
SUMMARY = "summary.json"
_PENDING = ".pending.json"  # while files are replaced, it vouches for the earlier ones and the new ones


def adapt_table(request: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """Do what the command's arguments ask. Returns the summary, and the text for the terminal."""
    path, folder = Path(request.table).expanduser(), Path(request.out).expanduser()
    _require_free(folder)
    flags = {"--factors": request.factors, "--answers": request.answers, "--check": request.check}
    with collecting() as about_the_table:
        table = reader.read_any_table(path, [name for names in flags.values() for name in names])
    taken = [find_column(table, name, flag) for flag, names in flags.items() for name in names]

    columns: list[str] = []
    if request.codes is None:
        columns = reader.code_columns(table, request.code_columns, taken)
        codes = reader.codes_in_columns(table[columns])
    else:
        codes = reader.codes_in_file(Path(request.codes).expanduser(), request.key, len(table))
    blank_rows(codes, "The table of codes")

    groups = reader.named_values(table, request.factors, "--factors")
    about_the_table += spelling_warnings(groups)
    names = columns if len(columns) == codes.shape[1] else None
    with collecting():
        adaptation = _adapt(request, table, groups, pd.DataFrame(codes, columns=names))
    adaptation = dataclasses.replace(adaptation, warnings=(*adaptation.warnings, *about_the_table))

    sources = what_was_read(adaptation, codes.shape, request.codes or columns, request.answers)
    report = as_html(adaptation_document(adaptation, path.name, sources))
    summary = plain_figures(vars(adaptation)) | {name: folder / file for name, file in FILES.items()}
    _write(folder, adaptation, _answers(table.drop(columns=columns), groups, adaptation), report, summary)
    files = f"Answers: {summary['answers']}\nReport: {summary['report']}"
    return summary, adaptation_brief(adaptation).text(files)


def _adapt(
    request: argparse.Namespace, table: pd.DataFrame, groups: pd.DataFrame, codes: pd.DataFrame
) -> Adaptation:
    is_new = groups.isna().all(axis=1)
    if is_new.all() or not is_new.any():
        raise InputError(
            f"--factors: {'no' if is_new.any() else 'every'} row has a label. Fill those columns in the rows "
            "of the trained combinations, and leave them empty in the new rows."
        )
    options: dict[str, Any] = {"all_new": request.all_new, "seed": request.seed}
    if request.answers:
        said = reader.named_values(table, request.answers, "--answers", groups)
        if len(empty := said.index[said.isna().any(axis=1) & (is_new | request.calibrate)]):
            raise InputError(
                f"--answers: {len(empty):,} {'rows' if request.calibrate else 'new rows'} have no answer, "
                f"first row {empty[0] + 1} below the header. Fill those cells, or delete the rows."
            )
        options |= {"answers": said[is_new], "labelled_answers": said[~is_new] if request.calibrate else None}
    elif request.calibrate:
        raise InputError("--calibrate needs the model's answers. Name their columns with --answers.")
    if request.check:
        options["labels"] = reader.named_values(table, request.check, "--check", groups)[is_new]
    return adapt(codes[~is_new], groups[~is_new], codes[is_new], **options)


def _answers(table: pd.DataFrame, groups: pd.DataFrame, adaptation: Adaptation) -> pd.DataFrame:
    """The table's own columns, and then the results. A labelled row keeps its labels as its answers."""
    answers = groups.copy()
    answers.loc[adaptation.answers.index] = adaptation.answers.astype(object)
    by_row = adaptation.by_row.assign(to_check=False)
    by_row.loc[by_row.index[adaptation.to_check(ROWS_TO_CHECK)], "to_check"] = True
    labelled = pd.Series(~groups.index.isin(by_row.index), name="labelled")
    results = pd.concat([answers.add_prefix("adapted_"), labelled, by_row.astype(object)], axis=1)
    while results.columns.isin(table.columns).any():
        results = results.rename(columns=lambda name: f"{name}_" if name in table else name)
    return pd.concat([table, results], axis=1)


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _require_free(folder: Path) -> dict[str, str]:
    """Refuse to replace any file but those that an earlier command wrote, and that nobody has edited.

    Returns the fingerprints of those.
    """
    found = {}
    written: list[str] = []
    with writing_to(folder):
        for path in filter(Path.is_file, (folder / name for name in (*FILES.values(), SUMMARY, _PENDING))):
            if path.suffix == ".json":
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    written += dict(json.loads(path.read_bytes())["fingerprints"]).values()
                    continue
            found[path.name] = _fingerprint(path.read_bytes())
    for name, fingerprint in found.items():
        if fingerprint not in written:
            raise InputError(
                f"--out: {folder / name} was edited, or is not from repdiag adapt, and would be replaced. "
                "Choose another folder."
            )
    return found


def _write(folder: Path, adaptation: Adaptation, answers: pd.DataFrame, report: str, summary: dict) -> None:
    """Replace the folder's files, so that the command can be repeated wherever it is stopped."""
    with writing_to(folder), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        adaptation.save(Path(scratch, FILES["adaptation"]))
        write_table(answers, Path(scratch, FILES["answers"]))
        contents = {path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}
    contents[FILES["report"]] = report.encode()
    fingerprints = {name: _fingerprint(content) for name, content in contents.items()}
    earlier = {f"earlier {name}": fingerprint for name, fingerprint in _require_free(folder).items()}

    files: dict[str, bytes | str] = {_PENDING: to_json({"fingerprints": earlier | fingerprints}), **contents}
    files[SUMMARY] = to_json(summary | {"fingerprints": fingerprints})
    remove_temporaries(folder)
    write_files({folder / name: content for name, content in files.items()})
    with writing_to(folder):
        (folder / _PENDING).unlink()
