"""The four operators. Each is one class that fits, predicts, and gives the arrays that a file holds."""

from repdiag.diagnostics.he.operators.additive import Additive
from repdiag.diagnostics.he.operators.bilinear import Bilinear
from repdiag.diagnostics.he.operators.linear import Linear
from repdiag.diagnostics.he.operators.mlp import MLP

OPERATORS: dict[str, type[Linear | Bilinear | MLP | Additive]] = {
    "linear": Linear,
    "bilinear": Bilinear,
    "mlp": MLP,
    "additive": Additive,
}
