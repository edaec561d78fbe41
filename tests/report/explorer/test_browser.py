"""The explorer, driven in headless Chromium. Every test ends with no console error and no request."""

import base64
import dataclasses
import io
import itertools
import re

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import repdiag
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Combination, Evaluation, Measure, Plan
from repdiag.runs.writer import write_codes_run

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
MARKUP = [
    '<img src="missing.png" onerror="window.ran=1">',
    "</script><script>window.ran=1</script>",
    "<b>&amp;</b> $$x^2$$ @row $& {{ 7*7 }}",
]
MODEL = "const model = name => Bokeh.documents[0].get_model_by_name(name);"


class Page:
    def __init__(self, frame, tab):
        self.frame, self.tab = frame, tab
        expect(frame.get_by_label("Site")).to_be_visible(timeout=60_000)
        self.settle()

    def run(self, script, argument=None):
        return self.frame.evaluate(f"async argument => {{ {MODEL} {script} }}", argument)

    def settle(self):
        """Outwait Bokeh's 17 ms throttle on painting, which can leave a view's `ready` pending for ever."""
        self.run("""
            const frame = () => new Promise(requestAnimationFrame)
            while (!Bokeh.documents[0].is_idle) await frame()
            await frame(); await new Promise(done => setTimeout(done, 50)); await frame(); await frame()
        """)

    def choose(self, control, option):
        self.frame.get_by_label(control).select_option(label=option)
        self.settle()

    def options(self, control):
        return self.frame.get_by_label(control).locator("option").all_text_contents()

    def column(self, name):
        return np.array(self.run("return [...model('points').data_source.data[argument]]", name))

    def picture(self):
        return self.run("return Bokeh.index.find_one(model('plot')).export('png').canvas.toDataURL()")

    def place(self, row):
        """Where a row of the codes is on the screen."""
        return self.run(
            """const plot = Bokeh.index.find_one(model("plot"))
            const {x, y, row} = model("points").data_source.data
            const k = row.indexOf(argument), box = plot.el.getBoundingClientRect(), frame = plot.frame
            return [box.x + frame.x_scale.compute(x[k]), box.y + frame.y_scale.compute(y[k])]""",
            int(row),
        )

    def hover(self, row):
        """The tooltip of a row of the codes."""
        self.tab.mouse.move(*self.place(row))
        tooltip = self.frame.locator(".row").filter(has_text=f"row {row},")
        expect(tooltip).to_be_visible(timeout=30_000)
        return tooltip


@pytest.fixture
def show(open_tab, tmp_path):
    def show(explorer, notebook=False, **screen):
        file = tmp_path / "view.html"
        if notebook:
            file.write_text(f"<meta charset='utf-8'><body style='margin:0'>{explorer._repr_html_()}", "utf-8")
        tab = open_tab(file if notebook else explorer.save(file), **screen)
        return Page(tab.frames[-1], tab)

    return show


def diagnosis_of(names, sites, parts, copies):
    ids = np.array(list(itertools.product(range(len(names)), repeat=2))).repeat(copies, axis=0)
    rng, hot = np.random.default_rng(0), [np.eye(len(names))[column] for column in ids.T]

    def codes():
        noise = rng.normal(size=(len(sites), len(ids), 3))
        whole = {s: np.hstack(hot) @ rng.normal(size=(2 * len(names), 3)) + n for s, n in zip(sites, noise)}  # noqa: B905
        return repdiag.Codes(hot, whole, np.array(names)[ids], heldout=ids.sum(axis=1) == 0, part_names=parts)

    return repdiag.diagnose(codes(), untrained=codes(), probes=False)


