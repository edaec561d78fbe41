from repdiag.tasks.exhibits import heldout_map


def test_a_map_shows_100_only_if_nothing_failed_and_explains_its_brackets():
    status = {(0, "a"): "seen", (0, "b"): "heldout", (0, "c"): "unused"}
    exact = {(0, "a"): 1, (0, "b"): 0.999, (0, "c"): 0.5}
    heatmap = heldout_map("", "", {"number": [0], "letter": "abcd"}, exact, status)
    assert (heatmap.row_title, heatmap.rows, heatmap.columns) == ("number", ["0"], list("abcd"))
    assert heatmap.notes == [["100", "99", "(50)", ""]]
    assert heatmap.marked == [[False, True, False, False]]
    assert "brackets" in heatmap.caption
