"""Functions that make new tensors. Inside a trace their results are temporaries like any other."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mgbcore._ext.core.convert import as_tensor, share_memory
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.tensor import Tensor, uninitialized
from mgbcore.dispatch.apply import apply, current_trace, derived_tensor, interned
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Axes, DepType
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.device import Device, as_device
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.ops.copies import Copy, FullLike, as_order, ascontiguous, converted, copy
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.elementwise.ufuncs import greater_equal, less_equal
from mgbcore.ops.shapes import as_length, lengths_of
from mgbcore.ops.values import as_values, from_python, without_surplus_axes
from mgbcore.ops.views.axes import dimshuffle
from mgbcore.ops.views.base import broadcast_arrays, broadcast_to

OptionalDType = DTypeLike | None
OptionalDevice = Device | str | None

_NOTHING = as_tensor(np.broadcast_to(False, ()))


def asarray(
    obj: ArrayLike,
    /,
    *,
    dtype: OptionalDType = None,
    device: OptionalDevice = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of an array, a buffer, a number or nested lists, sharing memory where it can.

    `copy=True` always copies. `copy=False` raises ValueError where a copy would be needed.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    shared = obj if isinstance(obj, Tensor) else share_memory(obj)
    if shared is not None and device is not None:
        if as_device(device).gpu != shared.device.gpu:
            if copy is False:
                raise ValueError(f"asarray: going from {shared.device} to {device} needs a copy")
            copy = None
        shared = shared.to_device(device)
    if shared is not None and not copy and (dtype is None or dtype == shared.dtype):
        return shared
    if copy is False:
        raise ValueError(
            "asarray: copy=False needs aligned memory in native byte order, of the dtype asked "
            f"for, with strides that are multiples of the item size; got {_describe(obj)}"
        )
    if shared is None:
        return _owned(from_python(obj, dtype), device)
    return converted(shared, shared.dtype if dtype is None else dtype)


def _describe(obj: object) -> str:
    if isinstance(obj, np.ndarray | Tensor):
        return f"dtype {obj.dtype} with strides {obj.strides}"
    return f"a {type(obj).__name__}"


def _owned(fresh: Tensor | NDArray[Any], device: OptionalDevice) -> Tensor:
    """Values that were just computed on the host, as a tensor that the caller may write to."""
    owned = as_tensor(fresh) if current_trace() is None else copy(fresh, "K")
    return owned.to_device(as_device(device))


def from_dlpack(x: object, /, *, device: OptionalDevice = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of any array that speaks DLPack."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__")
    return asarray(x, device=device, copy=copy)


def filled(
    like: Tensor,
    value: ArrayLike | None,
    dtype: OptionalDType,
    order: str,
    device: OptionalDevice = None,
) -> Tensor:
    """A new tensor with the shape of `like` that holds `value`, or anything if that is None."""
    stored = as_dtype(like.dtype if dtype is None else dtype)
    destination = None if device is None else as_device(device)
    letter = as_order(order)
    if value is None and current_trace() is None:
        layout = Copy(stored, letter).result_layout(like.layout)
        return uninitialized(layout, destination or like.device)
    operator = interned(FullLike, stored, letter, FullLike.reason, destination)
    values = as_values(0 if value is None else value, stored)
    return apply(operator, like, without_surplus_axes(values, like.ndim))


def shaped(shape: Axes | Tensor) -> Tensor:
    """A tensor that has this shape and takes no memory."""
    return broadcast_to(_NOTHING, shape)


def _new(
    shape: Axes, value: ArrayLike | None, dtype: OptionalDType, device: OptionalDevice
) -> Tensor:
    return filled(shaped(shape), value, np.float64 if dtype is None else dtype, "C", device)


def _like(
    x: ArrayLike, value: ArrayLike | None, dtype: OptionalDType, device: OptionalDevice
) -> Tensor:
    return filled(as_tensor(x), value, dtype, "K", device)


def empty(shape: Axes, *, dtype: OptionalDType = None, device: OptionalDevice = None) -> Tensor:
    """A tensor whose values are unspecified; float64 by default."""
    return _new(shape, None, dtype, device)


def zeros(shape: Axes, *, dtype: OptionalDType = None, device: OptionalDevice = None) -> Tensor:
    """A tensor of zeros; float64 by default."""
    return _new(shape, 0, dtype, device)


def ones(shape: Axes, *, dtype: OptionalDType = None, device: OptionalDevice = None) -> Tensor:
    """A tensor of ones; float64 by default."""
    return _new(shape, 1, dtype, device)


def full(
    shape: Axes,
    fill_value: ArrayLike,
    *,
    dtype: OptionalDType = None,
    device: OptionalDevice = None,
) -> Tensor:
    """A tensor that repeats `fill_value`, whose dtype is the default."""
    if dtype is None or fill_value is None:
        dtype = as_tensor(fill_value).dtype
    return _new(shape, fill_value, dtype, device)


def empty_like(
    x: ArrayLike, /, *, dtype: OptionalDType = None, device: OptionalDevice = None
) -> Tensor:
    """Unspecified values with the shape and axis order of `x`."""
    return _like(x, None, dtype, device)


def zeros_like(
    x: ArrayLike, /, *, dtype: OptionalDType = None, device: OptionalDevice = None
) -> Tensor:
    """Zeros with the shape and axis order of `x`."""
    return _like(x, 0, dtype, device)


def ones_like(
    x: ArrayLike, /, *, dtype: OptionalDType = None, device: OptionalDevice = None
) -> Tensor:
    """Ones with the shape and axis order of `x`."""
    return _like(x, 1, dtype, device)


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    *,
    dtype: OptionalDType = None,
    device: OptionalDevice = None,
) -> Tensor:
    """`fill_value`, repeated to the shape and axis order of `x`."""
    if fill_value is None:
        raise TypeError("full_like: the fill value must be a number or an array, got None")
    return _like(x, fill_value, dtype, device)


@record
class Arange(Builtin):
    """`arange` with a start, stop or step that is a traced integer."""

    dtype: DType
    inputs = ("start", "stop", "step")
    needs: ClassVar = {...: DepType.HOST_VALUE}

    def infer(self, *inputs: Spec) -> Spec:
        bounds = [int(x.value) for x in inputs if x.value is not None]
        return Spec([len(range(*bounds)) if len(bounds) == 3 else None], self.dtype)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        return np.arange(*map(int, inputs)).astype(self.dtype, copy=False)


def positions_like(x: Tensor) -> Tensor:
    """A tensor of the shape of `x` that holds each element's row-major position."""
    lengths = lengths_of(x)
    return arange(math.prod(lengths)).reshape(lengths)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: OptionalDType = None,
    device: OptionalDevice = None,
) -> Tensor:
    """Evenly spaced values in [start, stop), or in [0, start) if there is no `stop`."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if any(isinstance(bound, Tensor) and bound._is_traced for bound in bounds):
        bounds = tuple(as_length(bound, "a traced arange") for bound in bounds)
        if any(isinstance(bound, Tensor) for bound in bounds):
            operator = Arange(as_dtype(np.int64 if dtype is None else dtype))
            return apply(operator, *bounds).to_device(as_device(device))
    return _owned(derived_tensor(_evenly_spaced, bounds, dtype), device)


def _evenly_spaced(bounds: tuple[Any, ...], dtype: OptionalDType) -> Tensor:
    return as_tensor(np.arange(*map(_number, bounds), dtype=dtype))


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: OptionalDType = None,
    device: OptionalDevice = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`."""
    return _owned(np.linspace(_number(start), _number(stop), num, endpoint, dtype=dtype), device)


