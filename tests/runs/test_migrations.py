import json

import pytest

from repdiag import InputError
from repdiag.runs.manifest import Tracked, Weights, read_manifest


def write_format_2(folder, tracked):
    snapshot = {"composition": "whole", "step": 4, "untrained": False, "file": "codes", "tracked": tracked}
    content = {"format": 2, "config": {}, "versions": {}, "snapshots": [snapshot]}
    (folder / "run.json").write_text(json.dumps(content))


@pytest.mark.parametrize(("before", "after"), [("0a1b", Weights(sample="0a1b")), (None, None)])
def test_a_tracked_step_of_format_2_keeps_its_hash_and_its_restart(tmp_path, before, after):
    write_format_2(tmp_path, {"figures": {"he@1": 0.5}, "weights": before, "warnings": ["Hm."], "seam": 2})
    expected = Tracked(figures={"he@1": 0.5}, weights=after, warnings=("Hm.",), restarted_after=2)
    assert read_manifest(tmp_path).snapshots[0].tracked == expected


def test_a_manifest_that_cannot_be_migrated_is_called_damaged(tmp_path):
    write_format_2(tmp_path, "text")
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        read_manifest(tmp_path)
