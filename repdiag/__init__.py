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
    "adapt": "diagnostics.adaptation.adapt",
    "AdaptedClassifier": "diagnostics.adaptation.estimator",
    "Adaptation": "diagnostics.adaptation.result",
    "load_adaptation": "diagnostics.adaptation.result",
    "SpotCheck": "diagnostics.adaptation.spot_check",
    "Binding": "diagnostics.binding",
    "binding": "diagnostics.binding",
    "CKA": "diagnostics.cka",
    "cka": "diagnostics.cka",
    "EffectiveRank": "diagnostics.effective_rank",
    "effective_rank": "diagnostics.effective_rank",
    "CellAccuracy": "diagnostics.factors.cell_accuracy",
    "cell_accuracy": "diagnostics.factors.cell_accuracy",
    "Split": "diagnostics.factors.check_split",
    "check_split": "diagnostics.factors.check_split",
    "split_factors": "diagnostics.factors.split_factors",
    "Suggestions": "diagnostics.factors.suggest_combinations",
    "suggest_combinations": "diagnostics.factors.suggest_combinations",
    "Operator": "diagnostics.he.fit_operator",
    "fit_operator": "diagnostics.he.fit_operator",
    "load_operator": "diagnostics.he.fit_operator",
    "HomomorphismError": "diagnostics.he.measure",
    "homomorphism_error": "diagnostics.he.measure",
    "DescriptionLength": "diagnostics.probes.description_length",
    "description_length": "diagnostics.probes.description_length",
    "Probe": "diagnostics.probes.probe",
    "probe": "diagnostics.probes.probe",
    "Spectrum": "diagnostics.spectrum",
    "spectrum": "diagnostics.spectrum",
    "TopographicSimilarity": "diagnostics.topographic",
    "topographic_similarity": "diagnostics.topographic",
    "TreeReconstructionError": "diagnostics.tree_reconstruction",
    "tree_reconstruction_error": "diagnostics.tree_reconstruction",
    "FrequencyReliance": "instrument.audits.frequency_reliance",
    "frequency_reliance": "instrument.audits.frequency_reliance",
    "FrequencySensitivity": "instrument.audits.frequency_sensitivity",
    "frequency_sensitivity": "instrument.audits.frequency_sensitivity",
    "LeakAudit": "instrument.audits.leak_audit",
    "leak_audit": "instrument.audits.leak_audit",
    "ShapeBias": "instrument.audits.shape_bias",
    "shape_bias": "instrument.audits.shape_bias",
    "capture": "instrument.capture",
    "Compositions": "instrument.compositions",
    "combine": "instrument.compositions",
    "encode": "instrument.encode",
    "list_sites": "instrument.encode",
    "Forecast": "diagnostics.forecast",
    "forecast": "instrument.interventions.forecast",
    "CausalHE": "instrument.interventions.interchange",
    "Interchange": "instrument.interventions.interchange",
    "causal_he": "instrument.interventions.interchange",
    "interchange": "instrument.interventions.interchange",
    "patch": "instrument.interventions.patch",
    "Simulation": "instrument.interventions.simulate",
    "simulate": "instrument.interventions.simulate",
    "he_loss": "instrument.losses",
    "recombine_codes": "instrument.losses",
    "adapt_sequences": "instrument.rules.adapt",
    "SequenceAdaptation": "instrument.rules.result",
    "Rules": "instrument.rules.rules",
    "find_rules": "instrument.rules.rules",
    "load_rules": "instrument.rules.rules",
    "Comparison": "stats.compare",
    "compare": "stats.compare",
    "Effect": "stats.ols",
    "Regression": "stats.regress",
    "regress": "stats.regress",
    "Analysis": "workflows.analysis",
    "Explorer": "workflows.explore",
    "analyze": "workflows.analyze",
    "Diagnosis": "workflows.diagnosis",
    "diagnose": "workflows.diagnose",
    "explore": "workflows.explore",
    "LoadedRun": "workflows.load",
    "load": "workflows.load",
    "sweep": "workflows.study.sweep",
    "Tracker": "workflows.tracking.tracker",
    "train": "workflows.train",
}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from repdiag.core.codes import Codes as Codes
    from repdiag.core.errors import InputError as InputError
    from repdiag.core.errors import RepdiagWarning as RepdiagWarning
    from repdiag.core.errors import TrainingError as TrainingError
    from repdiag.diagnostics.adaptation.adapt import adapt as adapt
    from repdiag.diagnostics.adaptation.estimator import AdaptedClassifier as AdaptedClassifier
    from repdiag.diagnostics.adaptation.result import Adaptation as Adaptation
    from repdiag.diagnostics.adaptation.result import load_adaptation as load_adaptation
    from repdiag.diagnostics.adaptation.spot_check import SpotCheck as SpotCheck
    from repdiag.diagnostics.binding import Binding as Binding
    from repdiag.diagnostics.binding import binding as binding
    from repdiag.diagnostics.cka import CKA as CKA
    from repdiag.diagnostics.cka import cka as cka
    from repdiag.diagnostics.effective_rank import EffectiveRank as EffectiveRank
    from repdiag.diagnostics.effective_rank import effective_rank as effective_rank
    from repdiag.diagnostics.factors.cell_accuracy import CellAccuracy as CellAccuracy
    from repdiag.diagnostics.factors.cell_accuracy import cell_accuracy as cell_accuracy
    from repdiag.diagnostics.factors.check_split import Split as Split
    from repdiag.diagnostics.factors.check_split import check_split as check_split
    from repdiag.diagnostics.factors.split_factors import split_factors as split_factors
    from repdiag.diagnostics.factors.suggest_combinations import Suggestions as Suggestions
    from repdiag.diagnostics.factors.suggest_combinations import suggest_combinations as suggest_combinations
    from repdiag.diagnostics.forecast import Forecast as Forecast
    from repdiag.diagnostics.he.fit_operator import Operator as Operator
    from repdiag.diagnostics.he.fit_operator import fit_operator as fit_operator
    from repdiag.diagnostics.he.fit_operator import load_operator as load_operator
    from repdiag.diagnostics.he.measure import HomomorphismError as HomomorphismError
    from repdiag.diagnostics.he.measure import homomorphism_error as homomorphism_error
    from repdiag.diagnostics.probes.description_length import DescriptionLength as DescriptionLength
    from repdiag.diagnostics.probes.description_length import description_length as description_length
    from repdiag.diagnostics.probes.probe import Probe as Probe
    from repdiag.diagnostics.probes.probe import probe as probe
    from repdiag.diagnostics.spectrum import Spectrum as Spectrum
    from repdiag.diagnostics.spectrum import spectrum as spectrum
    from repdiag.diagnostics.topographic import TopographicSimilarity as TopographicSimilarity
    from repdiag.diagnostics.topographic import topographic_similarity as topographic_similarity
    from repdiag.diagnostics.tree_reconstruction import TreeReconstructionError as TreeReconstructionError
    from repdiag.diagnostics.tree_reconstruction import tree_reconstruction_error as tree_reconstruction_error
    from repdiag.instrument.audits.frequency_reliance import FrequencyReliance as FrequencyReliance
    from repdiag.instrument.audits.frequency_reliance import frequency_reliance as frequency_reliance
    from repdiag.instrument.audits.frequency_sensitivity import FrequencySensitivity as FrequencySensitivity
    from repdiag.instrument.audits.frequency_sensitivity import frequency_sensitivity as frequency_sensitivity
    from repdiag.instrument.audits.leak_audit import LeakAudit as LeakAudit
    from repdiag.instrument.audits.leak_audit import leak_audit as leak_audit
    from repdiag.instrument.audits.shape_bias import ShapeBias as ShapeBias
    from repdiag.instrument.audits.shape_bias import shape_bias as shape_bias
    from repdiag.instrument.capture import capture as capture
    from repdiag.instrument.compositions import Compositions as Compositions
    from repdiag.instrument.compositions import combine as combine
    from repdiag.instrument.encode import encode as encode
    from repdiag.instrument.encode import list_sites as list_sites
    from repdiag.instrument.interventions.forecast import forecast as forecast
    from repdiag.instrument.interventions.interchange import CausalHE as CausalHE
    from repdiag.instrument.interventions.interchange import Interchange as Interchange
    from repdiag.instrument.interventions.interchange import causal_he as causal_he
    from repdiag.instrument.interventions.interchange import interchange as interchange
    from repdiag.instrument.interventions.patch import patch as patch
    from repdiag.instrument.interventions.simulate import Simulation as Simulation
    from repdiag.instrument.interventions.simulate import simulate as simulate
    from repdiag.instrument.losses import he_loss as he_loss
    from repdiag.instrument.losses import recombine_codes as recombine_codes
    from repdiag.instrument.rules.adapt import adapt_sequences as adapt_sequences
    from repdiag.instrument.rules.result import SequenceAdaptation as SequenceAdaptation
    from repdiag.instrument.rules.rules import Rules as Rules
    from repdiag.instrument.rules.rules import find_rules as find_rules
    from repdiag.instrument.rules.rules import load_rules as load_rules
    from repdiag.stats.compare import Comparison as Comparison
    from repdiag.stats.compare import compare as compare
    from repdiag.stats.ols import Effect as Effect
    from repdiag.stats.regress import Regression as Regression
    from repdiag.stats.regress import regress as regress
    from repdiag.workflows.analysis import Analysis as Analysis
    from repdiag.workflows.analyze import analyze as analyze
    from repdiag.workflows.diagnose import diagnose as diagnose
    from repdiag.workflows.diagnosis import Diagnosis as Diagnosis
    from repdiag.workflows.explore import Explorer as Explorer
    from repdiag.workflows.explore import explore as explore
    from repdiag.workflows.load import LoadedRun as LoadedRun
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
