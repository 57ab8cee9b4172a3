"""The table of *rules*, which say how to defer each of NumPy's functions, operators and methods."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.signatures import Growth, Rule
from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import call_unwatched, method_named
from mgbcore.capture import (
    attributes,
    creation,
    elementwise_rules,
    indexing,
    probing,
    routine_rules,
)
from mgbcore.capture.names import name_of
from mgbcore.numpy_api.families import FUNCTIONS, implementation_of
from mgbcore.numpy_api.protocols import array_function
from mgbcore.ops import dtypes, shapes
from mgbcore.ops.copies import reshape
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.movement.rearranging import roll
from mgbcore.ops.views.base import broadcast_to

_NOTHING, _FIRST, _AFTER_TWO = slice(0), slice(1), slice(2, None)
_VIEWS = (
    np.array_split, np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays,
    np.broadcast_to, np.diagonal, np.dsplit, np.expand_dims, np.flip, np.fliplr, np.flipud,
    np.hsplit, np.lib.stride_tricks.sliding_window_view, np.matrix_transpose, np.moveaxis,
    np.rollaxis, np.rot90, np.split, np.squeeze, np.swapaxes, np.transpose, np.unstack, np.vsplit,
)  # fmt: skip
_GROWTH: dict[Any, Growth] = {
    **dict.fromkeys(_VIEWS, Growth.NEVER),
    **dict.fromkeys((np.dot, np.matmul), Growth.BY_MATRICES),
    np.outer: Growth.BY_PRODUCT,
}
_WRITE_TO_FIRST = (np.fill_diagonal, np.nan_to_num, np.place, np.put_along_axis, np.putmask)
_MAY_WARN: tuple[Any, ...] = (
    np.mean, np.std, np.var, np.nanmax, np.nanmean, np.nanmedian, np.nanmin, np.nanstd,
    np.nanvar, *map(method_named, ("mean", "std", "var")),
)  # fmt: skip
# These need an array's shape and dtype, and none of its values.
_METADATA_ONLY = (
    np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.isscalar, np.ndim,
    np.result_type, np.shape, np.size, dtypes.can_cast, dtypes.finfo, dtypes.iinfo,
    dtypes.result_type, shapes.shape_of, method_named("__array_namespace__"),
)  # fmt: skip
_METHODS = (
    "all", "any", "argmax", "argmin", "argsort", "astype", "conj", "conjugate", "copy", "cumprod",
    "cumsum", "dot", "flatten", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round",
    "searchsorted", "std", "sum", "take", "var", "__copy__",
)  # fmt: skip
# The position and the name of an argument that often differs from call to call, and that decides
# no more than lengths and offsets.
_SIZES: dict[Any, tuple[int, str]] = {
    **dict.fromkeys((np.pad, pad), (1, "pad_width")),
    **dict.fromkeys((np.roll, roll), (1, "shift")),
    **dict.fromkeys((broadcast_to, reshape), (1, "shape")),
}


def _sizes_of(function: Any) -> dict[str, Any]:
    return {"sizes": _SIZES[function]} if function in _SIZES else {}


def _may_warn(rule: Rule, deferrer: Deferring, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Leaves to NumPy any reduction that may have too few values, so that it issues its warning.

    Where that depends on the values (NaNs or `where`), a result that is not finite shows it.
    """
    if deferrer.insists or deferrer.tapes or isinstance(x, Tensor):
        return deferrer.defer(rule, x, *args, **kwargs)
    if len(args) > 2:
        return NotImplemented
    if ddof := kwargs.get("ddof", kwargs.get("correction", 0)):
        axis = args[0] if args else kwargs.get("axis")
        count = x.size if axis is None else np.take(x.shape, axis).prod()
        if ddof >= min(count, probing.LONGEST):
            return NotImplemented
    if not ("where" in kwargs or rule.name.startswith("np.nan")):
        return deferrer.defer(rule, x, *args, **kwargs)
    result = NotImplemented if "out" in kwargs else deferrer.defer(rule, x, *args, **kwargs)
    if result is NotImplemented or np.isfinite(deferrer.peek(result, rule.name)).all():
        return result
    return NotImplemented


def _pad(
    rule: Rule, deferrer: Deferring, array: Any, pad_width: Any, *args: Any, **kwargs: Any
) -> Any:
    """Widths in an array decide the result's shape just as those in a list do."""
    if isinstance(pad_width, np.ndarray) and pad_width.dtype.kind == "i":
        pad_width = deferrer.peek(pad_width, "the widths of np.pad").tolist()
    return deferrer.defer(rule, array, pad_width, *args, **kwargs)


