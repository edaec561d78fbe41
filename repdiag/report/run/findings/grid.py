"""What a run of the factor grid says of its model."""

from collections.abc import Mapping, Sequence

from repdiag.report.run.findings.words import Context, Words

__all__ = ["grid_model", "leak_audit", "shape_bias"]

_PERCEIVED = 0.94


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
        losses += (
            f", with recombination at weight {config['recombine']:g} into {config['recombine_into']} cells"
        )
        if config["recombine_into"] == "all":
            losses += ", which trains on the held-out cells' labels"
    gap = (
        f"a gap of {100 * figures['gap_exact']:z.1f} points (95% interval for these cells: "
        f"{100 * gap_ci[0]:z.1f} to {100 * gap_ci[1]:z.1f})"
    )
    known = sum(cells.values()) - cells["novel"]
    about = [
        f"The {config['model']} model was trained on {cells['seen']} of the {known} cells of "
        f"{' × '.join(factors)}{losses}.",
        f"It names every factor of {figures['seen_exact']:.1%} of new images from those cells and of "
        f"{figures['heldout_exact']:.1%} from the {cells['heldout']} held out: {gap}.",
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
        return Words(
            warnings=[
                f"The augmentations ({augmentations}) leak, which spoils the held-out score: {figures}."
            ]
        )
    if poor_reader:
        return Words(warnings=[f"The leak audit's reader is too poor to clear the augmentations: {figures}."])
    return Words(about=[f"The audit finds no leak in the augmentations ({augmentations}): {figures}."])


def shape_bias(run: Context) -> Words:
    share = run.figures["shape_bias"]
    return Words(
        about=[f"When shape and texture conflict, it follows shape in {share:.0%} of its decisions."]
    )
