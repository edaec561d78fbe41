"""A program written against a release gets the figures that it got then."""

import json
import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_every_figure_is_the_releases(program, tmp_path):
    recorded, found = json.loads((HERE / "figures.json").read_text()), program.run(tmp_path)
    assert not recorded.keys() - found.keys()
    for name, value in recorded.items():
        # Training is in float32, which rounds differently from one kind of CPU to the next.
        tolerance = 1e-2 if name.startswith(("train", "sweep")) else 1e-5
        assert found[name] == (None if value is None else pytest.approx(value, tolerance, 1e-7)), name


def test_the_program_uses_each_name_of_the_release_and_no_other():
    used = set(re.findall(r"\brepdiag\.(\w+)", (HERE / "program.py").read_text()))
    assert used == set(json.loads((HERE / "names.json").read_text()))
