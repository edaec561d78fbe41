"""The manual's site, opened from disk in a browser."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
REPORTS = sorted(path.parent.name for path in ROOT.glob("reports/*/README.md"))
# The tables on the first screen that would have to be scrolled sideways
CUT_TABLES = """() => [...document.querySelectorAll("article table")]
    .filter(table => table.getBoundingClientRect().top < innerHeight)
    .filter(table => table.closest(".md-typeset__scrollwrap").scrollWidth
                     > table.closest(".md-typeset__scrollwrap").clientWidth + 1)
    .map(table => table.innerText.slice(0, 80))"""


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(ROOT / "zensical.toml", folder)
    for name in ("repdiag", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    runpy.run_path(str(ROOT / "scripts/docs_site.py"))["gather"](folder / "build/pages")
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=folder, check=True)
    return folder / "build/site"


@pytest.fixture
def visit(browser, site):
    """Opens a page. Every test ends with no script error and no request beyond the disk."""
    tab, trouble = browser.new_page(), []
    tab.on("pageerror", trouble.append)
    tab.on("request", lambda sent: sent.url.startswith(("file:", "blob:", "data:")) or trouble.append(sent))

    def visit(page, width=1280):
        tab.set_viewport_size({"width": width, "height": 850})
        tab.goto((site / page).as_uri())
        return tab

    yield visit
    tab.close()
    assert not trouble


@pytest.mark.parametrize(
    ("query", "page"),
    [
        ("--he-reg-pairs", "commands/train-relational.html"),
        ("--all-steps", "commands/analyze.html"),
        ("suggest_combinations", "functions/suggest_combinations.html"),
        ("coverage boundary", "reports/coverage-boundary/index.html"),
    ],
)
def test_search_finds_flags_functions_and_studies(visit, query, page):
    tab = visit("index.html")
    tab.locator(".md-search__button").click()
    tab.get_by_role("combobox").fill(query)
    expect(tab.locator(f'ol a[href*="{page}"]').first).to_be_visible(timeout=30_000)


def test_a_copied_example_runs(visit):
    tab = visit("docs/reference/functions/effective_rank.html")
    tab.evaluate("""() => {
        navigator.clipboard.writeText = async text => { window.copied = text }
        document.addEventListener("copy", () => { window.copied = document.activeElement.value })
    }""")
    assert ">>>" in tab.locator("article pre").last.inner_text()
    tab.locator("[data-md-type=copy]").last.click()
    names = {}
    exec(tab.wait_for_function("window.copied").json_value(), names)
    assert "repdiag" in names


def test_a_notebook_opens_as_a_page(visit):
    tab = visit("docs/guides/binding.html")
    tab.get_by_role("link", name="the notebook").click()
    expect(tab.locator("article pre").first).to_contain_text("import")
    assert '"cell_type"' not in tab.inner_text("article")
    expect(tab.get_by_role("link", name="Download this notebook")).to_have_attribute("href", "binding.ipynb")


@pytest.mark.parametrize("width", [390, 1280])
def test_no_report_s_first_screen_cuts_off_a_table(visit, width):
    cut = {}
    for name in REPORTS:
        tab = visit(f"reports/{name}/index.html", width)
        tab.wait_for_selector(".md-typeset__scrollwrap", state="attached")
        cut[name] = tab.evaluate(CUT_TABLES)
    assert cut == {name: [] for name in REPORTS}
