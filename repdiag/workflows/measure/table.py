"""Every diagnostic, once. docs/internals/architecture.md shows how to add one."""

from repdiag.workflows.measure import answers, he, neighbours, probes
from repdiag.workflows.measure.diagnostic import Diagnostic

DIAGNOSTICS = [
    Diagnostic("he", 2, he.he, False, "The share of the wholes' variance that their parts do not predict."),
    Diagnostic("he_transfer", 2, he.transfer, False, "HE on the held-out rows, fitted on the others."),
    Diagnostic("he_depth", 2, he.by_depth, False, "HE over the nodes of one depth in their trees."),
    Diagnostic("he_transfer_depth", 2, he.transfer_by_depth, False, "The same, fitted on shallower ones."),
    Diagnostic("probe", 3, probes.probes, True, "How well a label is read from unseen combinations."),
    Diagnostic("probe_transfer", 2, probes.transfer, True, "A probe's score on the held-out rows."),
    Diagnostic("tre", 2, neighbours.tre, False, "Tree reconstruction error: on HE's scale, but in sample."),
    Diagnostic(
        "binding", 2, neighbours.binding, True, "The share of rows that are nearest to their own order."
    ),
    Diagnostic("topographic", 2, neighbours.topographic, True, "Whether close meanings have close codes."),
    Diagnostic("cka", 2, neighbours.alignment, True, "Debiased CKA between the parts and the whole."),
    Diagnostic("effective_rank", 1, neighbours.rank, None, "How many directions the wholes use."),
    Diagnostic("spectrum", 1, neighbours.spectra, None, "The images' share of fine texture.", per_site=False),
    Diagnostic("failure_auc", 2, he.failure_auc, None, "Whether transfer HE ranks failures first."),
    Diagnostic("estimate", 1, answers.estimate, None, "Held-out accuracy, without labels.", on_request=True),
    Diagnostic("named_parts", 1, answers.named_parts, None, "The parts, read by adapt.", on_request=True),
    Diagnostic("row_error", 2, answers.row_errors, None, "Each row's share of HE.", on_request=True),
    Diagnostic(
        "failure_signals", 1, answers.failure_signals, None, "Whether that finds errors.", on_request=True
    ),
]
