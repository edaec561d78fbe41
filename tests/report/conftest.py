"""A browser, and a run whose names are as awkward as users' can be."""

import itertools
import os
import shutil
import signal
import threading
import warnings

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from playwright.sync_api import sync_playwright

from repdiag import Codes, load
from repdiag.core.errors import collecting
from repdiag.report.run.page import run_document
from repdiag.report.run.results import Results
from repdiag.report.run.verdict import Verdict
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Evaluation, Heatmap, Measure, Plan, Table
from repdiag.runs.forecasts import estimate_evaluation
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.measure.summary import summarize

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE = 180  # seconds
# Every piece of text that is beyond the screen's edge or its cell's, and every number that is on two lines
OUT_OF_SIGHT = r"""() => {
    const faults = [], page = document.documentElement
    if (page.scrollWidth > page.clientWidth) faults.push(`the page is ${page.scrollWidth} pixels wide`)
    function check(node) {
        if (["STYLE", "SCRIPT", "OPTION"].includes(node.nodeName)) return
        if (node.nodeType !== Node.TEXT_NODE) {
            const solid = ["SELECT", "IMG"].includes(node.nodeName)
            if (solid && node.getBoundingClientRect().right > page.clientWidth) faults.push(node.nodeName)
            return [...node.childNodes, ...node.shadowRoot?.childNodes ?? []].forEach(check)
        }
        const range = new Range(), cell = node.parentElement?.closest("td, th")?.getBoundingClientRect()
        range.selectNodeContents(node)
        const box = range.getBoundingClientRect()
        const edge = Math.min(page.clientWidth, cell?.right ?? Infinity)
        if (box.width && (box.left < 0 || box.right > edge + 1)) faults.push(node.data)
        for (const number of node.data.matchAll(/(?<![\w.])-?\d+(\.\d+)?(e[-+]\d+)?(?![\w.])/g)) {
            range.setStart(node, number.index)
            range.setEnd(node, number.index + number[0].length)
            if (new Set([...range.getClientRects()].map(line => line.top)).size > 1) faults.push(number[0])
        }
    }
    check(document.body)
    return faults
}"""


@pytest.fixture(scope="module")
def browser():
    named = os.environ.get("REPDIAG_TEST_CHROMIUM")
    if (path := shutil.which(named or "chromium")) is None:
        (pytest.fail if named else pytest.skip)("no chromium on PATH, or at REPDIAG_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def open_tab(browser):
    """Opens a file. Every test ends with no console error and no request."""
    # Some of Playwright's calls have no time limit. Ending the browser makes a stuck one fail.
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    pid = next(process["id"] for process in processes if process["type"] == "browser")
    watchdog = threading.Timer(PATIENCE, os.kill, (pid, signal.SIGKILL))
    watchdog.daemon = True
    watchdog.start()
    tabs, trouble = [], []

    def open_tab(file, width=1100, touch=False):
        tab = browser.new_page(viewport={"width": width, "height": 850}, has_touch=touch)
        tab.on(
            "console", lambda message: message.type in ("error", "warning") and trouble.append(message.text)
        )
        tab.on("pageerror", trouble.append)
        tab.on("request", lambda sent: sent.url.startswith(("data:", file.as_uri())) or trouble.append(sent))
        tab.goto(file.as_uri())
        tabs.append(tab)
        return tab

    yield open_tab
    for tab in tabs:
        tab.close()
    watchdog.cancel()
    assert not trouble


@pytest.fixture
def out_of_sight():
    return lambda tab: tab.evaluate(OUT_OF_SIGHT)


@pytest.fixture(scope="session")
def awkward_run(tmp_path_factory):
    """12 × 4 combinations of two rows. The model gets rows 0, 1 and 10 wrong; adapting mends 1 and 10."""
    things = ["a_b", "50%", r"\input{x}", "=1+1", "_hidden", "🦄 unicorn", "猫", "café & $x$ [1]"]
    things += [f"a name of more than twenty-five characters, number {k}" for k in range(3)] + ["W" * 40]
    colours = ["green", "red", "dark blue", "a_colour_whose_name_has_no_space_in_it_anywhere"]
    index = np.repeat(list(itertools.product(range(len(things)), range(len(colours)))), 2, axis=0)
    ids = np.stack([np.array(things)[index[:, 0]], np.array(colours)[index[:, 1]]], axis=1)
    names = ["the thing 🦄 that is shown in the picture", "colour"]

    rng = np.random.default_rng(0)
    parts = [np.eye(column.max() + 1)[column] for column in index.T]
    sites = [f"model.vision_tower.transformer.blocks.{k}.feed_forward" for k in range(2)]

    def codes(noise):
        whole = {
            s: np.hstack(parts) @ rng.normal(size=(16, 4)) + rng.normal(0, noise, (96, 4)) for s in sites
        }
        labels = dict(zip(names, ids.T, strict=True))
        return Codes(
            parts, whole, ids, labels=labels, heldout=np.isin(range(96), [0, 1, 10, 11]), part_names=names
        )

    answers, adapted = ids.copy(), ids.copy()
    answers[[0, 1, 10], 0] = adapted[0, 0] = things[2]
    table = [{"name": thing, things[2]: -1.27e-06, "p (Holm)": 1.27e-06, "@note": "-x"} for thing in things]
    evaluation = Evaluation(
        answers=row_answers(96, answers=answers, truth=ids, adapted=adapted),
        exhibits=[
            Table("Names", f"Such as {things[2]} and {things[1]}.", table),
            Heatmap("A map", "", rng.random((4, 12)), colours, things, *names[::-1], "share"),
        ],
    )
    estimates = {"forecast": 0.3, "confidence": 0.9}
    facts = {"site": sites[-1], "warnings": ["Only 4 rows are new."]}
    evaluation += estimate_evaluation("adapt", estimates, 0.25, {}, mended=0.75, **facts)
    folder = tmp_path_factory.mktemp("awkward") / "a_run_whose_folder_has_a_very_long_name_without_any_space"
    plan = Plan(he=Measure(composition="whole", site=sites[-1]))
    config = {"data": "/a/long/path" * 12}
    return load(
        write_codes_run(
            folder, codes(0.3), plan, untrained=codes(1), config=config, derived=lambda: (evaluation, ())
        )
    )


@pytest.fixture(scope="session")
def awkward_report(awkward_run):
    """Its report as a Document, and every figure that was drawn. Matplotlib may not warn."""
    figures, render = [], FigureCanvasAgg.print_to_buffer
    with collecting():
        summary = summarize(awkward_run, full=True)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="error", category=UserWarning):
        patch.setattr(FigureCanvasAgg, "print_to_buffer", lambda c: figures.append(c.figure) or render(c))
        verdict = Verdict(Results(awkward_run, summary, awkward_run.evaluation()), str)
        document = run_document(verdict)
        assert document.pngs
        return document, figures
