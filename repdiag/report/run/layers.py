"""At which layers a model composes.

HE is no measure of that by itself, since its floor is only the variation among inputs of one combination. So
a layer is judged by the rest, the interaction, as a share of the variance between combinations.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from repdiag.core.errors import some
from repdiag.report.cells import Estimate, without_empty_columns
from repdiag.report.document import Picture, Tabular
from repdiag.report.run.figures import PHONE, SiteCurve, site_curves
from repdiag.report.run.results import Results
from repdiag.runs.summary import Record
from repdiag.stats.table.columns import listing

COMPOSES, MAY_COMPOSE, UNBOUND = "composes", "may compose", "composes, though with no sign of binding,"
FAILS, NOT_SHOWN = "does not compose", "is not shown to compose"
_LIMIT = 0.2  # the share under which a layer is said to compose
_IGNORED = 0.01  # a part is ignored if dropping it loses under this share of what was explained
_CAPTION = (
    "The interaction, HE less its floor, as a share of the variance between combinations. Without a floor it "
    "is all of HE. Its 95% interval follows from HE's, with the floor taken as known."
)


@dataclass(frozen=True)
class Layer:
    """One site. Its share is None where HE was not measured, and `untrained` where there is none like it."""

    site: str
    share: float | None
    ci: tuple[float, float] | None
    untrained: float | None
    has_floor: bool
    verdict: str  # what follows "The model"


def layers_of(results: Results) -> list[Layer]:
    """Each site of the headline composition."""
    records = [results.by_site(kind) for kind in ("he", "floor", "binding")]
    records += [results.by_site(kind, step=results.run.untrained_step) for kind in ("he", "floor")]
    return [_layer(*at_site) for at_site in zip(results.codes.sites, *records, strict=True)]


def _layer(
    site: str, he: Record, floor: Record, binding: Record, he_before: Record, floor_before: Record
) -> Layer:
    has_floor = floor.value is not None
    if he.value is None:
        return Layer(site, None, None, None, has_floor, "could not be measured")
    share = _share(he.value, floor)
    low, high = (_share(end, floor) for end in he.ci or (he.value, he.value))
    untrained = None
    if he_before.value is not None and has_floor == (floor_before.value is not None):
        untrained = _share(he_before.value, floor_before)

    verdict = (
        FAILS if has_floor and low >= _LIMIT else NOT_SHOWN
    )  # with no floor, a high HE may be mere noise
    if share < _LIMIT:
        verdict = MAY_COMPOSE
        if high < _LIMIT:
            verdict = UNBOUND if binding.details.get("at_chance") else COMPOSES
        for part, without in he.details.get("without", {}).items():
            if without is not None and without - he.value < _IGNORED * (1 - he.value):
                verdict = f"ignores {part}"
    return Layer(site, share, (low, high) if he.ci else None, untrained, has_floor, verdict)


def _share(he: float, floor: Record) -> float:
    noise = floor.value or 0
    return 1.0 if max(he, noise) >= 1 else max(0.0, he - noise) / (1 - noise)


def layers_paragraph(layers: list[Layer], headline: Layer) -> str:
    """The verdict on every layer, and then the headline one's figure, beside that before training."""
    text = f"The model {'; it '.join(_where(layers))}."
    if headline.share is None:
        return text

    figure = f"HE, noise included, is {headline.share:.0%} of the variance"
    if headline.has_floor:
        figure = f"the interaction is {headline.share:.0%} of the variance between combinations"
    interval = "no interval" if headline.ci is None else "95% interval {:.0%} to {:.0%}".format(*headline.ci)
    text += (
        f" At {headline.site}, {figure} ({interval}). That is what the parts fail to predict, and under "
        f"{_LIMIT:.0%} counts as composing."
    )
    if headline.untrained is None:
        return text
    is_lowered = headline.untrained > (headline.ci or [headline.share])[-1]
    effect = "lowered it" if is_lowered else "is not shown to have lowered it"
    return f"{text} Untrained it is {headline.untrained:.0%}, so training {effect}."


def _where(layers: list[Layer]) -> list[str]:
    """A clause for each verdict, with its sites. Many sites that do not compose are only counted."""
    rest = [layer for layer in layers if layer.share is None or layer.share >= _LIMIT]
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
    curves = [
        SiteCurve("trained", [layer.share for layer in layers], [layer.ci for layer in layers]),
        SiteCurve("untrained", [layer.untrained for layer in layers], control=True),
    ]
    sites, caption = [layer.site for layer in layers], f"{_CAPTION} In the shaded band, a layer composes."
    return site_curves("Interaction by site", caption, sites, curves, "share not predicted", PHONE, _LIMIT)


def layers_table(layers: list[Layer]) -> Tabular:
    rows = []
    for layer in layers:
        figures = {"share not predicted": Estimate(layer.share, layer.ci), "untrained": layer.untrained}
        rows.append({"site": layer.site, "the model": layer.verdict.rstrip(",")} | figures)
    rule = f"A layer composes if that whole interval is under {_LIMIT}, and may if the share itself is."
    return Tabular(without_empty_columns(rows), f"{_CAPTION} {rule}")
