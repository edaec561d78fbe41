"""Full SCAN as text files."""

from repdiag.core.errors import require_choice
from repdiag.tasks.scan.config import SPLITS, Config
from repdiag.tasks.scan.files import as_text
from repdiag.tasks.scan.grammar import full_examples
from repdiag.tasks.scan.splits import make_split


def files(split: str | None, seed: int) -> dict[str, str]:
    """Each file's name and text: all the commands, or the two sides that `train` would use with this seed."""
    if split is None:
        return {"tasks.txt": as_text(full_examples())}
    require_choice("split", split, SPLITS["full"])
    sides = make_split(Config.parse({"grammar": "full", "split": split, "seed": seed}))
    return {"train.txt": as_text(sides.train), "test.txt": as_text(sides.test)}
