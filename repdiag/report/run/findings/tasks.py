"""What a run of a built-in task says of its model: Relational MNIST, the factor grid, and SCAN."""

from collections.abc import Mapping, Sequence
from typing import Any

from repdiag.report.cells import show_share
from repdiag.report.run.findings.words import LEARNED, NOTABLE, Context, Words, counted
from repdiag.runs.evaluation import Table

# Accuracies under which a result is in doubt
_LEGIBLE = 0.95  # of the weaver's own digits
_RELIABLE = 0.97  # of the auditor
_PERCEIVED = 0.94  # on the grid's seen cells
_SCAN_LEARNED = 0.9


def relational_model(run: Context, form: str, asked_for: str, pairs: Mapping[str, int]) -> Words:
    """pairs: how many there are in all, seen and held out, and familiar outside the relation."""
    config, outcomes = run.config, run.figures
    percent = {name: show_share(value) for name, value in outcomes.items() if value is not None}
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
            f"{100 * NOTABLE:.0f} points above that of the auditor, which takes no part in training."
        )
    count = counted(outcomes["heldout_exact"], pairs["heldout"] * config["samples"])
    certainty = f"Held out, that is {count}, for this seed and these pairs."
    return Words(certainty=[certainty], about=description, warnings=_doubts(outcomes, percent))


def _doubts(outcomes: Mapping[str, float], percent: Mapping[str, str]) -> list[str]:
    """The reasons not to take the accuracies at face value."""
    reasons = list(filter(None, [_fooling(outcomes)]))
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
            if judged - audited > NOTABLE:
                return f"{verdict} it gives {judged:.1%} {measure} accuracy and the auditor {audited:.1%}."
    return None


def grid_model(
    run: Context,
    factors: Sequence[str],
    cells: Mapping[str, int],
    gap_ci: Sequence[float],
    novel: Sequence[str] | None,
) -> Words:
    """cells: how many there are of each status. novel: the factor and the value that were never seen."""
    config, figures = run.config, run.figures
    losses = ""
    if config["he_reg"]:
        losses += f", with the HE loss at weight {config['he_reg']:g}"
    if config["recombine"]:
        into = config["recombine_into"]
        losses += f", with recombination at weight {config['recombine']:g} into {into} cells"
        if into == "all":
            losses += ", which trains on the held-out cells' labels"
    gap = (
        f"a gap of {100 * figures['gap_exact']:z.1f} points (95% interval for these cells: "
        f"{100 * gap_ci[0]:z.1f} to {100 * gap_ci[1]:z.1f})"
    )
    known = sum(cells.values()) - cells["novel"]
    about = [
        f"The {config['model']} model was trained on {cells['seen']} of the {known} cells of "
        f"{' × '.join(factors)}{losses}.",
        f"It names every factor of {show_share(figures['seen_exact'])} of new images from those cells and of "
        f"{show_share(figures['heldout_exact'])} from the {cells['heldout']} held out: {gap}.",
    ]
    if figures["seen_exact"] < _PERCEIVED:
        about.append(
            f"It is under {_PERCEIVED:.0%} on seen cells, so the gap may reflect perception as well as "
            "recombination."
        )
    if novel:
        about.append(
            f"On the never-seen {novel[0]} ({novel[1]}) it scores {figures['novel_exact']:.1%}, since "
            f"nothing taught it the name, and gets the other factors right in {figures['novel_others']:.1%}."
        )
    return Words(certainty=[f"For this seed, that is {gap}."], about=about)


def leak_audit(run: Context, augmentations: str, poor_reader: bool) -> Words:
    figures = (
        f"{run.figures['leak_rate']:.1%} of augmented images are read as held-out cells, "
        f"against {run.figures['leak_baseline']:.1%} without augmentation"
    )
    if run.figures["leak_found"]:
        text = f"The augmentations ({augmentations}) leak, which spoils the held-out score: {figures}."
        return Words(warnings=[text])
    if poor_reader:
        return Words(warnings=[f"The leak audit's reader is too poor to clear the augmentations: {figures}."])
    return Words(about=[f"The audit finds no leak in the augmentations ({augmentations}): {figures}."])


