"""Rules for arrays' attributes, for the views that are made most often, and for Tensor's extras."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.capture.signatures import Growth, Rule
from mgbcore._ext.capture.stand_ins import (
    are_surely_apart,
    is_pending,
    is_writable,
    view_of,
    view_within,
)
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.core import axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins import hooks
from mgbcore._ext.twins.watcher import call_unwatched, current_watcher, method_named
from mgbcore.capture.indexing import assign_to_view
from mgbcore.dispatch.apply import apply
from mgbcore.kernels.device import CPU
from mgbcore.numpy_api import memory
from mgbcore.ops.copies import NO_VIEW, Copy
from mgbcore.ops.elementwise import complex_parts as parts
from mgbcore.ops.routines import memory_views
from mgbcore.tracing.flags import Flags

_NOTHING = slice(0)


def must_record(deferrer: Deferring) -> bool:
    """Whether a call is to be deferred even though NumPy would make it faster."""
    return deferrer.insists or deferrer.records_all or bool(deferrer.tapes)


def _is_pending_array(x: Any) -> bool:
    return is_pending(x) and not isinstance(x, np.generic)


def _transposed(deferrer: Deferring, x: Any, /, *order: Any) -> Any:
    if not _is_pending_array(x):
        return x if is_pending(x) and not order else NotImplemented
    given = order[0] if len(order) == 1 else order or None
    return view_of(x, axes.permuted(layout_of(x), range(x.ndim)[::-1] if given is None else given))


def _matrices_transposed(deferrer: Deferring, x: Any) -> Any:
    return _transposed(deferrer, x, *range(x.ndim - 2), -1, -2)


def _reshaped(
    deferrer: Deferring, x: Any, /, *shape: Any, order: str = "C", copy: bool | None = None
) -> Any:
    """Copies if it must, and then makes a view, so that no signature holds the new lengths."""
    if order not in ("C", "F") or not shape or not isinstance(x, np.ndarray | np.generic | Tensor):
        return NotImplemented
    lengths = shape[0] if len(shape) == 1 else shape
    if order == "F":
        reversed_lengths = np.atleast_1d(lengths).tolist()[::-1]
        turned = _reshaped(deferrer, deferrer.apply(np.transpose, x), reversed_lengths, copy=copy)
        return turned if turned is NotImplemented else deferrer.apply(np.transpose, turned)
    if isinstance(x, np.generic):
        if lengths == ():
            return NotImplemented
        x = deferrer.apply(np.asarray, x)
    layout = layout_of(x)
    if layout is None:
        return NotImplemented
    if layout.try_reshape(lengths) is None or copy:
        if copy is False:
            return NotImplemented
        copied = (
            deferrer.defer(_COPY_FOR_RESHAPE, x)
            if not copy and type(x) is not np.memmap
            else NotImplemented
        )
        x = deferrer.apply(method_named("copy"), x) if copied is NotImplemented else copied
    if not is_pending(x):
        return call_unwatched(x.reshape, lengths)
    return view_of(x, layout_of(x).try_reshape(lengths))


def _copy_for_reshape(x: Tensor) -> Tensor:
    return apply(Copy(None, "C", NO_VIEW), x)


_COPY_FOR_RESHAPE = Rule("x.reshape", method_named("copy"), _copy_for_reshape)


def _reshape_function(
    deferrer: Deferring, a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None
) -> Any:
    return _reshaped(deferrer, a, shape, order=order, copy=copy)


def _part(position: int, deferrer: Deferring, x: Any) -> Any:
    if not is_pending(x):
        return NotImplemented
    if x.dtype.kind != "c":
        return deferrer.defer(_IMAGINARY_ZEROS, x) if position else x
    layout = layout_of(x)
    halves = TensorLayout(
        layout.shape, np.finfo(layout.dtype).dtype, [2 * stride for stride in layout.stride]
    )
    view = view_of(x, halves, position)
    return deferrer.index(view, ()) if isinstance(x, np.generic) else view


_IMAGINARY_ZEROS = Rule("np.imag", np.imag)


def _our_part(position: int, deferrer: Deferring, x: Any) -> Any:
    return _part(position, deferrer, _as_tensor_view(x))


def _set_part(deferrer: Deferring, x: Any, name: str, value: Any) -> Any:
    is_array = isinstance(x, np.ndarray | Tensor)
    if not (is_array and (name == "real" or (name == "imag" and x.dtype.kind == "c"))):
        return NotImplemented
    part = _part(name == "imag", deferrer, x) if is_pending(x) else getattr(x, name)
    return assign_to_view(deferrer, part, value)


def _viewed_as(deferrer: Deferring, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_pending(x):
        return NotImplemented
    dtype = memory.dtype_of_view(x.dtype, *args, **kwargs)
    if np.empty(0, x.dtype).view(*args, **kwargs).dtype is not dtype:
        return NotImplemented  # it is another name for that dtype, which the result would keep
    if dtype.itemsize != x.itemsize and not must_record(deferrer):
        return NotImplemented  # a program would copy the items to read them, and NumPy need not
    kind = Kind.TENSOR if isinstance(x, Tensor) else Kind.ARRAY
    view = view_within(x, memory_views.layout_as(layout_of(x), dtype), kind, True)
    if view is None:
        return NotImplemented
    return deferrer.index(view, ()) if isinstance(x, np.generic) else view


def _as_strided(
    deferrer: Deferring, x: Any, shape: Any = None, strides: Any = None, subok: bool = False,
    writeable: bool = True,
) -> Any:  # fmt: skip
    """A view that would reach outside a pending value is left to NumPy, with its own memory."""
    is_on_gpu = isinstance(x, Tensor) and x.device is not CPU
    if not (_is_pending_array(x) or is_on_gpu):
        return NotImplemented
    if (layout := memory.strided_layout(x, shape, strides)) is None:
        return NotImplemented
    if not is_pending(x):
        return memory_views.as_strided(x, layout, bool(writeable))
    view = view_within(x, layout, Kind.TENSOR if is_on_gpu else Kind.ARRAY, bool(writeable))
    return NotImplemented if view is None else view


def _shares_memory(deferrer: Deferring, one: Any, other: Any, /) -> Any:
    return False if are_surely_apart(one, other) else NotImplemented


def _flags(deferrer: Deferring, x: Any) -> Any:
    is_array = isinstance(x, np.ndarray)
    return Flags(layout_of(x), is_writable(x), x) if is_array else NotImplemented


# Tensor's extras, which work on any array


def _as_tensor_view(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x
    return view_of(x, layout_of(x), 0, Kind.TENSOR) if is_pending(x) else as_tensor(x)


def _extra(name: str, deferrer: Deferring, x: Any) -> Any:
    if isinstance(x, Tensor):
        return NotImplemented
    return hooks.attribute(_as_tensor_view(x), name)


def _to_device(deferrer: Deferring, x: Any, device: Any, /, **kwargs: Any) -> Any:
    if isinstance(x, Tensor):
        return deferrer.defer(_TO_DEVICE, x, device, **kwargs)
    if isinstance(device, str) and device == "cpu" and not kwargs:
        return x
    return deferrer.apply(method_named("to_device"), _as_tensor_view(x), device, **kwargs)


_TO_DEVICE = Rule("x.to_device", method_named("to_device"), is_ours=True)


class At:
    """`x.at` in watched code."""

    def __init__(self, x: Any, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._x, key)

    def __getattr__(self, name: str) -> Callable[[Any], Any]:
        if name not in ("set", "add", "max", "min"):
            raise AttributeError(f"x.at[key] has set, add, max and min; got {name!r}")
        return partial(self._updated, name)

    def _updated(self, name: str, values: Any, /) -> Any:
        deferrer = current_watcher()
        if not isinstance(deferrer, Deferring):
            return _updated(name, self._x, self._key, values)
        return deferrer.apply(_updated, name, self._x, self._key, values)

    __iter__ = None


def _updated(name: str, x: Any, key: Any, values: Any) -> Any:
    return getattr(as_tensor(x).at[key], name)(values)


def _view_rule(
    name: str, handler: Callable[..., Any], growth: Growth = Growth.NEVER, **others: Any
) -> Rule:
    return Rule(name, handler=handler, growth=growth, written=_NOTHING, **others)


RULES: dict[Any, Rule] = {
    "T": _view_rule("x.T", _transposed),
    "mT": _view_rule("x.mT", _matrices_transposed),
    "real": _view_rule("x.real", partial(_part, 0)),
    "imag": _view_rule("x.imag", partial(_part, 1)),
    "flags": _view_rule("x.flags", _flags),
    "at": _view_rule("x.at", lambda deferrer, x: At(x)),
    **{
        name: _view_rule(f"x.{name}", partial(_extra, name))
        for name in ("format", "layout", "physical", "to_format")
    },
    method_named("transpose"): _view_rule("x.transpose", _transposed),
    method_named("reshape"): _view_rule("x.reshape", _reshaped, Growth.BY_BROADCASTING),
    method_named("to_device"): _view_rule("x.to_device", _to_device, Growth.ALWAYS, is_ours=True),
    **{
        method_named(name): Rule(f"x.{name}", method_named(name), is_ours=True, written=_NOTHING)
        for name in ("physical", "to_format")
    },
    method_named("view"): _view_rule("x.view", _viewed_as),
    np.lib.stride_tricks.as_strided: _view_rule("np.lib.stride_tricks.as_strided", _as_strided),
    np.may_share_memory: _view_rule("np.may_share_memory", _shares_memory),
    np.shares_memory: _view_rule("np.shares_memory", _shares_memory),
    setattr: Rule("an assignment", handler=_set_part),
    np.reshape: _view_rule("np.reshape", _reshape_function, Growth.BY_BROADCASTING),
    np.real: _view_rule("np.real", partial(_part, 0)),
    np.imag: _view_rule("np.imag", partial(_part, 1)),
    parts.real: _view_rule("mg.real", partial(_our_part, 0), is_ours=True),
    parts.imag: _view_rule("mg.imag", partial(_our_part, 1), is_ours=True),
    _updated: Rule("x.at", _updated, is_ours=True, written=_NOTHING),
}
