"""The dull explanations of an HE. Each check yields a sentence if its explanation may apply."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg.lapack import dpstrf

from repdiag.diagnostics.effective_rank import EffectiveRank
from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.ridge import standardize
from repdiag.diagnostics.linalg import LARGE, matmul
from repdiag.diagnostics.rows import Rows, fingerprints, side_by_side

TOO_EXACT = 1e-4
NEGLIGIBLE = 0.02
LOW_RANK = 2.0
LEADING_SHARE = 0.9
NARROW = 4  # fewer columns than this cannot be said to collapse
NEAR_ROWS = 0.75
IGNORED_SHARE = 0.01
_MOST_FOR_WANT_OF_DATA = 1 / 3  # of an HE


def too_exact(value: float) -> Iterator[str]:
    if value < TOO_EXACT:
        yield (
            f"HE is {value:.1e}, below {TOO_EXACT:g}: the whole may have been computed from the parts. "
            "Its code must come from running the model on the composed input."
        )


def collapse(whole: EffectiveRank) -> Iterator[str]:
    rank, columns, share = whole.value, whole.columns, whole.variance_share[0]
    if columns >= NARROW and (rank < LOW_RANK or share > LEADING_SHARE):
        yield (
            f"The whole has a low effective rank ({rank:.1f} of {columns} columns; one direction holds "
            f"{share:.0%} of the variance), so HE says little about the other directions. The code may have "
            "collapsed. To weigh the leading r directions equally, pass the codes to homomorphism_error with "
            "whiten=r."
        )


def ignored_parts(value: float, without: Sequence[float], names: Sequence[str]) -> Iterator[str]:
    for name, other in zip(names, without, strict=False):
        if value < 0.9 and other - value < IGNORED_SHARE * (1 - value):
            yield (
                f"HE is {other:.3g} without {name} and {value:.3g} with it: the whole ignores that "
                "part, or the other parts already hold it."
            )


def crowding(rows: Rows, plan: FoldPlan) -> str | None:
    """A sentence if the parts' rank is near the number of distinct rows in the smallest training set."""
    index = rows.index(min((fit.train for fit in plan.fits), key=np.count_nonzero))
    plenty = (sum(rows.widths) + 1) / NEAR_ROWS
    few = index[:: 1 + len(index) // int(4 * plenty)]  # which spare most codes a whole pass
    for sample in (few, index):
        distinct = sample[np.unique(fingerprints(rows.parts, sample), return_index=True)[1]]
        if len(distinct) > plenty:
            return None
    x = standardize(rows.x(distinct), rows.widths)[0]
    rank = _rank(matmul(x, x.T) if len(x) < x.shape[1] else matmul(x.T, x))
    if rank + 1 < NEAR_ROWS * len(distinct):
        return None
    return (
        f"The parts' rank ({rank}) is near the number of distinct fitting rows ({len(distinct)}). The "
        "operator then fits much of the noise, and HE would be lower with more combinations."
    )


def why_unknown(value: float, of_linear_code: float) -> str | None:
    """The reason, if an HE that came out as `value` says more of the amount of data than of the code."""
    if value <= NEGLIGIBLE or of_linear_code <= max(NEGLIGIBLE, _MOST_FOR_WANT_OF_DATA * value):
        return None
    return (
        "The fitting rows are too few to tell: the scored rows' parts vary in directions that they lack, "
        f"so even an exactly linear code would get an HE of {of_linear_code:.2f}. Add combinations, use "
        'narrower parts, or try operator="additive".'
    )


def _rank(gram: np.ndarray) -> int:
    if len(gram) > LARGE:  # pivoted Cholesky reveals it in a fraction of the time
        return int(dpstrf(gram.T, tol=1e-10 * gram.diagonal().max(), lower=True, overwrite_a=True)[2])
    values = np.linalg.eigvalsh(gram)
    return int(np.count_nonzero(values > 1e-10 * values[-1]))


def rounding(value: float, name: str, array: np.ndarray, resolution: float) -> Iterator[str]:
    """If rounding to a float type of this relative `resolution` is a fair share of the array's variance."""
    sample = side_by_side([array], slice(None, None, 1 + len(array) // 512))
    spread = sample.var(axis=0).sum()
    varying = np.ptp(sample, axis=0) > 0  # a constant column is rounded the same way in every row
    if not varying.any():
        return
    # Rounding to a grid of step h adds h²/12, and h is between half and all of resolution × |x|.
    share = resolution**2 / 24 * np.square(sample[:, varying]).sum() / len(sample) / spread
    if share > min(0.01, max(TOO_EXACT, 0.1 * value)):
        yield (
            f"The spread of {name} is near its float type's resolution ({resolution:.1e}): rounding is about "
            f"{min(share, 1):.2%} of its variance, which raises HE. Compute the codes in higher precision."
        )
