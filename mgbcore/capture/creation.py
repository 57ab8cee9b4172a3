"""Rules for the functions that allocate arrays, or convert their argument to one."""

import enum
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.capture.signatures import Growth, Rule
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import integers
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import method_named
from mgbcore.capture.indexing import assign_to_view
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.spec import Shape
from mgbcore.kernels.expression import DType, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.numpy_api.protocols import array_function
from mgbcore.ops import creation
from mgbcore.ops.copies import FullLike, as_order, axis_order

ON_HOST = as_tensor(np.zeros(()))  # for NumPy's `like=`
_NOTHING = slice(0)
_SHAPE_FIRST = 0, "shape"
_ITEM = np.zeros(1, bool)
_UNSET = object()
_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


class Unfilled(FullLike, abstract=True):
    """Allocates a result and leaves it uninitialised."""

    name: ClassVar[str] = "empty"

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return []


def _allocated(like: Any, dtype: DType, order: Shape, is_zeroed: bool) -> Any:
    """Only `like`'s shape matters. It is an operand so that the signature holds no lengths."""
    allocate = np.zeros if is_zeroed else np.empty
    if order == tuple(range(like.ndim)):
        return allocate(like.shape, dtype)
    return allocate([like.shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def _allocated_in_trace(like: Tensor, dtype: DType, order: Shape, is_zeroed: bool) -> Tensor:
    return apply((FullLike if is_zeroed else Unfilled)(dtype, order), like, np.zeros((), dtype))


_ALLOCATE = Rule(
    "np.empty", _allocated, _allocated_in_trace, is_elementwise=True, result_kind=Kind.ARRAY
)


def _filled(deferrer: Deferring, shape: Shape, dtype: Any, order: Shape, value: Any) -> Any:
    if any(length < 0 for length in shape):
        return NotImplemented  # `np.ndarray` would take -1 for the length of its buffer
    like = np.ndarray(shape, bool, _ITEM, strides=(0,) * len(shape))
    is_zeroed = type(value) is int and value == 0
    array = deferrer.defer(_ALLOCATE, like, np.dtype(dtype), order, is_zeroed)
    if array is NotImplemented or is_zeroed or value is _UNSET:
        return array
    return NotImplemented if assign_to_view(deferrer, array, value) is NotImplemented else array


def _full(
    deferrer: Deferring, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *,
    device: Any = None, like: Any = None,
) -> Any:  # fmt: skip
    if device not in (None, "cpu") or order not in ("C", "F") or fill_value is None:
        return NotImplemented
    lengths = integers(shape, "shape")
    if dtype is None:
        dtype = fill_value.dtype if hasattr(fill_value, "dtype") else np.asarray(fill_value).dtype
    if isinstance(like, Tensor):
        value = 0 if fill_value is _UNSET else fill_value
        return deferrer.defer(_FULL_TENSOR, lengths, value, np.dtype(dtype), order, like.device)
    forwards = tuple(range(len(lengths)))
    return _filled(deferrer, lengths, dtype, forwards[:: 1 if order == "C" else -1], fill_value)


def _full_tensor(shape: Shape, value: Any, dtype: DType, order: str, device: Any) -> Tensor:
    return creation.filled(creation.shaped(shape), value, dtype, order, device)


_FULL_TENSOR = Rule("np.full", _full_tensor, is_ours=True, sizes=_SHAPE_FIRST)


def _constant(
    value: Any, deferrer: Deferring, shape: Any, dtype: Any = None, order: str = "C", **others: Any
) -> Any:
    return _full(deferrer, shape, value, np.float64 if dtype is None else dtype, order, **others)


def _full_like(
    deferrer: Deferring, a: Any, fill_value: Any, dtype: Any = None, order: str = "K",
    subok: bool = True, shape: Any = None, *, device: Any = None,
) -> Any:  # fmt: skip
    layout = layout_of(a) if isinstance(a, np.ndarray | np.generic | Tensor) else None
    if layout is None or type(a) is np.memmap or device not in (None, "cpu") or fill_value is None:
        return NotImplemented
    lengths = tuple(layout.shape) if shape is None else integers(shape, "shape")
    dtype, letter = layout.dtype if dtype is None else dtype, as_order(order)
    if isinstance(a, Tensor):
        value = 0 if fill_value is _UNSET else fill_value
        keywords = {} if shape is None else {"shape": lengths}
        return deferrer.defer(_FULL_LIKE_TENSOR, a, value, np.dtype(dtype), letter, **keywords)
    if len(lengths) == layout.ndim:
        return _filled(deferrer, lengths, dtype, axis_order(letter, layout), fill_value)
    return _full(deferrer, lengths, fill_value, dtype, "C" if letter == "K" else letter)


_FULL_LIKE_TENSOR = Rule("np.full_like", np.full_like)


def _constant_like(value: Any, deferrer: Deferring, a: Any, *args: Any, **kwargs: Any) -> Any:
    return _full_like(deferrer, a, value, *args, **kwargs)


def _converted_in_trace(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Converts on the device of a tensor argument, and otherwise on the host."""
    return array_function(
        args[0] if isinstance(args[0], Tensor) else ON_HOST, function, (), args, kwargs
    )


def _conversion(
    rule: Rule, deferrer: Deferring, *args: Any, like: Any = None, **kwargs: Any
) -> Any:
    if isinstance(like, Tensor):
        return NotImplemented
    if isinstance(kwargs.get("copy"), enum.Enum):  # as array-api-compat passes it
        kwargs["copy"] = _COPY_MODES[kwargs["copy"].name]
    return deferrer.defer(rule, *args, **kwargs)


def _cast(kind: type, deferrer: Deferring, value: Any) -> Any:
    """Handles a call of a scalar type, such as `np.float32(x)`."""
    if not isinstance(value, np.ndarray | np.generic):
        return NotImplemented
    if value.dtype == kind and value.ndim:
        return value
    cast = deferrer.apply(method_named("astype"), value, kind)
    return cast if value.ndim else deferrer.index(cast, ())


def _rules() -> dict[Any, Rule]:
    def rule(function: Any, handler: Callable[..., Any], growth: Growth) -> tuple[Any, Rule]:
        return function, Rule(
            f"np.{function.__name__}", handler=handler, growth=growth, written=_NOTHING
        )

    rules = [
        rule(np.full, _full, Growth.BY_SHAPE),
        rule(np.full_like, _full_like, Growth.BY_BROADCASTING),
    ]
    for name, value in (("empty", _UNSET), ("zeros", 0), ("ones", 1)):
        constant, like = getattr(np, name), getattr(np, f"{name}_like")
        rules.append(rule(constant, partial(_constant, value), Growth.BY_SHAPE))
        rules.append(rule(like, partial(_constant_like, value), Growth.BY_BROADCASTING))
    for function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray):
        traced = partial(_converted_in_trace, function)
        inner = Rule(f"np.{function.__name__}", function, traced, result_kind=Kind.ARRAY)
        rules.append(rule(function, partial(_conversion, inner), Growth.BY_BROADCASTING))
    for kind in {np.dtype(code).type for code in "?bhilBHILefdFD"}:
        rules.append(rule(kind, partial(_cast, kind), Growth.BY_BROADCASTING))
    for ours in (creation.empty, creation.full, creation.ones, creation.zeros):
        name, growth = f"mg.{ours.__name__}", Growth.BY_SHAPE
        rules.append(
            (
                ours,
                Rule(name, ours, growth=growth, is_ours=True, written=_NOTHING, sizes=_SHAPE_FIRST),
            )
        )
    for left_to_numpy in (np.arange, np.eye, np.identity):
        rules.append(rule(left_to_numpy, lambda *args, **kwargs: NotImplemented, Growth.NEVER))
    return dict(rules)


RULES = _rules()
