"""The notebooks in analysis/ run from top to bottom, at their quick size."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "analysis").glob("*.ipynb"))
DOWNLOADS = {
    "across-modalities": ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"],
    "adjective-noun-composition": ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"],
    "binding": ["sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"],
}
EXPECTED = {
    "across-modalities": "shuffled pairing",
    "adjective-noun-composition": "Pass a prefix",
    "binding": "bag of parts",
    "forecast-and-repair": "with recombination",
    "probing-a-run": "held-out pairs drawn exactly",
    "regularizing-your-model": "he_untouched",
}


def test_notebooks_are_committed_without_outputs():
    assert [path.stem for path in NOTEBOOKS] == sorted(EXPECTED)
    for path in NOTEBOOKS:
        assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells), path.name


@pytest.fixture(scope="module")
def kernel():
    """One for all the notebooks, since importing torch takes longer than most of them."""
    manager = AsyncKernelManager()
    yield manager
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)()


@pytest.mark.parametrize(
    "path", [pytest.param(p, id=p.stem, marks=[pytest.mark.hub] * (p.stem in DOWNLOADS)) for p in NOTEBOOKS]
)
def test_notebook_runs(path, kernel, tmp_path, monkeypatch):
    for model in DOWNLOADS.get(path.stem, ()):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(model, "model.safetensors")
        except Exception as error:  # the client raises unrelated types for a refusal and for no network
            pytest.skip(f"cannot get {model} from the hub: {type(error).__name__}")
    monkeypatch.setenv("REPDIAG_NOTEBOOK_QUICK", "1")
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"%reset -f\n%cd -q {tmp_path}"))
    client = NotebookClient(notebook, kernel, timeout=900, startup_timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert EXPECTED[path.stem] in str([cell.get("outputs") for cell in notebook.cells])
