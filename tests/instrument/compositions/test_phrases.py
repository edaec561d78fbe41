import numpy as np
import pandas as pd
import pytest
from torch import nn

import repdiag
from repdiag import Compositions, InputError

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


def test_a_column_is_split_into_parts_and_a_repeated_phrase_is_one_group():
    column = pd.Series(["ice cream", "ice  cream", "sea horse"], index=[7, 3, 5])
    data = Compositions.from_phrases(column, heldout=column == "sea horse")
    assert data.parts == [["ice", "ice", "sea"], ["cream", "cream", "horse"]]
    assert data.whole == column.tolist()
    assert data.groups[0] == data.groups[1] != data.groups[2]
    assert Compositions.from_phrases(["New York-based"], separator="-").parts == [["New York"], ["based"]]


def test_parts_are_found_as_words_before_they_are_found_inside_words():
    table = pd.DataFrame(
        [
            ("sunflower", "sun", "flower"),
            ("a scar on the car parks a park", "car", "park"),
            ("so so", "so", "so"),
        ],
        columns=["text", "modifier", "head"],
    )
    data = Compositions.from_phrases(table["text"], parts=table[["modifier", "head"]], in_context=True)
    assert data.spans.tolist() == [[[0, 3], [3, 9]], [[14, 17], [26, 30]], [[0, 2], [3, 5]]]
    assert data.part_names == ["modifier", "head"]


@pytest.mark.parametrize("recurring", [0, 40])
def test_every_phrase_is_scored_though_its_parts_never_recur(recurring):
    """Additive in words of four dimensions, so a phrase of new words can be predicted."""
    pairs = [(2 * k, 2 * k + 1) for k in range(60)] + [(2 * k, 2 * k + 3) for k in range(recurring)]
    data = Compositions.from_phrases([f"{a} {b}" for a, b in pairs])
    options = {"tokenizer": lambda texts: [list(map(int, text.split())) for text in texts]}
    model = nn.Embedding(120, 4)
    he = repdiag.diagnose(model, data, ".", **options).he["."]
    assert len(he.by_group) == len(pairs)
    assert he.value < 1e-3
    unseen = repdiag.diagnose(model, data, ".", holdout="parts", **options).he["."]
    assert unseen.value < 1e-3
    assert unseen.random_parts > 0.9


def test_part_ids_that_leave_most_rows_unscored_are_pointed_out():
    ids = np.array([(a, b) for a in range(3) for b in range(3)] + [(k, k) for k in range(3, 20)])
    a, b, noise = np.random.default_rng(0).normal(size=(3, len(ids), 2))
    d = repdiag.diagnose(repdiag.Codes([a, b], a + b + noise, ids))
    assert any("17 of 26 combinations" in sentence for sentence in d.warnings)


@pytest.mark.parametrize(
    ("phrases", "options", "message"),
    [
        ("ice cream", {}, "a list or a column"),
        (pd.DataFrame({"a b": ["c d"]}), {}, "is a DataFrame"),
        ([], {}, "empty"),
        (pd.Series(["a b", None]), {}, "row 1"),
        (["a b", "a b c"], {}, "row 1, 'a b c', has 3"),
        (["sunflower"], {}, "columns of parts"),
        (["a b"], {"parts": ["a", "b"]}, r"parts\[0\] must be a list"),
        (["a b"], {"parts": 2}, "a column of texts for each part"),
        (["a b"], {"parts": [["a"], ["b", "c"]]}, r"parts\[1\] has 2"),
        (["a b"], {"parts": [["a"], ["b"]], "separator": " "}, "not both"),
        (["a b b"], {"parts": [["a"], ["b"]], "in_context": True}, "more than one place"),
        (["b a"], {"parts": [["a"], ["b"]], "in_context": True}, "nowhere"),
    ],
)
def test_bad_phrases(phrases, options, message):
    with pytest.raises(InputError, match=message):
        Compositions.from_phrases(phrases, **options)