def test_each_control_changes_the_view(show, tiny_run):
    explorer = repdiag.explore(tiny_run, sites=["splitter.latent", "splitter.out"])
    page, table, codes = (
        show(explorer),
        explorer.to_frame().set_index(["site", "step", "row"]),
        tiny_run.codes(),
    )
    rows, pictures = page.column("row"), [page.picture()]
    expect(page.frame.get_by_text("a sample of the inputs that the report scores")).to_be_in_viewport()
    assert page.options("Step") == ["0 (untrained)", "2", "4"]
    for control, option, site, step, colour in [
        ("Colour by", "left", "splitter.out", 4, "left"),
        ("Site", "splitter.latent", "splitter.latent", 4, "left"),
        ("Step", "0 (untrained)", "splitter.latent", 0, "left"),
        ("Colour by", "right", "splitter.latent", 0, "right"),
        ("Colour by", "difference", "splitter.latent", 0, "difference"),
        ("Colour by", "(the operator's row error)", "splitter.latent", 0, "error"),
        ("Step", "2", "splitter.latent", 2, "error"),
    ]:
        page.choose(control, option)
        expected = table.loc[[(site, step, row) for row in rows]]
        for name in ("x", "y", "error"):
            np.testing.assert_allclose(page.column(name), expected[name])
        values = expected["error"] if colour == "error" else codes.labels[colour][rows]
        coloured = values if values.dtype.kind == "f" else np.unique(values, return_inverse=True)[1]
        np.testing.assert_allclose(page.column("value"), coloured)
        pictures.append(page.picture())
    assert len(set(pictures)) == len(pictures)
    np.testing.assert_array_equal(page.column("marker") == "diamond", codes.heldout[rows])

    row = rows[-1]
    tooltip, (left, right) = page.hover(row), codes.groups[row]
    expect(tooltip).to_contain_text(f"left = {left}, right = {right}")
    expect(tooltip).to_contain_text(f"row {row}, held out")
    shown = float(tooltip.inner_text().split("error: ")[1])
    assert shown == pytest.approx(table.loc[("splitter.latent", 2, row), "error"], rel=0.01)
    image = tooltip.locator("img")
    expect(image).to_have_js_property("naturalWidth", 84)
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").split(",")[1]))))
    drawn = tiny_run.model().displays(tiny_run.data().whole[row : row + 1])[0]
    assert torch.allclose(torch.tensor(pixels[..., 0] / 255).float(), drawn, atol=0.12)


@pytest.mark.parametrize("notebook", [False, True], ids=["file", "notebook"])
def test_markup_stays_text(show, notebook, tmp_path):
    diagnosis = diagnosis_of(MARKUP, MARKUP, MARKUP[:2], copies=4)
    run = diagnosis.save(tmp_path / "<i>$$x$$&amp;")
    texts = [MARKUP[row % 3] for row in range(len(diagnosis.codes))]
    page = show(repdiag.explore(run, inputs=texts, answers=texts), notebook)
    expect(page.frame.locator("h2")).to_have_text("Latents of <i>$$x$$&amp;")
    assert page.options("Site") == MARKUP
    assert page.options("Colour by")[:2] == MARKUP[:2]
    page.choose("Site", MARKUP[0])
    page.choose("Colour by", MARKUP[1])
    for name in MARKUP:
        expect(page.frame.get_by_text(f"■ {name}", exact=True)).to_be_visible()
    for row in (1, 14, 33):
        tooltip, ids = page.hover(row), diagnosis.codes.groups[row]
        expect(tooltip.locator("i")).to_have_text(texts[row])
        expect(tooltip.locator("b")).to_have_text(f"{MARKUP[0]} = {ids[0]}, {MARKUP[1]} = {ids[1]}")
        expect(tooltip).to_contain_text(f"model's answer: {texts[row]}")
        page.tab.mouse.click(*page.place(row))
        expect(page.frame.locator(".picked i")).to_have_text(texts[row])
    assert page.run("return window.ran") is None


def test_twenty_thousand_rows_of_more(show):
    diagnosis = diagnosis_of(list("abcde"), ["spread", "one point"], ["left", "right"], copies=4)
    many = np.arange(25_000) % len(diagnosis.codes)
    small, noise = diagnosis.codes, np.random.default_rng(1).normal(size=(len(many), 3))
    codes = repdiag.Codes(
        [part[many] for part in small.parts["spread"]],
        {"spread": small.whole["spread"][many] + noise, "one point": np.ones_like(noise)},
        small.groups[many],
        heldout=small.heldout[many],
    )
    page = show(repdiag.explore(dataclasses.replace(diagnosis, codes=codes, untrained_codes=None, _taken={})))
    note = "random sample of 20,000 of the 25,000 rows, with 1,000 of the 1,000 held out"
    expect(page.frame.get_by_text(note)).to_be_in_viewport()
    rows = page.column("row")
    assert len(set(rows)) == 20_000
    expect(page.frame.get_by_text("(HE): Not measured")).to_be_visible()
    expect(page.hover(rows[-1])).to_contain_text("error: not scored")
    assert page.frame.locator(".row").count() == 2  # of the 20,000 under the pointer
    before = page.picture()
    page.choose("Site", "spread")
    assert page.picture() != before
    expect(page.hover(rows[-1])).to_contain_text("part 0 = a, part 1 = a")


