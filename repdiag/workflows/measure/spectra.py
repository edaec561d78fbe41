"""The spectrum of each set of images that a task recorded."""

from collections.abc import Iterator
from functools import partial

from repdiag.core.codes import Codes
from repdiag.diagnostics.spectrum import spectrum
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, record


def spectra(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    sets, real = options.evaluation.images, options.evaluation.real_images
    for index, (name, images) in enumerate(sets.items()):
        found = record(
            None if index else "texture_share",
            partial(spectrum, images, reference=None if real in (None, name) else sets[str(real)]),
            value="texture_share",
            details=("cutoff", "size", "slope", "distance", "frequency", "power"),
            label=name,
        )
        found.details["images"] = name
        yield found
