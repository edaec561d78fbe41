"""Keep BLAS on one thread for small matrices, where waking other threads costs more than they save."""

import contextlib
import functools
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the controller lists the libraries)
from threadpoolctl import ThreadpoolController

SMALL = 1 << 21


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def threads_for(values: int) -> contextlib.AbstractContextManager[Any]:
    """A context for work on codes with this many values in all."""
    return _blas().limit(limits=1) if values <= SMALL else contextlib.nullcontext()
