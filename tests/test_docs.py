"""The manual's examples run, its commands parse, and its links lead somewhere."""

import argparse
import doctest
import importlib
import re
import shlex
from pathlib import Path

import lazy_loader
import matplotlib.pyplot as plt
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg

import repdiag
from repdiag import tasks
from repdiag.cli.main import COMMANDS, Parser
from repdiag.workflows.study.spec import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
_, _, PUBLIC = lazy_loader.attach_stub("repdiag", repdiag.__file__)
TUTORIAL = ROOT / "docs" / "tutorial.md"
SEQUENCES = ROOT / "docs" / "guides" / "sequences.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_examples(page):
    """The variables that a page's examples leave behind."""
    namespace = {}
    with torch.random.fork_rng(devices=[]):
        for example in blocks(page, "python"):
            exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    return namespace


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page not in (TUTORIAL, SEQUENCES)],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    if "from_pretrained" in "".join(blocks(page, "python")):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
        except Exception as error:  # the client raises unrelated types for a refusal and for no network
            pytest.skip(f"the hub is unreachable: {type(error).__name__}")
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["repdiag"] is repdiag


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_the_tutorial_s_conclusions_hold(tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    left = run_examples(TUTORIAL)
    diagnosis, adapted, scores = left["d"], left["a"], left["scores"]
    assert diagnosis.he["early"].value < min(0.3, diagnosis.untrained["early"].value)
    assert diagnosis.transfer["early"].value > 1.5 * diagnosis.he["early"].value

    assert adapted.new_share == pytest.approx(0.25, abs=0.04)
    assert adapted.accuracy == pytest.approx(scores["model"] @ [0.75, 0.25], abs=0.04)
    assert scores.loc["held out", "model"] < 0.2
    assert scores.loc["held out", "adapted"] > 0.45
    assert scores.loc["trained", "model"] - scores.loc["trained", "adapted"] < 0.04
    assert left["checked"].spot_check.gain.ci[0] > 0
    assert left["run"].summary["outcomes"]["adapted_exact"] > 0.3

    gains = left["gains"].to_frame().set_index("level")["difference"]
    assert max(gains["HE loss"], gains["recombination"]) < 0.2 < gains["more combinations"]


def test_the_sequences_guide_s_conclusions_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left = run_examples(SEQUENCES)
    accuracy, adapted, commands = left["accuracy"], left["a"], list(left["test"])
    assert adapted.accuracy == pytest.approx(accuracy(left["model"].answer(commands)))
    assert adapted.accuracy < 0.1
    assert adapted.by_rule["word"][0] == "jump"
    assert accuracy(adapted.answers) == 1
    assert accuracy(left["retrained"].answer(commands)) > 0.9


def test_commands_parse():
    texts = [page.read_text().replace("\\\n", " ") for page in PAGES]
    lines = [line for text in texts for line in re.findall(r"^    repdiag (.*)", text, re.MULTILINE)]
    assert len(lines) > 15
    for line in lines:
        name, *rest = shlex.split(line, comments=True)
        assert name in COMMANDS, line
        parser = Parser(allow_abbrev=False, argument_default=argparse.SUPPRESS)
        parser.add_argument("--json", action="store_true")
        importlib.import_module(f"repdiag.cli.{name}").add_arguments(parser, rest)
        options = vars(parser.parse_args(rest))
        reads_files = options.keys() & {"factors_file", "train_file", "data_dir"}
        if name == "train" and not reads_files:
            tasks.parse_config({key: options[key] for key in options.keys() - {"json", "out", "config"}})


@pytest.mark.parametrize("study", sorted((ROOT / "experiments").glob("*.toml")), ids=lambda path: path.stem)
def test_each_published_report_follows_from_its_table(study, tmp_path, blank_figures):
    published = ROOT / "reports" / study.stem
    analysis = repdiag.analyze(published, out=tmp_path)
    assert not analysis.summary["problems"]
    assert (tmp_path / "README.md").read_text() == (published / "README.md").read_text()
    assert len((published / "runs.csv").read_text().splitlines()) == 1 + len(read_study(study)[1])


def test_long_names_fit_in_a_study_s_figures(tmp_path, monkeypatch):
    figures, render = [], FigureCanvasAgg.print_to_buffer
    monkeypatch.setattr(FigureCanvasAgg, "print_to_buffer", lambda c: figures.append(c.figure) or render(c))
    repdiag.analyze(ROOT / "reports" / "scan-ablations", out=tmp_path)
    assert figures
    for figure in figures:
        assert all(map(figure.bbox_inches.padded(0.01).contains, *figure.get_tightbbox().get_points().T))
        labels = [ax.xaxis.label.get_window_extent() for ax in figure.axes if ax.get_xlabel()]
        assert all(label.count_overlaps(labels) == 1 for label in labels)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], target


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "reference" / "api.md").read_text())
    assert set(PUBLIC) <= set(listed)


def test_the_top_level_lists_what_is_called_and_not_what_is_returned():
    assert {"adapt", "Codes", "Tracker", "InputError"} <= set(dir(repdiag))
    assert "Adaptation" not in dir(repdiag)
    assert repdiag.Adaptation.__name__ == "Adaptation"


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_a_docstring_with_an_example(name):
    docstring = getattr(repdiag, name).__doc__ or ""
    assert doctest.DocTestParser().get_examples(docstring)
