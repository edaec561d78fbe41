"""What a model will read or write comes out of a table as it was typed."""

import datetime

import openpyxl
import pandas as pd
import pytest

from repdiag import InputError
from repdiag.stats.table.reader import read_text_table

TEXTS = [
    "Of car, hat: which?\nred car",
    "Answer:\n",
    "A: ",
    " the",
    '"red" car',
    '"red"',
    "'-ing'",
    "a\u200bb e\u0301",
    "# 007",
]


def texts_in(path):
    return read_text_table(path, ["text", "part"], as_typed=["text"])["text"].tolist()


@pytest.mark.parametrize("separator", [",", ";", "\t", "xlsx"])
def test_what_pandas_saves_comes_back(tmp_path, separator):
    table = pd.DataFrame({"text": TEXTS, "part": " x "})
    path = tmp_path / "table.xlsx"
    if separator == "xlsx":
        table.to_excel(path, index=False)
    else:
        path.write_bytes(table.to_csv(index=False, sep=separator).replace("\n", "\r\n").encode("utf-8-sig"))
    assert texts_in(path) == TEXTS
    assert set(read_text_table(path, ["text", "part"])["part"]) == {"x"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('text\tpart\n"red" car\tx\n"hat"\ty\n', ['"red" car', '"hat"']),
        ('text\tpart\n"Go.\tx\na 5" nail\ty\n', ['"Go.', 'a 5" nail']),
        ('text,part\n"1,2\n3",x\n"4,5\n6",y\n', ["1,2\n3", "4,5\n6"]),
        ('part , text\nx , "a, b" \ny , c \n', ["a, b", "c"]),
        ('text,part\n"red" car,x\n', "line 2: a stray quote"),
        ('text,part\na,x\n"Go.,x\nStop.",y\nb,y\n', "line 3: a stray quote"),
        ('text,part,k\na,x,1\nb,",2\nc,",3\n', "line 3: a stray quote"),
    ],
)
def test_quotes_are_kept_or_obeyed_or_refused(tmp_path, content, expected):
    (tmp_path / "table").write_text(content)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            texts_in(tmp_path / "table")
    else:
        assert texts_in(tmp_path / "table") == expected


@pytest.mark.parametrize(("word", "code_page"), [("красный", "cp1251"), ("żółty", "cp1250"), ("è", "cp1252")])
def test_letters_of_a_code_page_never_reach_a_model(tmp_path, word, code_page):
    (tmp_path / "table").write_bytes(f"text,part\nred,x\n{word},y\n".encode(code_page))
    with pytest.raises(InputError, match=r"row 2 of 'text'.*Save it as CSV UTF-8"):
        texts_in(tmp_path / "table")
    (tmp_path / "table").write_bytes(f"text,part,note\nred,x,{word}\n".encode(code_page))
    assert texts_in(tmp_path / "table") == ["red"]


def test_a_workbooks_numbers_and_dates_are_spelt_as_typed(tmp_path):
    day = datetime.date(2024, 3, 14)
    typed = {
        "7%": (0.07, "0%"),
        "12.5%": (0.125, "0.00%"),
        "2024-03-14": (day, "yyyy\\-mm\\-dd;@"),
        "14.03.2024": (day, "dd.mm.yyyy"),
        "007": (7, "000"),
        "1.50": (1.5, "0.00"),
        "0.25": (0.25, "General"),
        "TRUE": (True, "General"),
    }
    book = openpyxl.Workbook()
    book.active.append(["text", "part"])

    def add(value, number_format):
        book.active.append([value, "x"])
        book.active.cell(book.active.max_row, 1).number_format = number_format
        book.save(tmp_path / "a.xlsx")

    for value, number_format in typed.values():
        add(value, number_format)
    assert texts_in(tmp_path / "a.xlsx") == list(typed)
    add(day, "d-mmm")  # what Excel makes of 3/14
    with pytest.raises(InputError, match=r"row 9 of 'text'.*Format the column as text"):
        texts_in(tmp_path / "a.xlsx")
