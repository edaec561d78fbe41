"""The first screen of each published study says what was found, how large it is and how sure."""

import re
from pathlib import Path

import pytest

import repdiag

REPORTS = sorted(path.parent for path in (Path(__file__).parents[3] / "reports").glob("*/study.json"))
SCREENS = {390: 740, 1280: 720}  # heights, without the browser's own bars
# The text that is wholly above the screen's lower edge
ON_SCREEN = r"""() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)
    const range = new Range(), seen = []
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\S+/g)) {
            range.setStart(texts.currentNode, word.index)
            range.setEnd(texts.currentNode, word.index + word[0].length)
            if (range.getBoundingClientRect().bottom > innerHeight) return seen.join(" ")
            seen.push(word[0])
        }
    }
    return seen.join(" ")
}"""


@pytest.mark.parametrize("published", REPORTS, ids=lambda path: path.name)
def test_the_answer_is_on_the_first_screen(published, tmp_path, blank_figures, open_tab, out_of_sight):
    analysis = repdiag.analyze(published, out=tmp_path)
    answer = analysis.sentences[0]
    assert re.search(
        r"(higher|lower|undecided).* points.* \(95% interval .*, (corrected )?p .*rule out", answer
    )
    tab = open_tab(analysis.report)
    for width, height in SCREENS.items():
        tab.set_viewport_size({"width": width, "height": height})
        assert answer in tab.evaluate(ON_SCREEN)
        assert out_of_sight(tab) == []
    # The manual's site gives a column 100 pixels or more, and has room for six.
    rules = re.findall(r"^\|[-:| ]+$", (tmp_path / "README.md").read_text(), re.MULTILINE)
    assert max(rule.count("|") - 1 for rule in rules) <= 5
