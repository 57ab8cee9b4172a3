"""Shapes as tensors, and lengths that may be tensors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mgbcore._errors import TraceError
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import integers, integers_or_symbols, normalize_axis
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import Builtin, Shortcut, Value
from mgbcore.dispatch.operator import ArrayLike, DepType
from mgbcore.dispatch.spec import Lengths, Shape, Spec, broadcast_shapes
from mgbcore.kernels.records import record


@record
class ShapeOf(Builtin):
    axis: int | None
    needs: ClassVar = {...: DepType.SHAPE}

    def infer(self, *inputs: Spec) -> Spec:
        ndim = len(broadcast_shapes(self.name, *(x.shape for x in inputs)))
        return Spec((ndim,) if self.axis is None else (), np.int64)

    def infer_value(self, *inputs: Spec) -> NDArray[Any] | None:
        shape = broadcast_shapes(self.name, *(x.shape for x in inputs))
        wanted = shape if self.axis is None else shape[self.axis : self.axis + 1]
        if None in wanted:
            return None
        return np.array(wanted if self.axis is None else wanted[0], np.int64)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        return self.infer_value(*(Spec(x.shape, x.dtype) for x in inputs))

    def shortcut(self, *inputs: Value) -> Shortcut:
        sources = [(x.operator and x.operator.shape_source(*x.inputs)) or x for x in inputs]
        sources = [x for x in sources if x.spec.shape] or sources[:1]
        return None if sources == list(inputs) else (self, sources)


def shape_of(*xs: ArrayLike, axis: int | None = None) -> Tensor:
    """The shape that the tensors broadcast to, or its length along `axis`, as an int64 tensor."""
    tensors = list(map(as_tensor, xs))
    if not tensors:
        raise TypeError("shape_of: at least one tensor is needed")
    if axis is not None:
        axis = normalize_axis(axis, max(x.ndim for x in tensors), "shape_of")
    return apply(ShapeOf(axis), *tensors)


def lengths_of(x: Tensor) -> Lengths:
    """The shape of `x`, with a 0-d tensor in place of each length that a trace does not know."""
    return tuple(shape_of(x, axis=axis) if n is None else n for axis, n in enumerate(x.shape))


def as_lengths(values: Any, name: str) -> Lengths:
    """One integer or several, as ints, and as 0-d tensors where a trace does not know them yet."""
    if current_trace() is None:
        return integers(values, name)
    if isinstance(values, Tensor) and values._is_traced:
        values = [values[index, ...] for index in range(len(values))] if values.ndim else [values]
    if not isinstance(values, list | tuple):
        return integers_or_symbols(values, name)
    return tuple(as_length(value, name) for value in values)


def as_length(value: Any, name: str) -> Any:
    tracer = current_trace()
    if value is None and tracer is not None:
        raise TraceError(
            f"{name} holds None, a length that is not known while tracing. "
            "Write mg.shape_of(x, axis=i) for x.shape[i], or use -1 in a reshape"
        )
    if not (isinstance(value, Tensor) and value._is_traced and tracer is not None):
        return integers_or_symbols([value], name)[0]
    if value.ndim or value.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, got {value!r}")
    known = tracer.constant_value(value)
    return value if known is None else derive(int, known)


def split_lengths(lengths: Lengths) -> tuple[Lengths, Shape, list[Tensor]]:
    """The lengths with None for each tensor, the positions of the tensors, and the tensors."""
    moving = tuple(i for i, length in enumerate(lengths) if isinstance(length, Tensor))
    fixed = tuple(None if i in moving else n for i, n in enumerate(lengths)) if moving else lengths
    return fixed, moving, [lengths[position] for position in moving]


def filled_in(numbers: Sequence[Any], positions: Shape, values: Sequence[Any]) -> Lengths:
    replacements = dict(zip(positions, (derive(int, x) for x in values), strict=True))
    return tuple(replacements.get(position, number) for position, number in enumerate(numbers))
