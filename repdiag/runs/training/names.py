"""The name of a built-in run's folder."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.runs.manifest import read_manifest
from repdiag.runs.training.config import RunConfig
from repdiag.runs.writer import require_same_config


def run_name(config: RunConfig, parent: Path) -> str:
    """The task, the options that it takes to give this config, and the seed.

    Format 1 left out a value that is the task's default, even where other options change that default. A run
    that is in `parent` under such a name keeps it.
    """
    wanted, parse = config.identity(), type(config).parse
    defaults = parse({}).identity()
    changed = {key: value for key, value in wanted.items() if value != defaults[key] and key != "seed"}
    for key in list(changed):  # leave out what follows from the others, such as a split's number of pairs
        others = {name: value for name, value in changed.items() if name != key}
        with contextlib.suppress(InputError):
            if parse(others).identity()[key] == changed[key]:
                changed = others
    short = _spelled(config, changed)
    with contextlib.suppress(InputError):  # this very run may be there under format 1's name
        require_same_config(parent, defaults | read_manifest(parent / short).config, wanted)
        return short
    with contextlib.suppress(InputError):
        given = parse(changed | {"seed": config.seed}).identity()
        changed |= {key: value for key, value in wanted.items() if given[key] != value}
    return _spelled(config, changed)


def _spelled(config: RunConfig, options: dict[str, Any]) -> str:
    """The name with these options, made safe for a file system."""
    exact = "".join(f"-{key}={value}" for key, value in options.items())
    readable = re.sub(r"[^A-Za-z0-9_.=-]+", "_", exact)[:100]
    if readable != exact:  # two configs must not share a name
        readable += "-" + hashlib.sha256(json.dumps(options).encode()).hexdigest()[:8]
    return f"{config.task}{readable}-seed={config.seed}"