@pytest.mark.parametrize("width", [390, 1280])
def test_failures_are_marked_filtered_and_shown_on_a_tap(show, awkward_run, out_of_sight, width):
    codes, answers = awkward_run.codes(), awkward_run.evaluation().answers
    right, mended = np.array(answers.correct), np.array(answers.adapted_correct)
    page = show(repdiag.explore(awkward_run, sites=codes.sites[-1], steps=1), width=width, touch=True)
    rows = page.column("row")

    def drawn(layer):
        places = page.run("return [...Bokeh.index.find_one(model(argument)).all_indices]", layer)
        return sorted(rows[places]) if places else []

    assert drawn("crosses") == np.flatnonzero(~right).tolist()
    np.testing.assert_array_equal(page.column("value"), ~right[rows])
    page.choose("Show", "mended by adapting")
    assert drawn("points") == np.flatnonzero(~right & mended).tolist()
    page.choose("Show", "the model's failures")
    worst = page.options("Combination")[1]
    assert worst.endswith("(held out): 2 of 2 wrong")
    page.choose("Combination", worst)
    assert drawn("points") == drawn("crosses") == [0, 1]
    count = f"Showing 2 of {len(codes)} rows. The model gets 0 right and 2 wrong."
    expect(page.frame.get_by_text(count)).to_be_visible()

    page.choose("Colour by", codes.part_names[1])
    page.tab.touchscreen.tap(*page.place(1))
    picked = page.frame.locator(".picked")
    expect(picked).to_contain_text("row 1, held out")
    expect(picked).to_contain_text(f"model's answer: {answers.model[1]} (wrong)")
    expect(picked).to_contain_text(f"adapted answer: {answers.adapted[1]} (right)")
    expect(picked).to_be_in_viewport(ratio=0.9)
    assert page.run("return model('plot').inner_width") > 0.7 * width
    error = f"the operator's row error: {page.column('error')[rows == 1].item():#.3g}"
    expect(picked).to_contain_text(error)
    expect(page.hover(1)).to_contain_text(error)  # a filter renumbers the points
    assert out_of_sight(page.tab) == []


def test_unused_combinations_are_told_from_trained_ones(show, tmp_path):
    codes = diagnosis_of(list("abcd"), ["site"], ["left", "right"], copies=2).codes
    unused = (codes.groups[:, 0] == "d") & (codes.groups[:, 1] > "b")
    sides = np.select([codes.heldout, unused], ["heldout", "unused"], "seen").tolist()
    by_ids = dict(zip(map(tuple, codes.groups.tolist()), sides, strict=True))
    evaluation = Evaluation(
        combinations=[
            Combination(ids=ids, status=side, exact=side != "unused") for ids, side in by_ids.items()
        ],
        answers=row_answers(len(codes), correct=~unused),
    )
    plan = Plan(he=Measure(composition="whole", site="site"))
    page = show(
        repdiag.explore(write_codes_run(tmp_path / "run", codes, plan, derived=lambda: (evaluation, ())))
    )
    np.testing.assert_array_equal(page.column("marker") == "square", unused[page.column("row")])
    counts = "neither trained on nor held out: 0 right and 4 wrong; trained on: 26 right and 0 wrong"
    expect(page.frame.get_by_text(counts)).to_be_visible()
    page.choose("Show", "trained on")
    expect(page.frame.get_by_text("26 of 32 rows. The model gets 26 right and 0 wrong.")).to_be_visible()


def test_long_texts_are_read_in_full_and_their_legend_entries_differ(show, out_of_sight):
    names = [f"{'the same start ' * 9}{word}{' and the same end' * 9}" for word in ("one", "two", "six")]
    diagnosis = diagnosis_of(names, ["site"], ["left", "right"], copies=2)
    texts = [f"{'word ' * 200}number {row}" for row in range(len(diagnosis.codes))]
    page = show(repdiag.explore(diagnosis, inputs=texts), width=390, touch=True)
    for word in ("one", "two", "six"):
        expect(page.frame.get_by_text(re.compile(f"^■ [^■]*{word}[^■]*$"))).to_be_visible()
    assert len(set(page.options("Combination"))) == 1 + 9
    page.tab.touchscreen.tap(*page.place(0))
    picked = page.frame.locator(".picked")
    expect(picked.locator("i")).to_have_text(re.compile(r"^(word ){200}number \d+$"))
    assert picked.evaluate("box => [...box.children].every(line => line.scrollHeight <= line.clientHeight)")
    assert out_of_sight(page.tab) == []
