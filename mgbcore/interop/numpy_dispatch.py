"""NumPy's two dispatch protocols. What we lack runs in NumPy, on views of the same memory."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext import trees
from mgbcore._ext.convert import as_target
from mgbcore._ext.tensor import Tensor
from mgbcore.interop import numpy_indexing, numpy_reductions  # noqa: F401 (they register)
from mgbcore.interop.numpy_functions import FUNCTIONS, TAKE_LIKE
from mgbcore.ops import indexing
from mgbcore.ops.apply import apply
from mgbcore.ops.elementwise import UFUNCS

_AT: dict[np.ufunc, Callable[..., None]] = {
    np.add: indexing.add_at,
    np.maximum: indexing.max_at,
    np.minimum: indexing.min_at,
}


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method == "__call__" and ufunc in UFUNCS and kwargs.keys() <= {"out"}:
        (out,) = kwargs.get("out", (None,))
        result = apply(UFUNCS[ufunc], *inputs, out=out)
        return result if out is None else out
    if method == "at" and ufunc in _AT:
        return _AT[ufunc](*inputs)
    if method == "at":
        as_target(inputs[0], f"{ufunc.__name__}.at")  # NumPy would write to read-only memory
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return _run_in_numpy(name, getattr(ufunc, method), inputs, kwargs)


def array_function(
    self: Tensor,
    function: Callable[..., Any],
    types: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    ours = FUNCTIONS.get(function)
    if kwargs.get("device", "") is None:
        del kwargs["device"]  # some creation functions pass on their default
    keywords = {"device": self.device, **kwargs} if function in TAKE_LIKE else kwargs
    if ours is not None and _accepts(ours, len(args), *keywords):
        result = ours(*args, **keywords)
        if result is not NotImplemented:
            out = kwargs.get("out", dict(enumerate(args)).get(_position_of_out(ours)))
            return result if out is None else out
    return _run_in_numpy(function.__name__, function, args, kwargs)


def as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """The method of Tensor that means the same as a NumPy function."""

    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return array_function(self, function, (), (self, *args), kwargs)

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


@lru_cache(maxsize=1024)
def _position_of_out(function: Callable[..., Any]) -> int:
    names = list(inspect.signature(function).parameters)
    return names.index("out") if "out" in names else -1


@lru_cache(maxsize=1024)
def _accepts(function: Callable[..., Any], positional_count: int, *keywords: str) -> bool:
    try:
        inspect.signature(function).bind(*range(positional_count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _run_in_numpy(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    structure, arrays = trees.flatten((args, kwargs))
    if any(isinstance(array, Tensor) and array._is_traced for array in arrays):
        form = f" with {', '.join(f'{keyword}=' for keyword in kwargs)}" if kwargs else ""
        raise TraceError(
            f"np.{name}{form} cannot be traced. Write it with the operators that can, "
            "or call it outside the compiled function"
        )
    views = [array.numpy() if isinstance(array, Tensor) else array for array in arrays]
    args, kwargs = trees.unflatten(structure, views)
    result = function(*args, **kwargs)
    # `array += tensor` and `out=tensor` must give back the object that was passed.
    return next((x for x, view in zip(arrays, views, strict=True) if view is result), result)
