"""Shortlists against scoring every candidate for every row."""

import numpy as np
import pytest

from repdiag.diagnostics.adaptation import mixture
from repdiag.diagnostics.adaptation.candidates import read_candidates
from repdiag.diagnostics.adaptation.classifier import fit_classifier
from repdiag.diagnostics.adaptation.geometry import Labelled, fit_geometry
from repdiag.diagnostics.adaptation.inputs import unit_rows


@pytest.mark.parametrize(("interaction", "noise"), [(0.2, 1.5), (0.9, 0.6)])
def test_shortlists_change_no_mean_even_if_the_first_are_too_short(interaction, noise, monkeypatch):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(2, 12, 24))
    means = effects[0][:, None] + effects[1] + interaction * rng.normal(size=(12, 12, 24))
    cells = rng.integers(12, size=(1500, 2))
    codes = unit_rows(means[*cells.T] + noise * rng.normal(size=(1500, 24)))
    is_labelled = ((cells[:, 1] - cells[:, 0]) % 12 < 5) & (np.arange(1500) < 1000)
    candidates, of_row = read_candidates(dict(enumerate(cells[is_labelled].T)), None)
    labelled, new = Labelled(codes[is_labelled], of_row, candidates), codes[1000:]
    arguments = new, fit_classifier(labelled), fit_geometry(labelled, new), candidates

    def fitted(*margins):
        monkeypatch.setattr(mixture, "_MARGINS", margins)
        return mixture.fit_mixture(*arguments)[0].means

    usual = mixture._MARGINS
    dense = fitted(np.inf)
    monkeypatch.setattr(mixture, "_MANY_COMPONENTS", 0)
    assert fitted(*usual) == pytest.approx(dense, abs=1e-3)
    assert fitted(0.1, *usual) == pytest.approx(dense, abs=1e-3)
    assert fitted(0.1) != pytest.approx(dense, abs=1e-2)
