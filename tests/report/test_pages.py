"""Reports with long names, on a phone's screen and a desktop's. The explorer has tests of its own."""

import warnings

import numpy as np
import pandas as pd
import pytest

from repdiag.report.document import write_html
from repdiag.report.labels import distinct_labels, label
from repdiag.report.study import write_study_report
from repdiag.stats.study.design import Design


@pytest.fixture(scope="module")
def pages(awkward_report, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    write_html(awkward_report[0], folder / "run.html")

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
        "controls",
    )

    figure = tab.locator("img").first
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
    names = [text.get_text().strip() for text in things.get_texts()]
    assert len(set(names) - {"held out"}) == 12
    assert {"_hidden", "[unicorn face] unicorn"} < set(names)
    entries = dict(
        zip((text.get_text() for text in colours.get_texts()), colours.legend_handles, strict=True)
    )
    assert entries[" green"].get_color() == "#008000"


def test_a_label_that_is_too_long_keeps_both_its_ends():
    assert label("probe_transfer_shape", 18) == "probe_transfer_\nshape"
    assert label("start" + "x" * 50 + "end", 11, 1) == "start…xxend"


def test_names_that_differ_in_the_middle_stay_distinct(awkward_report):
    names = [f"model.vision_tower.blocks.{k}.feed_forward.output" for k in (7, 8)]
    assert distinct_labels(names, 20, 1) == ["…ocks.7.f…ard.output", "…ocks.8.f…ard.output"]
    by_site = awkward_report[1][1].axes[0]
    assert [text.get_text() for text in by_site.get_xticklabels()] == ["0", "1"]
    assert by_site.get_xlabel() == "model.vision_tower.transformer.blocks.*.feed_forward"
