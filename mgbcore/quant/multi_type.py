"""Elementwise arithmetic on int8 tensors that each have a scale."""

from collections.abc import Callable, Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import broadcast_shapes
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise import ufuncs
from mgbcore.ops.elementwise.rounding import saturated
from mgbcore.ops.elementwise.selection import maximum, minimum, unless
from mgbcore.ops.operands import as_mode, as_number
from mgbcore.quant.activations import ACTIVATIONS

_NAME = "elemwise_multi_type"
_FLOAT32 = np.dtype(np.float32)
_SMALLEST, _LARGEST = float(np.finfo(_FLOAT32).smallest_subnormal), float(np.finfo(_FLOAT32).max)
_CURVES = ("relu", "sigmoid", "tanh", "h_swish")


def _of_sum(activation: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: activation(a + b)


# The number of inputs, and the function of their real values.
MODES: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "qabs": (1, ufuncs.abs),
    "qnegate": (1, ufuncs.negative),
    **{f"q{name}": (1, ACTIVATIONS[name]) for name in _CURVES},
    "qadd": (2, ufuncs.add),
    "qsub": (2, ufuncs.subtract),
    "qmul": (2, ufuncs.multiply),
    "qmin": (2, minimum),
    "qmax": (2, maximum),
    **{f"qfuse_add_{name}": (2, _of_sum(ACTIVATIONS[name])) for name in _CURVES},
    "qfuse_mul_add3": (3, lambda a, b, c: a * b + c),
}


def elemwise_multi_type(
    inps: Sequence[ArrayLike], /, mode: str, scales: Sequence[ArrayLike], out_scale: ArrayLike
) -> Tensor:
    """The function `mode` of the values `inps[i] * scales[i]`, as int8 multiples of `out_scale`."""
    count, function = MODES[as_mode(_NAME, "the mode", mode, MODES)]
    if not isinstance(inps, list | tuple):
        raise TypeError(f"{_NAME}: inps must be a list of tensors, got {type(inps).__name__}")
    is_list = isinstance(scales, list | tuple) or as_tensor(scales).ndim == 1
    if not (is_list and len(inps) == len(scales) == count):
        raise ValueError(
            f"{_NAME}: mode {mode!r} takes {count} inputs and a scale for each, "
            f"got {len(inps)} inputs and the scales {scales!r}"
        )
    tensors = list(map(as_tensor, inps))
    if any(x.dtype != np.int8 for x in tensors):
        raise TypeError(f"{_NAME}: the inputs must be int8, got {[x.dtype.name for x in tensors]}")
    broadcast_shapes(_NAME, *(x.shape for x in tensors))
    *steps, out_step = map(_as_scale, (*scales, out_scale))
    values = [converted(x, _FLOAT32) * step for x, step in zip(tensors, steps, strict=True)]
    return saturated(function(*values) / out_step, np.dtype(np.int8))


def _as_scale(value: ArrayLike) -> ArrayLike:
    scale = as_number(_NAME, "a scale", value, _FLOAT32)
    rule = f"{_NAME}: a scale must be positive and finite in float32"
    is_bad = (scale < _SMALLEST) | (scale > _LARGEST) | (scale != scale)
    return unless(
        is_bad, scale, ValueError, rule if isinstance(scale, Tensor) else f"{rule}, got {scale}"
    )
