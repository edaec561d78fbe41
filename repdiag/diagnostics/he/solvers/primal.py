"""Wide ridge from the products of the parts' columns."""

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.learner import Learner
from repdiag.diagnostics.he.solvers.streamed import Streamed
from repdiag.diagnostics.he.solvers.wide import System, Wide, is_wide
from repdiag.diagnostics.linalg import matmul
from repdiag.diagnostics.rows import side_by_side


def from_moments(streamed: Streamed, seed: int, plan: FoldPlan) -> Learner:
    """Whichever of the two solvers that keep moments suits the sizes."""
    return Primal(streamed, seed, plan) if is_wide(streamed.rows, plan) else streamed


class Primal(Wide):
    """Sets up each system from the moments that `streamed` keeps."""

    def __init__(self, streamed: Streamed, seed: int, plan: FoldPlan) -> None:
        super().__init__(streamed.rows, streamed.penalties, seed, plan)
        self.streamed = streamed

    def system(self, train: np.ndarray) -> System:
        moments = self.streamed.moments(train)
        scale, gram = ridge.scaled_gram(moments, self.rows.widths)
        x_mean = moments.x_mean  # so that the closures do not keep the large sums alive

        def design(index: np.ndarray) -> np.ndarray:
            x = side_by_side(self.rows.parts, index)
            x -= x_mean
            x *= scale
            return x

        def weights(solution: np.ndarray) -> np.ndarray:
            return solution * scale[:, None]

        def as_target(values: np.ndarray) -> np.ndarray:
            return matmul(design(self.rows.index(train)).T, values)

        return System(gram, moments.xy * scale[:, None], x_mean, moments.y_mean, design, weights, as_target)

    def projected(self, directions: np.ndarray) -> Wide:
        sums = {}
        for block, moments in self.streamed.sums.items():  # yy is left as it is: no system uses it
            sums[block] = moments._replace(y_mean=moments.y_mean @ directions, xy=moments.xy @ directions)
        rows = super().projected(directions).rows
        return Primal(Streamed(rows, self.penalties, self.plan.block, sums), self.seed, self.plan)

    def without(self, part: int) -> Learner:
        return from_moments(self.streamed.without(part), self.seed, self.plan)
