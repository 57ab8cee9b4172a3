"""Random keys: 64 bits drawn on the host, from which an operator derives all its random bits."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Spec

KEY = Spec((), np.uint64)


def is_generator(value: object) -> bool:
    """Tells a Generator without importing numpy.random, which is slow to import."""
    return hasattr(type(value), "bit_generator")


class KeyOfSeed(Builtin):
    """Computes the key of a seed that is a run-time input of a graph."""

    inputs = ("seed",)

    def infer(self, *inputs: Spec) -> Spec:
        (seed,) = inputs
        if seed.dtype.kind not in "iu":
            raise TypeError(f"rng: a seed must be an integer, got {seed.dtype}")
        if seed.shape:
            raise ValueError(f"rng: a traced seed is one number, got shape {seed.shape}")
        return KEY

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        return _next_key(_seeded("rng", int(inputs[0])))


def random_key(name: str, rng: Any) -> Tensor:
    """The key for `rng`: fixed for a seed, drawn from a Generator, or from the system for None."""
    if rng is None or is_generator(rng):
        return draw_key(rng)
    if isinstance(rng, Tensor) and rng._is_traced:
        return apply(KeyOfSeed(), rng)
    generator = _seeded(name, rng.tolist() if isinstance(rng, Tensor | np.ndarray) else rng)
    has_state = isinstance(rng, np.random.BitGenerator | np.random.RandomState)
    return draw_key(generator) if has_state else as_tensor(_next_key(generator))


def draw_key(generator: Any) -> Tensor:
    """Draws a key. In a trace the result is an input, which each call draws anew before it runs."""
    tracer = current_trace()
    return as_tensor(_next_key(generator)) if tracer is None else tracer.draw_key(generator)


def _next_key(generator: Any) -> NDArray[np.uint64]:
    if generator is None:
        # The system's source keeps no state in the process, so forked workers draw different keys.
        return np.frombuffer(os.urandom(8), np.uint64).reshape(())
    return np.asarray(generator.integers(2**64, dtype=np.uint64))


def _seeded(name: str, seed: Any) -> Any:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"{name}: rng must be None, a Generator or a seed, which is an integer >= 0; "
            f"got {seed!r}"
        ) from None
