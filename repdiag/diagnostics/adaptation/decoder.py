"""The decoder: steps 1 and 2 together, from a row's code to a probability for each candidate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier, fit_classifier
from repdiag.diagnostics.adaptation.geometry import Geometry, fit_geometry, whiten
from repdiag.diagnostics.adaptation.mixture import Mixture, fit_mixture
from repdiag.diagnostics.adaptation.row_slices import row_slices


@dataclass(frozen=True, eq=False)
class Decoder:
    """A fitted classifier and, if there were new rows to learn from, a mixture."""

    candidates: Candidates
    classifier: AdditiveClassifier
    mixture: Mixture | None

    def logits(self, codes: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of [n, d] codes of unit length, each with its [candidates, rows] logits."""
        for piece in row_slices(len(codes), len(self.candidates)):
            logits = self.classifier.logits(self.classifier.value_scores(codes[piece]), self.candidates)
            if self.mixture is not None:
                whitened = whiten(codes[piece], self.mixture.centre, self.mixture.basis)
                logits = self.mixture.logits(whitened, logits)
            yield piece, logits

    def with_handicaps(self, handicaps: np.ndarray) -> "Decoder":
        """This decoder, with [candidates] amounts taken off the logits."""
        assert self.mixture is not None
        constants = self.mixture.constants - handicaps.astype(np.float32)
        return replace(self, mixture=replace(self.mixture, constants=constants))


def fit_decoder(
    labelled: np.ndarray, of_row: np.ndarray, new: np.ndarray, candidates: Candidates
) -> tuple[Decoder, Geometry]:
    """Fit labelled codes, whose candidates are `of_row`, and new codes. Both have unit length."""
    classifier = fit_classifier(labelled, of_row, candidates)
    geometry = fit_geometry(labelled, of_row, new, candidates)
    if not len(new):
        return Decoder(candidates, classifier, None), geometry
    whitened = whiten(new, geometry.centre, geometry.basis)
    mixture = fit_mixture(whitened, classifier.value_scores(new), classifier, geometry, candidates)
    return Decoder(candidates, classifier, mixture), geometry
