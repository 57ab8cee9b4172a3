"""Normalisation over a batch, and over neighbouring channels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext.core.convert import as_target
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin, check_target
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal, product
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Apply, Expression, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import check_images
from mgbcore.nn.box_sum import BoxSum
from mgbcore.ops.copies import ascontiguous, converted
from mgbcore.ops.creation import asarray
from mgbcore.ops.dtypes import WIDE_FLOATS
from mgbcore.ops.elementwise.ufuncs import sqrt
from mgbcore.ops.gradients import stop_gradient
from mgbcore.ops.operands import as_floats, as_integer, as_number, widened
from mgbcore.ops.reductions.base import rounded
from mgbcore.ops.reductions.statistics import Mean, Var
from mgbcore.ops.shapes import lengths_of

_BATCH_AXES = (0, 2, 3)


@record
class BatchNorm(Builtin):
    """`(x - centre) * factor + offset`, from vectors over the channels. The offset is optional.

    Folding the centre into the offset would lose the digits of values that lie far from zero.
    """

    training: bool
    inputs = ("x", "centre", "factor", "*offset")
    keeps_format = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        x, *vectors = inputs
        check_images(self.name, x, None, least=0)
        if x.dtype not in WIDE_FLOATS or any(vector.dtype != x.dtype for vector in vectors):
            raise TypeError(f"batch_norm: all must be float32, or all float64; got {inputs}")
        fit = all(may_be_equal(vector.shape, x.shape[1:2]) for vector in vectors)
        if len(vectors) not in (2, 3) or not fit:
            raise ValueError(
                f"batch_norm: 2 or 3 vectors with a value for each channel of {x.shape} are "
                f"needed, got {vectors}"
            )
        if self.training and product(x.shape[:1] + x.shape[2:]) in (0, 1):
            raise ValueError(
                f"batch_norm: training needs more than 1 value in each channel, got shape {x.shape}"
            )
        return Spec(x.shape, x.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        value: Expression = inputs[0]
        for ufunc, vector in zip((np.subtract, np.multiply, np.add), inputs[1:], strict=False):
            column: TensorLayout = vector.layout.dimshuffle((0, -1, -1))
            value = Apply(ufunc, (value, vector.viewed(column)), result.dtype)
        return [Map(result, value)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        x, centre, factor = inputs[:3]
        total = upstream.sum(_BATCH_AXES)
        by_factor = (upstream * (x - centre[:, None, None])).sum(_BATCH_AXES)
        return [upstream * factor[:, None, None], -total * factor, by_factor, total][: len(inputs)]


def batch_norm(
    inp: ArrayLike,
    /,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    training: bool = False,
    momentum: float = 0.9,
    eps: float = 1e-5,
    inplace: bool = True,
) -> Any:
    """`(inp - mean) / sqrt(var + eps) * weight + bias`, for each channel of (N, C, H, W) images.

    Inference uses the running statistics. Training uses those of the batch, and moves the running
    ones towards them: in place, or without `inplace` by returning (out, new_mean, new_var).
    """
    given = as_floats("batch_norm", "inp", inp)
    check_images("batch_norm", given, None, least=0)
    x = widened(given)
    named = {"running_mean": running_mean, "running_var": running_var}
    missing = [label for label, value in named.items() if value is None]
    if missing and not (training and len(missing) == 2):
        raise ValueError(
            f"batch_norm: inference needs both running statistics, and training both or neither; "
            f"got no {' and no '.join(missing)}"
        )
    kept = as_number("batch_norm", "momentum", momentum, x.dtype)
    floor = as_number("batch_norm", "eps", eps, x.dtype)
    if isinstance(kept, float) and not 0 <= kept <= 1:
        raise ValueError(f"batch_norm: momentum must be from 0 to 1, got {momentum}")
    if isinstance(floor, float) and not floor >= 0:
        raise ValueError(f"batch_norm: eps must not be negative, got {eps}")
    running = [_per_channel(label, value, x) for label, value in named.items() if not missing]

    def vector(values: Tensor) -> Tensor:
        # The reshape also checks open lengths, which arithmetic would broadcast.
        return converted(values.reshape([lengths_of(x)[1]]), x.dtype, copy=False)

    if training:
        centre = Mean(_BATCH_AXES, True, x.dtype)(x)
        mean, var = centre[0, :, 0, 0], Var(_BATCH_AXES, False, x.dtype, 0.0)(x, centre)
    else:
        mean, var = (vector(stop_gradient(values)) for values in running)
    gain = 1 if weight is None else vector(_per_channel("weight", weight, x))
    offset = [] if bias is None else [vector(_per_channel("bias", bias, x))]
    out = rounded(
        BatchNorm(bool(training))(x, mean, gain / sqrt(var + floor), *offset), given.dtype
    )
    if not (training and running):
        return out
    count = math.prod(lengths_of(x)[axis] for axis in _BATCH_AXES)
    unbiased = var * asarray(count / (count - 1), dtype=x.dtype)
    updated = [
        _moving_average(old, new, kept) for old, new in zip(running, (mean, unbiased), strict=True)
    ]
    if not inplace:
        return out, *updated
    _store([as_target(value, "batch_norm") for value in named.values()], updated)
    return out


def _per_channel(label: str, value: ArrayLike, x: Tensor) -> Tensor:
    values, channels = as_floats("batch_norm", label, value), x.shape[1]
    if not any(may_be_equal(values.shape, shape) for shape in ((channels,), (1, channels, 1, 1))):
        raise ValueError(
            f"batch_norm: {label} must have shape (C,) or (1, C, 1, 1) for inp of shape {x.shape}, "
            f"got {values.shape}"
        )
    return values


def _moving_average(old: Tensor, new: Tensor, kept: float | Tensor) -> Tensor:
    blend = kept * widened(stop_gradient(old)) + (1 - kept) * new.reshape(lengths_of(old))
    return converted(blend, old.dtype, copy=False)


def _store(targets: list[Tensor], values: list[Tensor]) -> None:
    """Updates the running statistics. It checks all targets first, so an error changes none."""
    for target in targets:
        if not target._is_traced:
            check_target("batch_norm", target.layout)
    try:
        for target, value in zip(targets, values, strict=True):
            target[...] = stop_gradient(value)
    except TraceError as error:
        raise TraceError(
            "batch_norm: a trace cannot update running statistics that are its arguments, or that "
            "it captured. Pass inplace=False, and return the new ones"
        ) from error


def local_response_norm(
    inp: ArrayLike, /, kernel_size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> Tensor:
    """`inp * (k + alpha * S) ** -beta`, where S sums squares over `kernel_size` channels."""
    name = "local_response_norm"
    given, size = as_floats(name, "inp", inp), as_integer(name, "kernel_size", kernel_size)
    check_images(name, given, None, least=0)
    if size < 1 or size % 2 == 0:
        raise ValueError(f"{name}: kernel_size must be odd and positive, got {size}")
    x = widened(given)
    floor, gain, power = (
        as_number(name, label, value, x.dtype)
        for label, value in (("k", k), ("alpha", alpha), ("beta", beta))
    )
    radius = size // 2 if x.shape[1] is None else min(size // 2, x.shape[1])
    scaled = x * (floor + gain * BoxSum(radius, (1,))(x * x)) ** -power
    return rounded(ascontiguous(scaled), given.dtype)
