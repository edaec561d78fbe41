"""A program written against a release gets the figures that it got then.

Figures that the changelog lists as corrected are left out of the recorded ones.
"""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# Two of this probe's 52 rows tie exactly between classes. The releases left that to rounding error.
TIED = ("diagnose codes.probes.early.first", "diagnose codes[probe_first]", "analyze.diagnostics.probe_first")


def recorded(name):
    return json.loads((HERE / name).read_text())


@pytest.mark.filterwarnings("ignore")
def test_every_figure_is_the_releases(program, program_2, tmp_path, blank_figures, no_workers):
    expected = recorded("figures.json") | recorded("figures-2.json")
    # The releases gave a floor above HE here, and so an interaction below 0.
    site = "diagnose codes.untrained.early"
    expected |= dict.fromkeys([f"{site}.floor", f"{site}[floor].1"], expected[f"{site}.value"])
    expected |= dict.fromkeys([f"{site}.interaction", f"{site}[interaction].1"], 0)
    found = program.run(tmp_path) | program_2.run(tmp_path)
    assert not expected.keys() - found.keys()
    for name, value in expected.items():
        # Training is in float32, which rounds differently from one kind of CPU to the next.
        tolerance = 1e-2 if name.startswith(("train", "sweep")) else 1e-5
        if name.startswith("description_length"):  # the releases stopped its fits short of their optimum
            tolerance = 5e-4
        margin = 0.04 if name.startswith(TIED) else 1e-7
        assert found[name] == (None if value is None else pytest.approx(value, tolerance, margin)), name
