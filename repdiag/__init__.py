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
    "homomorphism_error": "diagnostics.he.measure",
    "probe": "diagnostics.probes.probe",
    "description_length": "diagnostics.probes.description_length",
    "spectrum": "diagnostics.spectrum",
    "frequency_reliance": "instrument.audits.frequency_reliance",
    "frequency_sensitivity": "instrument.audits.frequency_sensitivity",
    "cka": "diagnostics.cka",
    "topographic_similarity": "diagnostics.topographic",
    "effective_rank": "diagnostics.effective_rank",
    "tree_reconstruction_error": "diagnostics.tree_reconstruction",
    "capture": "instrument.capture",
    "list_sites": "instrument.encode",
    "encode": "instrument.encode",
    "he_loss": "instrument.losses",
    "interchange": "instrument.interventions.interchange",
    "causal_he": "instrument.interventions.interchange",
    "fit_operator": "diagnostics.he.fit_operator",
    "load_operator": "diagnostics.he.fit_operator",
    "patch": "instrument.interventions.patch",
    "forecast": "instrument.interventions.forecast",
    "simulate": "instrument.interventions.simulate",
    "recombine_codes": "instrument.losses",
    "combine": "instrument.compositions",
    "Compositions": "instrument.compositions",
    "check_split": "diagnostics.factors.check_split",
    "split_factors": "diagnostics.factors.split_factors",
    "cell_accuracy": "diagnostics.factors.cell_accuracy",
    "leak_audit": "instrument.audits.leak_audit",
    "shape_bias": "instrument.audits.shape_bias",
    "regress": "stats.regress",
    "compare": "stats.compare",
    "load": "workflows.load",
    "train": "workflows.train",
    "analyze": "workflows.analyze",
    "diagnose": "workflows.diagnose",
    "Tracker": "workflows.tracking.tracker",
    "explore": "workflows.explore",
    "sweep": "workflows.study.sweep",
}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from repdiag.core.codes import Codes as Codes
    from repdiag.core.errors import InputError as InputError
    from repdiag.core.errors import RepdiagWarning as RepdiagWarning
    from repdiag.core.errors import TrainingError as TrainingError
    from repdiag.diagnostics.cka import cka as cka
    from repdiag.diagnostics.effective_rank import effective_rank as effective_rank
    from repdiag.diagnostics.factors.cell_accuracy import cell_accuracy as cell_accuracy
    from repdiag.diagnostics.factors.check_split import check_split as check_split
    from repdiag.diagnostics.factors.split_factors import split_factors as split_factors
    from repdiag.diagnostics.he.fit_operator import fit_operator as fit_operator
    from repdiag.diagnostics.he.fit_operator import load_operator as load_operator
    from repdiag.diagnostics.he.measure import homomorphism_error as homomorphism_error
    from repdiag.diagnostics.probes.description_length import description_length as description_length
    from repdiag.diagnostics.probes.probe import probe as probe
    from repdiag.diagnostics.spectrum import spectrum as spectrum
    from repdiag.diagnostics.topographic import topographic_similarity as topographic_similarity
    from repdiag.diagnostics.tree_reconstruction import tree_reconstruction_error as tree_reconstruction_error
    from repdiag.instrument.audits.frequency_reliance import frequency_reliance as frequency_reliance
    from repdiag.instrument.audits.frequency_sensitivity import frequency_sensitivity as frequency_sensitivity
    from repdiag.instrument.audits.leak_audit import leak_audit as leak_audit
    from repdiag.instrument.audits.shape_bias import shape_bias as shape_bias
    from repdiag.instrument.capture import capture as capture
    from repdiag.instrument.compositions import Compositions as Compositions
    from repdiag.instrument.compositions import combine as combine
    from repdiag.instrument.encode import encode as encode
    from repdiag.instrument.encode import list_sites as list_sites
    from repdiag.instrument.interventions.forecast import forecast as forecast
    from repdiag.instrument.interventions.interchange import causal_he as causal_he
    from repdiag.instrument.interventions.interchange import interchange as interchange
    from repdiag.instrument.interventions.patch import patch as patch
    from repdiag.instrument.interventions.simulate import simulate as simulate
    from repdiag.instrument.losses import he_loss as he_loss
    from repdiag.instrument.losses import recombine_codes as recombine_codes
    from repdiag.stats.compare import compare as compare
    from repdiag.stats.regress import regress as regress
    from repdiag.workflows.analyze import analyze as analyze
    from repdiag.workflows.diagnose import diagnose as diagnose
    from repdiag.workflows.explore import explore as explore
    from repdiag.workflows.load import load as load
    from repdiag.workflows.study.sweep import sweep as sweep
    from repdiag.workflows.tracking.tracker import Tracker as Tracker
    from repdiag.workflows.train import train as train
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'repdiag' has no attribute {name!r}")
        return getattr(importlib.import_module(f"repdiag.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
