"""`Fit`: all that `adapt` learns, and how rows are answered with it, be they the new rows or later ones."""

from dataclasses import dataclass, field, replace

import numpy as np

from repdiag.diagnostics.adaptation.answers import Habits, find_habits, replaced_answers
from repdiag.diagnostics.adaptation.decoder import Decoded, Decoder, decode
from repdiag.diagnostics.adaptation.drift import FEWEST_ROWS, Landmarks, Signs, find_shift, measure_drift
from repdiag.diagnostics.adaptation.inputs import Values, blank_rows, unit_rows
from repdiag.diagnostics.adaptation.spies import Yardstick

FEW_ROWS = 100  # fewer show too little of the model's habits, and of a failure


@dataclass(frozen=True, eq=False)
class Proposal:
    """The answers that a fit proposes for n rows, and the signs that they may be worse than the model's.

    cells: [n, k] positions among each factor's values. changed: [n] whether they replace the model's answer.
    outliers: [n] the rows that are unlike every candidate. habits: None without the model's answers.
    """

    decoded: Decoded
    cells: np.ndarray
    changed: np.ndarray
    outliers: np.ndarray
    habits: Habits | None
    signs: Signs


@dataclass(frozen=True, eq=False)
class Fit:
    """A decoder, with what it takes to prepare rows for it and to check them.

    components: [width, d] the directions that are kept of very wide codes. columns: the codes' names, if any.
    error: the share of spies that were misread.
    shift, habits, accepted: what the new rows showed. Later rows are judged by their signs beyond `accepted`.
    """

    decoder: Decoder
    components: np.ndarray | None
    columns: tuple[str, ...]
    landmarks: Landmarks | None = None
    yardstick: Yardstick | None = None
    error: float = 0.5
    shift: np.ndarray | None = None
    habits: Habits | None = None
    accepted: Signs = field(default_factory=Signs)

    @property
    def width(self) -> int:
        """The number of columns that codes must have."""
        return len(self.decoder.classifier.centre if self.components is None else self.components)

    def prepared(self, codes: np.ndarray) -> np.ndarray:
        """Later codes at unit length, less the new rows' shift where that brings one nearer a candidate."""
        if self.shift is not None and self.landmarks is not None:
            _, before = self.landmarks.nearest(codes, self.components)
            _, after = self.landmarks.nearest(codes - self.shift, self.components)
            codes = codes - np.outer(after < before, self.shift)
        return unit_rows(codes, self.components)

    def with_handicaps(self, is_absent: np.ndarray) -> "Fit":
        """This fit, in which the absent candidates [c] too must win by the spies' margin."""
        assert self.yardstick is not None
        handicaps = np.where(is_absent, self.yardstick.margin, self.decoder.handicaps).astype(np.float32)
        return replace(self, decoder=replace(self.decoder, handicaps=handicaps))

    def propose_later(self, codes: np.ndarray, answers: Values, all_new: bool) -> Proposal:
        """`propose`, for [n, width] later codes, which may have their own shift and absent candidates."""
        is_blank = blank_rows(codes, "codes")
        shift = None
        if self.landmarks is not None and not all_new:
            shift = find_shift(codes, answers, self.landmarks, self.components, self.decoder.candidates)
        later = self.prepared(codes) if shift is None else unit_rows(codes - shift, self.components)
        fit = self
        if self.yardstick is not None and not all_new:
            plain = replace(self.decoder, handicaps=np.zeros_like(self.decoder.handicaps))
            fit = self.with_handicaps(self.yardstick.absent(decode(plain, later).rows, plain.candidates))
        return fit.propose(later, is_blank, answers, all_new, shifted=shift is not None)

    def propose(
        self, codes: np.ndarray, is_blank: np.ndarray, answers: Values | None, all_new: bool, shifted: bool
    ) -> Proposal:
        """Answer [n, d] codes of unit length. is_blank: [n] those that were all zeros."""
        candidates = self.decoder.candidates
        decoded = decode(self.decoder, codes, answers, all_new=all_new)
        signs, is_far, strayed = Signs(), *np.zeros((2, len(codes)), bool)
        if self.landmarks is not None and len(codes):
            where = codes, decoded.likeliest, self.decoder, self.landmarks, self.yardstick
            signs, is_far, strayed = measure_drift(*where)
        cells = candidates.cells[decoded.likeliest]
        changed = np.zeros(len(codes), bool)
        habits = None
        if answers is not None:
            habits = self.habits
            if habits is None or len(codes) >= FEW_ROWS:
                habits = find_habits(decoded, answers, candidates, self.error)
            changed = replaced_answers(decoded, answers, candidates, habits, all_new=all_new) & ~is_blank
            if len(codes) < FEWEST_ROWS:  # too few to show drift together, so each is judged alone
                changed &= ~is_far
            cells[np.ix_(~changed, answers.factors)] = answers.positions[~changed]
            signs = replace(signs, changed_share=changed.mean(), changed_after_shift=shifted * changed.mean())
        return Proposal(decoded, cells, changed, is_far | strayed | is_blank, habits, signs)
