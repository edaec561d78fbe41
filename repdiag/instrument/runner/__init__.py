"""The model runner: the one place where repdiag runs a user's model.

docs/internals/runner.md walks through it.

Make a `ModelRunner` with some `RunOptions`. The other names here are what its methods take and return, and
the types of the options. Nothing outside this package imports from its modules.

Three rules hold for every pass:

- It leaves no trace on the model, on the user's tensors or on any random stream.
- Positions belong to a sequence, and are never matched to one because the sizes agree.
- What comes back is on the CPU and covers all rows, or is left out.
"""
# ruff: noqa: F401

from repdiag.instrument.runner.generation import room_for_answer, spell
from repdiag.instrument.runner.heads import MASKED_LOGIT, Head, only_logits
from repdiag.instrument.runner.inputs.texts import Tokenizer, Tokens
from repdiag.instrument.runner.options import LayoutOption, MaskOption, RunOptions, WithoutChoice
from repdiag.instrument.runner.outputs import Outputs
from repdiag.instrument.runner.pooling import Pool
from repdiag.instrument.runner.runner import Keep, ModelRunner, SiteDescription
