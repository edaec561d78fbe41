"""The untrained control: a copy of a model as it might have been before training."""

from repdiag.instrument.untrained.reset import reinitialized
from repdiag.instrument.untrained.state import KeptBuffers, WithoutWeightsOf

__all__ = ["KeptBuffers", "WithoutWeightsOf", "reinitialized"]
