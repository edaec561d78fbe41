"""The four operators. Each has a learner, and a function that predicts from the arrays of a fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.learner import Array, Arrays, Learner
from repdiag.diagnostics.he.operators import additive, bilinear, mlp
from repdiag.diagnostics.he.ridge import predict_linear
from repdiag.diagnostics.he.solvers import choose_solver
from repdiag.diagnostics.rows import Rows


class Kind(NamedTuple):
    """One kind of operator. `predict` takes the parts side by side, a fit's arrays and the parts' widths."""

    learner: Callable[[Rows, FoldPlan, int], Learner]
    predict: Callable[[Array, Arrays, Sequence[int]], Array]


OPERATORS = {
    "linear": Kind(choose_solver, lambda x, arrays, _: predict_linear(x, arrays)),
    "bilinear": Kind(bilinear.Bilinear, bilinear.predict),
    "mlp": Kind(mlp.MLP, mlp.predict),
    "additive": Kind(additive.Additive, additive.predict),
}
