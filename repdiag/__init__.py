"""Does a network's representation compose, and does that predict where it will fail?

`dir(repdiag)` lists what you call. The classes of the results, such as `repdiag.Adaptation`, are here too,
for type annotations. Each name is imported on first use, so `import repdiag` is quick.
"""

import lazy_loader

from repdiag.core.version import __version__ as __version__

_CLASSES_TO_CALL = ("AdaptedClassifier", "Codes", "Compositions", "Tracker")
_ERRORS = ("InputError", "RepdiagWarning", "TrainingError")

__getattr__, _, _PUBLIC = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _PUBLIC if name.islower() or name in _CLASSES_TO_CALL + _ERRORS]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
