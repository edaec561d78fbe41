from repdiag.report.cells import show
from repdiag.report.document import Document, Section, Tabular, write_markdown


def test_markdown_keeps_text_as_text(tmp_path):
    blocks = ["# <img src=x> [a](b) *c* $d$", Tabular([{"a|b": "x\ny", "he_reg": -0.25}])]
    write_markdown(Document("t", [], [Section("s", blocks)]), tmp_path / "README.md")
    lines = (tmp_path / "README.md").read_text().splitlines()
    assert r"\# \<img src=x> \[a\](b) \*c\* \$d\$" in lines
    assert r"| a\|b | he_reg |" in lines
    assert "| x y | -0.25 |" in lines


def test_numbers_are_shown_to_three_digits():
    shown = [show(value) for value in (0.123456, 12345.6, 7, 1.2e-9, None, float("nan"))]
    assert shown == ["0.123", "12346", "7", "1.2e-09", "–", "–"]