def shape_bias(run: Context) -> Words:
    share = run.figures["shape_bias"]
    text = f"When shape and texture conflict, it follows shape in {share:.0%} of its decisions."
    return Words(about=[text])


def scan_model(run: Context, pairs: int, new_pairs: int, train: int, scored: int, test: int) -> Words:
    """The counts are of verb-modifier pairs, those of them that the test tries, and commands."""
    config = run.config
    language = {
        "mini": f"the mini grammar, with {config['train_pairs']} of its {pairs} verb-modifier pairs",
        "full": f"SCAN's {config['split']} split",
        "files": f"{train:,} lines of your training file",
    }[config["grammar"]]
    shown = {name: show_share(value) for name, value in run.figures.items() if value is not None}
    used = "; ".join(_extras(config))
    kind = ", which are longer," if config["split"] == "length" else ""
    if new_pairs:
        kind = f", which try {new_pairs} verb-modifier pairs that it never saw,"
    about = [
        f"A {config['layers']}-layer Transformer of width {config['width']} was trained for "
        f"{config['steps']:,} steps on {language}." + (f" This run has {used}." if used else ""),
        f"It gets {shown['seen_exact']} of {scored:,} training commands exactly right "
        f"(token accuracy {shown['seen_token']}).",
        f"Of {test:,} held-out commands{kind} it gets {shown['heldout_exact']} exactly "
        f"right (token accuracy {shown['heldout_token']}).",
    ]
    if run.figures["seen_exact"] < _SCAN_LEARNED:
        about.append("It fails on training commands too, so held-out failures need not be about composition.")
    certainty = f"Held out, that is {counted(run.figures['heldout_exact'], test)}, for this seed."
    return Words(certainty=[certainty], about=about)


def scan_recombined(run: Context, count: int) -> Words:
    share = show_share(run.figures["recombined_heldout"])
    text = f"Training had {count:,} recombined pairs too, with {share} of the held-out commands among them."
    return Words(estimate=[text])


def scan_rules(run: Context, broken: Sequence[Mapping[str, Any]], rules: int) -> Words:
    """`broken` has a row for each of the rules that were broken most, of `rules` in all."""
    shown = {name: show_share(value) for name, value in run.figures.items() if value is not None}
    words = Words()
    if shown["adapted_low"] != shown["adapted_high"]:
        low, high = shown["adapted_low"], shown["adapted_high"]
        words.estimate.append(f"The rules put the model's accuracy between {low} and {high}.")
    if "adapted_estimate_miss" not in run.figures:
        words.estimate.append(f"Of the mended answers, {shown['adapted_exact']} are right.")
    words.estimate.append(f"The rules alone, with no model, get {shown['rules_exact']} right.")
    if broken:
        caption = (
            "Each mended held-out command counts under one rule. The example is the smallest part of such a "
            "command that the model gets wrong. By that rule, its reply to the question calls for "
            "another answer."
        )
        if rules > len(broken):
            caption += f" Shown: {len(broken)} of {rules:,} rules."
        words.exhibits.append(Table("Rules that the model broke", caption, list(map(dict, broken))))
    return words


def _extras(config: Mapping[str, Any]) -> list[str]:
    """A phrase for each option that sets the run apart from plain training."""
    extras = []
    if config["noise"]:
        extras.append(f"up to {config['noise']} noise words in each training command")
    if config["curriculum"]:
        extras.append("a short-to-long curriculum")
    if config["he_reg"]:
        extras.append(f"the HE loss at weight {config['he_reg']:g}")
    if config["freeze"]:
        extras.append(f"{', '.join(config['freeze'])} frozen")
    if config["ablate"]:
        when = " after training" if config["ablate_when"] == "testing" else ""
        extras.append(f"{', '.join(config['ablate'])} ablated{when}")
    return extras