def _reduced(ufunc: np.ufunc, x: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    """As `np.nanmax` or `np.nanmin`, but without their warning, which `_may_warn` handles."""
    return ufunc.reduce(x, axis, None, *args, **kwargs)


def _metadata(function: Callable[..., Any], deferrer: Deferring, *args: Any, **kwargs: Any) -> Any:
    return call_unwatched(function, *map(_without_elements, args), **kwargs)


def _without_elements(value: Any) -> Any:
    """An object like the one that a stand-in will become, apart from its elements."""
    if not is_pending(value):
        return value
    item = np.zeros((), layout_of(value).dtype)
    if isinstance(value, np.generic):
        return item[()]
    array = np.broadcast_to(item, value.shape)
    return as_tensor(array) if isinstance(value, Tensor) else array


def _numpy_rules() -> dict[Any, Rule]:
    rules: dict[Any, Rule] = {}
    for function in FUNCTIONS:
        written = _FIRST if function in _WRITE_TO_FIRST else _AFTER_TWO
        growth = _GROWTH.get(function, Growth.BY_BROADCASTING)
        written = _NOTHING if function in _VIEWS else written
        rules[function] = Rule(
            name_of(function), function, growth=growth, written=written, **_sizes_of(function)
        )
    for name in (*_METHODS, "sort", "squeeze", "swapaxes"):
        method = method_named(name)
        growth = Growth.NEVER if name in ("squeeze", "swapaxes") else Growth.BY_BROADCASTING
        written = _FIRST if name == "sort" else slice(1, None)
        rules[method] = Rule(
            name_of(method), method, growth=growth, written=written, follows_first=True
        )
    rules[np.nanmax] = Rule("np.nanmax", partial(_reduced, np.fmax), np.nanmax)
    rules[np.nanmin] = Rule("np.nanmin", partial(_reduced, np.fmin), np.nanmin)
    rules[np.pad] = Rule("np.pad", handler=partial(_pad, rules[np.pad]), written=_NOTHING)
    rules |= routine_rules.RULES
    for function in _MAY_WARN:
        handler = partial(_may_warn, rules[function])
        written = slice(None) if function is np.nanmedian else _AFTER_TWO
        rules[function] = Rule(name_of(function), handler=handler, written=written)
    for function in _METADATA_ONLY:
        handler = partial(_metadata, function)
        rules[function] = Rule(
            name_of(function), handler=handler, growth=Growth.NEVER, written=_NOTHING
        )
    return rules


RULES: dict[Any, Rule] = {
    **_numpy_rules(),
    **elementwise_rules.RULES,
    **attributes.RULES,
    **creation.RULES,
    **indexing.RULES,
}


@lru_cache(maxsize=1024)
def rule_for_ours(function: Callable[..., Any]) -> Rule:
    """The rule for one of mgbcore's own functions, which serves as its own traced form."""
    if (rule := elementwise_rules.rule_for_our_ufunc(function)) is not None:
        return rule
    rule = Rule(name_of(function), function, is_ours=True, **_sizes_of(function))
    return Rule(rule.name, handler=partial(_ours, rule), is_ours=True)


def _ours(rule: Rule, deferrer: Deferring, *args: Any, **kwargs: Any) -> Any:
    """Converts other libraries' arrays to tensors first, since our functions accept them."""
    kwargs = {name: _as_operand(value) for name, value in kwargs.items()}
    return deferrer.defer(rule, *map(_as_operand, args), **kwargs)


def _as_operand(value: Any) -> Any:
    is_own = (
        is_pending(value) or type(value) in (np.ndarray, np.memmap) or isinstance(value, Tensor)
    )
    return as_tensor(value) if not is_own and hasattr(type(value), "__dlpack__") else value


@lru_cache(maxsize=256)
def rule_for_scipy(function: Callable[..., Any]) -> Rule | None:
    """The rule for one of SciPy's functions that we have. Those never hand a call to a tensor."""
    if implementation_of(function) is None:
        return None

    def traced(x: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return array_function(x, function, (), (x, *args), kwargs)

    rule = Rule(name_of(function), function, traced, written=_FIRST)
    return Rule(rule.name, handler=partial(_unless_replaced, rule), written=_FIRST)


def _unless_replaced(rule: Rule, deferrer: Deferring, /, *args: Any, **kwargs: Any) -> Any:
    """Leaves a transform to any backend that has been set in place of SciPy's own."""
    return NotImplemented if _has_backend(rule.plain) else deferrer.defer(rule, *args, **kwargs)


def _has_backend(transform: Callable[..., Any]) -> bool:
    """SciPy lists no backends, but it raises this error if none is left to take a call."""
    try:
        with sys.modules["scipy.fft"].skip_backend("scipy"):
            call_unwatched(transform, np.ones((2, 2)))
    except Exception as error:
        return not isinstance(error, NotImplementedError)
    return True
