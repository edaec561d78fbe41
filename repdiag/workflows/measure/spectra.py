"""The spectrum of each set of images that a task recorded."""

from collections.abc import Iterator
from functools import partial

from repdiag.core.codes import Codes
from repdiag.diagnostics.spectrum import spectrum
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, record


def spectra(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """A record for each set of images. The first set's is the run's `texture_share`."""
    sets, real_name = options.evaluation.images, options.evaluation.real_images
    for number, (name, images) in enumerate(sets.items()):
        reference = None if real_name is None or real_name == name else sets[real_name]
        measured = record(
            "texture_share" if number == 0 else None,
            partial(spectrum, images, reference=reference),
            value="texture_share",
            details=("cutoff", "size", "slope", "distance", "frequency", "power"),
            label=name,
        )
        measured.details["images"] = name
        yield measured
