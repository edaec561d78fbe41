"""The notebooks in analysis/ run from top to bottom, at their quick size."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "analysis").glob("*.ipynb"))
DOWNLOADS = {
    "across-modalities": ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"],
    "adjective-noun-composition": ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"],
}
EXPECTED = {
    "across-modalities": "shuffled pairing",
    "adjective-noun-composition": "Pass a prefix",
    "forecast-and-repair": "with recombination",
    "probing-a-run": "held-out pairs drawn exactly",
    "regularizing-your-model": "he_untouched",
}


def test_notebooks_are_committed_without_outputs():
    assert [path.stem for path in NOTEBOOKS] == sorted(EXPECTED)
    for path in NOTEBOOKS:
        assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells), path.name


@pytest.mark.parametrize(
    "path", [pytest.param(p, id=p.stem, marks=[pytest.mark.hub] * (p.stem in DOWNLOADS)) for p in NOTEBOOKS]
)
def test_notebook_runs(path, tmp_path, monkeypatch):
    for model in DOWNLOADS.get(path.stem, ()):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(model, "model.safetensors")
        except Exception as error:  # the client raises unrelated types for a refusal and for no network
            pytest.skip(f"cannot get {model} from the hub: {type(error).__name__}")
    monkeypatch.setenv("REPDIAG_NOTEBOOK_QUICK", "1")
    notebook = nbformat.read(path, 4)
    NotebookClient(
        notebook, timeout=900, startup_timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    assert EXPECTED[path.stem] in str([cell.get("outputs") for cell in notebook.cells])