def _number(value: Any) -> Any:
    return value.numpy()[()] if isinstance(value, Tensor) else value


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: OptionalDType = None,
    device: OptionalDevice = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`, which is above the main one if positive."""
    return _owned(
        np.eye(n_rows, n_cols, k, as_dtype(np.float64 if dtype is None else dtype)), device
    )


def meshgrid(*arrays: ArrayLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """One coordinate grid for each vector. With "xy" the first two axes are exchanged."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = (
        dimshuffle(as_tensor(vector).reshape(-1), [0 if axis == own else -1 for axis in axes])
        for own, vector in enumerate(arrays)
    )
    return tuple(map(copy, broadcast_arrays(*lines)))


def tril(x: ArrayLike, /, *, k: int = 0) -> Tensor:
    """The matrices of `x` with zeros above diagonal `k`."""
    x = as_tensor(x)
    return ascontiguous(
        where(less_equal(*_columns_and_diagonal("tril", x, k)), x, np.zeros((), x.dtype))
    )


def triu(x: ArrayLike, /, *, k: int = 0) -> Tensor:
    """The matrices of `x` with zeros below diagonal `k`."""
    x = as_tensor(x)
    return ascontiguous(
        where(greater_equal(*_columns_and_diagonal("triu", x, k)), x, np.zeros((), x.dtype))
    )


def _columns_and_diagonal(name: str, x: Tensor, k: int) -> tuple[ArrayLike, ArrayLike]:
    """Each column's number, and for each row the column where diagonal `k` crosses it."""
    if x.ndim < 2:
        raise ValueError(f"{name}: at least 2 axes are needed, got shape {x.shape}")
    rows, columns = lengths_of(x)[-2:]
    return arange(columns), arange(rows)[:, None] + min(max(k, -(2**62)), 2**62)
