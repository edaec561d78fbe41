"""Where shared networks and downloads are kept. Imports no torch."""

import os
import sys
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    chosen = os.environ.get("REPDIAG_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    if sys.platform == "darwin":  # there platformdirs would follow XDG_CACHE_HOME, away from existing caches
        return Path.home() / "Library" / "Caches" / "repdiag"
    return user_cache_path("repdiag", appauthor=False, opinion=False)
