"""Does a network's representation compose, and does that predict where it will fail?

The names in `__all__` are the public API. Each is imported on first use, so `import repdiag` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from repdiag.core.version import __version__ as __version__

_MODULES = {
    "Codes": "core.codes",
    "InputError": "core.errors",
    "RepdiagWarning": "core.errors",
    "TrainingError": "core.errors",
    "homomorphism_error": "diagnostics.homomorphism",
    "probe": "diagnostics.probes",
    "description_length": "diagnostics.description",
    "spectrum": "diagnostics.spectra",
    "frequency_reliance": "instrument.reliance",
    "cka": "diagnostics.similarity",
    "topographic_similarity": "diagnostics.topography",
    "effective_rank": "diagnostics.rank",
    "tree_reconstruction_error": "diagnostics.reconstruction",
    "capture": "instrument.hooks",
    "list_sites": "instrument.listing",
    "encode": "instrument.encoding",
    "he_loss": "instrument.regularizer",
    "interchange": "instrument.interventions",
    "causal_he": "instrument.interventions",
    "combine": "instrument.compositions",
    "Compositions": "instrument.compositions",
    "check_split": "diagnostics.splits",
    "split_factors": "diagnostics.splitting",
    "cell_accuracy": "diagnostics.cells",
    "leak_audit": "instrument.leaks",
    "shape_bias": "instrument.shape_bias",
    "regress": "stats.regression",
    "compare": "stats.comparison",
    "load": "runs.reader",
    "train": "workflows.training",
    "analyze": "workflows.analysis",
    "diagnose": "workflows.diagnosis",
    "sweep": "workflows.sweeping",
}
__all__ = sorted(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'repdiag' has no attribute {name!r}")
        return getattr(importlib.import_module(f"repdiag.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
