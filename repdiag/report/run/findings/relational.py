"""What a run of Relational MNIST says of its networks."""

from collections.abc import Mapping

from repdiag.report.run.findings.words import LEARNED, Context, Words, counted

__all__ = ["relational_model"]

FOOLED_GAP = 0.05
_LEGIBLE = 0.95
_RELIABLE = 0.97


def relational_model(run: Context, form: str, asked_for: str, pairs: Mapping[str, int]) -> Words:
    """pairs: how many there are in all, seen and held out, and familiar outside the relation."""
    config, outcomes = run.config, run.figures
    percent = {name: f"{value:.1%}" for name, value in outcomes.items() if value is not None}
    state = "together with the" if config["train_weaver"] else "to steer the frozen"
    regularizer = f"HE weight {config['he_reg']:g}" if config["he_reg"] else "no HE loss"
    if config["recombine"]:
        regularizer += f", recombination weight {config['recombine']:g} "
        regularizer += f"into {config['recombine_into']} pairs"
    heldout = "pairs" if pairs["heldout"] > 1 else "pair"
    if config["split"] == "primitives":
        heldout += " of the digits 5 to 9"
    else:
        heldout += f" {', '.join(config['heldout_pairs'])}"
    description = [
        f"A {config['splitter']} splitter was trained {state} {config['teacher']} weaver on "
        f"{pairs['seen']} of the {pairs['all']} pairs of {form} "
        f"({config['data']}, seed {config['seed']}, {regularizer}).",
        f"On the held-out {heldout}, the auditor read {asked_for} right in "
        f"{percent['heldout_exact']} of displays, and the relation held in {percent['heldout_relation']}. "
        f"On seen pairs it was {percent['seen_exact']} and {percent['seen_relation']}.",
    ]
    if "outside_exact" in outcomes:
        description.append(
            f"Outside the trained relation, on the {pairs['familiar']} pairs X "
            f"{'≤' if config['relation'] == '>' else '≥'} Y whose digits were each trained on that side, "
            f"both were right in {percent['outside_exact']}."
        )
    if _fooling(outcomes) is None:
        description.append(
            "The judge was not fooled: none of its exact or relation scores is more than "
            f"{100 * FOOLED_GAP:.0f} points above that of the auditor, which takes no part in training."
        )
    count = counted(outcomes["heldout_exact"], pairs["heldout"] * config["samples"])
    certainty = f"Held out, that is {count}, for this seed and these pairs."
    return Words(certainty=[certainty], about=description, warnings=_doubts(outcomes, percent))


def _doubts(outcomes: Mapping[str, float], percent: Mapping[str, str]) -> list[str]:
    """The reasons not to take the accuracies at face value."""
    reasons = []
    fooling = _fooling(outcomes)
    if fooling is not None:
        reasons.append(fooling)
    if outcomes["seen_exact"] < LEARNED:
        reasons.append(
            "Seen pairs are drawn badly too, so the held-out figure is no measure of composition alone."
        )
    if outcomes["weaver_legibility"] < _LEGIBLE:
        reasons.append(
            f"The auditor reads only {percent['weaver_legibility']} of the weaver's own digits right."
        )
    if outcomes["auditor_real_accuracy"] < _RELIABLE:
        reasons.append(
            f"The auditor reads only {percent['auditor_real_accuracy']} of unseen real images right, so its "
            "own mistakes are part of these figures."
        )
    return reasons


def _fooling(outcomes: Mapping[str, float]) -> str | None:
    """Only on seen pairs is the splitter trained against the judge, so only there can it fool it."""
    for kind, verdict in (
        ("seen", "The judge was fooled: on seen pairs"),
        ("heldout", "The judge was not fooled on seen pairs, but is lenient on held-out ones, where"),
    ):
        for measure in ("exact", "relation"):
            judged, audited = outcomes[f"judge_{kind}_{measure}"], outcomes[f"{kind}_{measure}"]
            if judged - audited > FOOLED_GAP:
                return f"{verdict} it gives {judged:.1%} {measure} accuracy and the auditor {audited:.1%}."
    return None
