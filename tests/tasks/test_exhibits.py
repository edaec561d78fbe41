from repdiag.tasks.exhibits import heldout_map


def test_a_map_shows_100_only_if_nothing_failed_and_explains_its_brackets():
    titles = dict.fromkeys(("title", "caption", "row_title", "column_title", "value_title"), "")
    status = {"a": "seen", "b": "heldout", "c": "unused"}
    exact = {"a": 1, "b": 0.999, "c": 0.5}
    heatmap = heldout_map([list("abcd")], exact, status, rows=[""], columns=list("abcd"), **titles)
    assert heatmap.notes == [["100", "99", "(50)", ""]]
    assert heatmap.marked == [[False, True, False, False]]
    assert "brackets" in heatmap.caption
