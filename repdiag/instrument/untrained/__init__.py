"""The untrained control: a copy of a model as it might have been before training."""

from repdiag.instrument.untrained.guard import WithoutWeightsOf
from repdiag.instrument.untrained.reset import reinitialized

__all__ = ["WithoutWeightsOf", "reinitialized"]
