"""Reports with long names, on a phone's screen and a desktop's. The explorer has tests of its own."""

import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import repdiag
from repdiag.report.document import Command, Document, as_html
from repdiag.report.labels import distinct_labels, label
from repdiag.report.study.writer import write_study_report
from repdiag.stats.study.design import Design


@pytest.fixture(scope="module")
def pages(awkward_report, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    (folder / "run.html").write_text(as_html(awkward_report[0]), "utf-8")

    outcome, he = "accuracy_on_the_held_out_combinations", "homomorphism error at the 🦄 layer"
    arms = ["the baseline, with nothing changed", "a_treatment_with_a_very_long_name_and_no_space"]
    table = pd.DataFrame({"seed": np.repeat(range(8), 2), "arm": arms * 8, he: rng.random(16)})
    table[outcome] = 0.1 * (table.index % 2) - 1e-5 * table[he] + rng.normal(0, 1e-6, 16)
    design = {"outcome": outcome, "diagnostic": he, "diagnostics": "rival", "controls": "arm"}
    design["comparisons"] = {"outcomes": outcome, "by": "arm", "primary": True}
    design["conditions"] = {"by": "arm", "columns": [outcome, he]}
    with warnings.catch_warnings(action="error", category=UserWarning):
        write_study_report(folder, table.assign(rival=rng.random(16)), Design.parse(design), title=arms[1])
    return {"run": folder / "run.html", "study": folder / "report.html"}


@pytest.mark.parametrize("kind", ["run", "study"])
def test_no_number_is_cut_and_nothing_overflows(pages, open_tab, out_of_sight, kind):
    tab = open_tab(pages[kind])
    assert tab.locator("td .number").count()  # there are numbers such as 1.27e-06 to cut
    for width in (1280, 800, 390):
        tab.set_viewport_size({"width": width, "height": 850})
        assert out_of_sight(tab) == []
    # Where a table has become cards, each value stands under its column's name.
    cell = tab.locator("table:has(thead:not(:visible)) td").first
    assert cell.evaluate("cell => getComputedStyle(cell, '::before').content").strip('"') in (
        "name",
        "part",
        "arm",
    )

    figure = tab.locator(".zoom img").first
    figure.click()
    assert figure.evaluate("image => image.width === image.naturalWidth")
    tab.locator("nav a").last.click()
    assert tab.locator("h2:target").inner_text() == tab.locator("nav a").last.inner_text()


def test_the_check_sees_a_cut_number_and_a_wide_table(open_tab, out_of_sight, tmp_path):
    page = '<p style="width:3em">1.27e-06</p><table><td style="padding-left:400px">0.5</td></table>'
    (tmp_path / "bad.html").write_text(f"<!doctype html>{page}")
    assert out_of_sight(open_tab(tmp_path / "bad.html", width=390))[1:] == ["1.27e-06", "0.5"]


def test_long_names_stay_inside_the_figures_and_no_legend_covers_a_plot(awkward_report):
    for figure in awkward_report[1]:
        assert all(map(figure.bbox_inches.padded(0.01).contains, *figure.get_tightbbox().get_points().T))
        assert figure.axes[0].get_window_extent().height > figure.dpi
        for legend in figure.legends:
            assert not legend.get_window_extent().count_overlaps([ax.get_tightbbox() for ax in figure.axes])


def test_twelve_classes_are_all_in_the_legend_and_green_is_green(awkward_report):
    things, colours = (figure.legends[0] for figure in awkward_report[1][-2:])
    shown = dict(zip((text.get_text() for text in colours.get_texts()), colours.legend_handles, strict=True))
    assert shown[" green"].get_color() == "#008000"
    names = [text.get_text().strip() for text in things.get_texts()]
    assert len(set(names) - {"held out"}) == 12
    assert {"_hidden", "[unicorn face] unicorn"} < set(names)


def test_a_label_that_is_too_long_keeps_both_its_ends():
    assert label("probe_transfer_shape", 18) == "probe_transfer_\nshape"
    assert label("start" + "x" * 50 + "end", 11, 1) == "start…xxend"


def test_names_that_differ_in_the_middle_stay_distinct(awkward_report):
    names = [f"model.vision_tower.blocks.{k}.feed_forward.output" for k in (7, 8)]
    assert distinct_labels(names, 20, 1) == ["…ocks.7.f…ard.output", "…ocks.8.f…ard.output"]
    by_site = awkward_report[1][1].axes[0]
    assert [text.get_text() for text in by_site.get_xticklabels()] == ["0", "1"]
    assert by_site.get_xlabel() == "model.vision_tower.transformer.blocks.*.feed_forward"


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    """A diagnosis whose first layer composes. The model is right on three of the 72 rows, and a ring of
    held-out combinations surrounds (1, 11)."""
    ids = np.array([(a, b) for a in range(6) for b in range(10, 16)]).repeat(2, axis=0)
    rng, parts = np.random.default_rng(0), [np.eye(16)[column] for column in ids.T]
    additive = np.hstack(parts) @ rng.normal(size=(32, 8)) + rng.normal(0, 0.2, (72, 8))
    whole = {"early": additive, "late": additive + rng.normal(0, 2, (36, 8)).repeat(2, axis=0)}
    folder, runs = tmp_path_factory.mktemp("diagnosed"), {}
    for name, heldout in (("all", None), ("ring", np.abs(ids - (1, 11)).sum(axis=1) == 1)):
        codes = repdiag.Codes(parts, whole, ids, heldout=heldout, part_names=["function", "word"])
        with warnings.catch_warnings(action="ignore", category=repdiag.RepdiagWarning):
            runs[name] = repdiag.diagnose(codes, probes=False).save(folder / name, correct=np.arange(72) > 68)
            repdiag.analyze(runs[name])
    return {name: run.path / "report.html" for name, run in runs.items()}


@pytest.mark.parametrize("width", [390, 1280])
def test_the_first_screen_has_the_finding_its_size_its_interval_and_a_picture(
    pages, diagnosed, open_tab, out_of_sight, width
):
    said = {
        pages["run"]: ["25.0% of inputs from held-out", "95% interval 4.6% to 69.9%", "from 25.0% to 75.0%"],
        diagnosed["all"]: [
            "3 of 72 (95% interval",
            "composes at early; it does not compose at late",
            "are wrong",
        ],
    }
    for page, phrases in said.items():
        tab = open_tab(page, width)
        for phrase in phrases:
            expect(tab.locator(".opening").get_by_text(phrase)).to_be_in_viewport(ratio=1)
        expect(tab.locator("img").first).to_be_in_viewport(ratio=1)
        assert out_of_sight(tab) == []


def test_a_diagnosis_shows_accuracy_by_part_and_no_worst_among_ties(diagnosed, open_tab):
    tab = open_tab(diagnosed["all"])
    expect(tab.get_by_text("34 tie for the lowest accuracy")).to_be_visible()
    expect(tab.get_by_text("the worst,")).to_have_count(0)
    expect(tab.get_by_text("What to try next: take the codes from early")).to_be_visible()
    first_row = tab.locator("#accuracy-by-part ~ figure tbody tr").first.locator("td")
    expect(first_row).to_have_text(["function", "0", "0", "12", "0 (0 to 0.242)"])


@pytest.mark.parametrize("width", [390, 1280])
def test_outlines_do_not_box_in_the_cell_between_them(diagnosed, open_tab, width):
    tab = open_tab(diagnosed["ring"], width)
    table = tab.get_by_label("Accuracy by combination")
    outlined = table.locator(".tile").evaluate_all(
        "tiles => tiles.map(tile => getComputedStyle(tile).borderColor !== 'rgba(0, 0, 0, 0)')"
    )
    assert np.argwhere(np.reshape(outlined, (6, 6))).tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    for ring in table.locator(".marked").all():
        inner, cell = ring.bounding_box(), ring.locator("..").bounding_box()
        assert inner["width"] < cell["width"] - 2
        assert inner["height"] < cell["height"] - 2


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_a_report_links_to_the_explorer_once_there_is_one(diagnosed, open_tab, tmp_path, blank_figures):
    folder = shutil.copytree(diagnosed["all"].parent, tmp_path / "all")
    assert not open_tab(repdiag.analyze(folder).report).get_by_text("Explore the rows").count()
    explorer = repdiag.explore(folder).save(folder / "explorer.html")
    link = open_tab(repdiag.analyze(folder).report).get_by_role("link", name="Explore the rows")
    assert link.evaluate("link => link.href") == explorer.as_uri()


def test_no_line_ends_inside_a_flag(open_tab, tmp_path):
    command = "repdiag train" + " --recombine-into all --he-reg 0.5" * 12
    (tmp_path / "page.html").write_text(as_html(Document("", [], [], evidence=[Command(command)])))
    shown = open_tab(tmp_path / "page.html", 390).locator("pre")
    assert shown.inner_text() == command
    assert shown.locator("span").evaluate_all("all => all.map(s => s.getClientRects().length)") == [1] * 24
