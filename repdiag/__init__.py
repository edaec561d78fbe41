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

if TYPE_CHECKING:
    from repdiag.core.codes import Codes as Codes
    from repdiag.core.errors import InputError as InputError
    from repdiag.core.errors import RepdiagWarning as RepdiagWarning
    from repdiag.core.errors import TrainingError as TrainingError
    from repdiag.diagnostics.cells import cell_accuracy as cell_accuracy
    from repdiag.diagnostics.description import description_length as description_length
    from repdiag.diagnostics.homomorphism import homomorphism_error as homomorphism_error
    from repdiag.diagnostics.probes import probe as probe
    from repdiag.diagnostics.rank import effective_rank as effective_rank
    from repdiag.diagnostics.reconstruction import tree_reconstruction_error as tree_reconstruction_error
    from repdiag.diagnostics.similarity import cka as cka
    from repdiag.diagnostics.spectra import spectrum as spectrum
    from repdiag.diagnostics.splits import check_split as check_split
    from repdiag.diagnostics.splitting import split_factors as split_factors
    from repdiag.diagnostics.topography import topographic_similarity as topographic_similarity
    from repdiag.instrument.compositions import Compositions as Compositions
    from repdiag.instrument.compositions import combine as combine
    from repdiag.instrument.encoding import encode as encode
    from repdiag.instrument.hooks import capture as capture
    from repdiag.instrument.interventions import causal_he as causal_he
    from repdiag.instrument.interventions import interchange as interchange
    from repdiag.instrument.leaks import leak_audit as leak_audit
    from repdiag.instrument.listing import list_sites as list_sites
    from repdiag.instrument.regularizer import he_loss as he_loss
    from repdiag.instrument.reliance import frequency_reliance as frequency_reliance
    from repdiag.instrument.shape_bias import shape_bias as shape_bias
    from repdiag.runs.reader import load as load
    from repdiag.stats.comparison import compare as compare
    from repdiag.stats.regression import regress as regress
    from repdiag.workflows.analysis import analyze as analyze
    from repdiag.workflows.diagnosis import diagnose as diagnose
    from repdiag.workflows.sweeping import sweep as sweep
    from repdiag.workflows.training import train as train
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'repdiag' has no attribute {name!r}")
        return getattr(importlib.import_module(f"repdiag.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
