"""Guards against random draws while tracing, which would freeze into constants."""

import pickle
import sys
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
    after = _global_state()
    if after is not None and after != (before or _initial_state()):
        message = f"a draw from NumPy's global random state while tracing {_ADVICE}"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 2)


def _global_state() -> bytes | None:
    """None until something imports numpy.random, which takes ten times as long as a trace."""
    if "numpy.random" not in sys.modules:
        return None
    return pickle.dumps(np.random.mtrand.get_bit_generator().state)


def _initial_state() -> bytes:
    generator = np.random.mtrand.get_bit_generator()
    return pickle.dumps(type(generator)(generator.seed_seq).state)  # type: ignore[arg-type]
