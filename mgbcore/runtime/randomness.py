"""Guards against random draws while tracing, which would freeze into constants."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from mgbcore._errors import TraceError

_ADVICE = "would be repeated on every call. Draw outside the function and pass the numbers in"


class _UntraceableGenerator:
    def __getattr__(self, name: str) -> NoReturn:
        raise TraceError(f"a draw from a Generator argument ({name}) {_ADVICE}")


def guard_generator(value: object) -> object:
    """A stand-in that refuses to draw if `value` is a NumPy Generator, else the value itself."""
    return _UntraceableGenerator() if hasattr(type(value), "bit_generator") else value


@contextmanager
def warning_of_global_draws(stacklevel: int) -> Iterator[None]:
    before = _global_state()
    yield
    if before != _global_state():
        message = f"a draw from NumPy's global random state while tracing {_ADVICE}"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 2)


def _global_state() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
