import json

import pytest

from repdiag import InputError
from repdiag.runs.manifest import Tracked, read_manifest


def write_format_2(folder, tracked):
    snapshot = {"composition": "whole", "step": 4, "untrained": False, "file": "codes", "tracked": tracked}
    content = {"format": 2, "config": {}, "versions": {}, "snapshots": [snapshot]}
    (folder / "run.json").write_text(json.dumps(content))


def test_the_hashes_of_format_3_still_compare():
    stored = {"sample": "0", "exact": "1", "types": "2", "rounded": ["3", "4"], "buffers": "5"}
    assert Tracked.parse({"figures": {}, "weights": stored}).weights == ("3", "4", "0")


@pytest.mark.parametrize("before", ["0a1b", None])
def test_a_tracked_step_of_format_2_keeps_its_figures_and_its_restart(tmp_path, before):
    write_format_2(tmp_path, {"figures": {"he@1": 0.5}, "weights": before, "warnings": ["Hm."], "seam": 2})
    expected = Tracked(
        figures={"he@1": 0.5}, weights=(before,) if before else (), warnings=("Hm.",), restarted_after=2
    )
    assert read_manifest(tmp_path).snapshots[0].tracked == expected


def test_a_manifest_that_cannot_be_migrated_is_called_damaged(tmp_path):
    write_format_2(tmp_path, "text")
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        read_manifest(tmp_path)
