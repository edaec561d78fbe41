"""The sentences that open a relational run's report."""

from collections.abc import Mapping

from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.pairs import Split

FOOLED_GAP = 0.05
_LEGIBLE = 0.95
_RELIABLE = 0.97
_LEARNED = 0.85


def sentences(config: Config, split: Split, outcomes: Mapping[str, float]) -> list[str]:
    percent = {name: f"{value:.1%}" for name, value in outcomes.items()}
    state = "together with" if config.train_weaver else "to steer a frozen,"
    article = "the " if config.train_weaver else ""
    regularizer = f"HE weight {config.he_reg:g}" if config.he_reg else "no HE loss"
    heldout = (
        "of the digits 5 to 9" if config.split == "primitives" else f"({', '.join(config.heldout_pairs)})"
    )
    found = [
        f"A {config.splitter} splitter was trained {state} {article}{config.teacher} weaver on "
        f"{len(split.seen)} of the {len(split.pairs)} pairs X {config.relation} Y "
        f"({config.data}, seed {config.seed}, {regularizer}).",
        f"On the {len(split.heldout)} held-out {'pair' if len(split.heldout) == 1 else 'pairs'} {heldout}, "
        f"the auditor read both digits right in {percent['heldout_exact']} of displays, and the relation held "
        f"in {percent['heldout_relation']}. On seen pairs it was {percent['seen_exact']} and "
        f"{percent['seen_relation']}.",
        _fooling(outcomes),
    ]
    if outcomes["seen_exact"] < _LEARNED:
        found.append(
            "Seen pairs are drawn badly too, so the held-out figure is no measure of composition alone."
        )
    if outcomes["weaver_legibility"] < _LEGIBLE:
        found.append(
            f"The auditor reads only {percent['weaver_legibility']} of the weaver's own digits right."
        )
    if outcomes["auditor_real_accuracy"] < _RELIABLE:
        found.append(
            f"The auditor reads only {percent['auditor_real_accuracy']} of unseen real images right, so its "
            "own mistakes are part of these figures."
        )
    return found


def _fooling(outcomes: Mapping[str, float]) -> str:
    gaps = {
        (kind, measure): outcomes[f"judge_{kind}_{measure}"] - outcomes[f"{kind}_{measure}"]
        for kind in ("seen", "heldout")
        for measure in ("exact", "relation")
    }
    (kind, measure), gap = max(gaps.items(), key=lambda item: item[1])
    if gap <= FOOLED_GAP:
        return (
            "The judge was not fooled: none of its exact or relation scores is more than "
            f"{100 * max(gap, 0):.1f} points above the auditor's."
        )
    return (
        f"The judge was fooled: on {kind.replace('heldout', 'held-out')} pairs it gives "
        f"{outcomes[f'judge_{kind}_{measure}']:.1%} {measure} accuracy, where the auditor, which takes no part "
        f"in training, gives {outcomes[f'{kind}_{measure}']:.1%}."
    )
