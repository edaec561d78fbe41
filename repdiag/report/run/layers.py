"""At which layers a model composes.

HE is no measure of that by itself, since its floor is only the variation among inputs of one combination. So
a layer is judged by the rest, the interaction, as a share of the variance between combinations.
"""

import itertools
from collections import defaultdict
from typing import Any

from repdiag.core.errors import some
from repdiag.diagnostics.he.warnings import IGNORED_SHARE
from repdiag.report.cells import Estimate, show_interval, without_empty_columns
from repdiag.report.document import Picture, Tabular
from repdiag.report.run.figures import PHONE, site_curves
from repdiag.report.run.results import Results
from repdiag.runs.summary import Record
from repdiag.stats.table.columns import listing

COMPOSES, MAY_COMPOSE, UNBOUND = "composes", "may compose", "composes, though with no sign of binding,"
FAILS, NOT_SHOWN, UNMEASURED = "does not compose", "is not shown to compose", "could not be measured"
_LIMIT = 0.2  # the share under which a layer is said to compose
_CAPTION = (
    "The interaction, HE less its floor, as a share of the variance between combinations. Without a floor it "
    "is all of HE. Its 95% interval follows from HE's, with the floor taken as known."
)


class Layer:
    """One site, judged from its records of HE, floor and binding, and those of the untrained network.

    Attributes:
        trained, untrained: The share that is not predicted. It has no value where HE was not measured.
        verdict: What follows "The model".
    """

    def __init__(
        self, site: str, he: Record, floor: Record, binding: Record, he_before: Record, floor_before: Record
    ) -> None:
        self.site, self.has_floor = site, floor.value is not None
        self.trained = _share(he, floor)
        is_comparable = he.value is not None and self.has_floor == (floor_before.value is not None)
        self.untrained = _share(he_before if is_comparable else Record(), floor_before)
        self.verdict = self._verdict(he, binding)

    def _verdict(self, he: Record, binding: Record) -> str:
        if he.value is None or self.trained.value is None:
            return UNMEASURED
        low, high = self.trained.ci or [self.trained.value] * 2
        if self.trained.value >= _LIMIT:  # with no floor, a high HE may be mere noise
            return FAILS if self.has_floor and low >= _LIMIT else NOT_SHOWN
        for part, without in he.details.get("without", {}).items():
            if without is not None and without - he.value < IGNORED_SHARE * (1 - he.value):
                return f"ignores {part}"
        if high >= _LIMIT:
            return MAY_COMPOSE
        return UNBOUND if binding.details.get("at_chance") else COMPOSES


def layers_of(results: Results) -> list[Layer]:
    """Each site of the headline composition."""
    records = [results.by_site(kind) for kind in ("he", "floor", "binding")]
    records += [results.by_site(kind, step=results.run.untrained_step) for kind in ("he", "floor")]
    return list(map(Layer, results.codes.sites, *records))


def _share(he: Record, floor: Record) -> Estimate:
    if he.value is None or floor.value is None:
        return Estimate(he.value, he.ci)
    noise = floor.value
    share, *ends = (
        1.0 if max(value, noise) >= 1 else max(0.0, value - noise) / (1 - noise)
        for value in (he.value, *(he.ci or ()))
    )
    return Estimate(share, ends or None)


def layers_paragraph(layers: list[Layer], headline: Layer) -> str:
    """The verdict on every layer, and then the headline one's figure, beside that before training."""
    text = f"The model {'; it '.join(_where(layers))}."
    trained, untrained = headline.trained, headline.untrained
    if trained.value is None:
        return text

    figure = f"HE, noise included, is {trained.value:.0%} of the variance"
    if headline.has_floor:
        figure = f"the interaction is {trained.value:.0%} of the variance between combinations"
    interval = "no interval" if trained.ci is None else f"95% interval {show_interval(trained.ci, '.0%')}"
    text += (
        f" At {headline.site}, {figure} ({interval}). That is what the parts fail to predict, and under "
        f"{_LIMIT:.0%} counts as composing."
    )
    if untrained.value is None:
        return text
    before, effect = untrained.ci or [untrained.value], "is not shown to have changed it"
    if trained.ci and max(trained.ci) < min(before):
        effect = "lowered it"
    elif trained.ci and min(trained.ci) > max(before):
        effect = "raised it"
    return f"{text} Untrained it is {untrained.value:.0%}, so training {effect}."


def _where(layers: list[Layer]) -> list[str]:
    """A clause for each verdict, with its sites. Many sites that do not compose are only counted."""
    rest = [layer for layer in layers if layer.verdict in (FAILS, NOT_SHOWN, UNMEASURED)]
    counted = rest if len(rest) > 2 else []
    stretches: dict[str, list[str]] = defaultdict(list)  # of neighbours with the same verdict
    for verdict, neighbours in itertools.groupby(layers, key=lambda layer: layer.verdict):
        sites = [layer.site for layer in neighbours if layer not in counted]
        stretches[verdict] += sites if len(sites) < 3 else [f"{sites[0]} to {sites[-1]}"]
    clauses = []
    for verdict, names in stretches.items():
        if names:
            clauses.append(f"{verdict} at {listing(names) if len(names) <= 4 else some(names, 4)}")
    if counted:
        verdict = FAILS if all(layer.verdict == FAILS for layer in counted) else NOT_SHOWN
        clauses.append(f"{verdict} at {'the other' if clauses else 'any of its'} {len(counted)} sites")
    return clauses


def layers_picture(layers: list[Layer]) -> list[Picture]:
    curves: dict[str, list[Any]] = {"trained": [layer.trained for layer in layers]}
    curves["untrained"] = [layer.untrained.value for layer in layers]
    sites, caption = [layer.site for layer in layers], f"{_CAPTION} In the shaded band, a layer composes."
    return site_curves("Interaction by site", caption, sites, curves, "share not predicted", PHONE, _LIMIT)


def layers_table(layers: list[Layer]) -> Tabular:
    rows = []
    for layer in layers:
        figures = {"share not predicted": layer.trained, "untrained": layer.untrained}
        rows.append({"site": layer.site, "the model": layer.verdict.rstrip(",")} | figures)
    rule = f"A layer composes if that whole interval is under {_LIMIT}, and may if the share itself is."
    return Tabular(without_empty_columns(rows), f"{_CAPTION} {rule}")
