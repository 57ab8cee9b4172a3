"""NumPy's two dispatch protocols. What we lack runs in NumPy, on views of the same memory."""

import inspect
import operator
from collections import deque
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._errors import TraceError
from mgbcore._ext.capture.containers import leaves
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.tensor import Tensor, has_own_ufuncs
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.kernels.device import CPU
from mgbcore.numpy_api import ufunc_calls
from mgbcore.ops.elementwise.base import UFUNCS, Ufunc

_UFUNC_FORMS: dict[str, Callable[..., Any]] = {
    "__call__": ufunc_calls.call,
    "outer": ufunc_calls.outer,
}


@cache
def _families() -> ModuleType:
    """Imports the families on first use, since they would add a tenth to the package's import."""
    return import_module("mgbcore.numpy_api.families")


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if any(map(has_own_ufuncs, (*inputs, *kwargs.get("out", ())))):
        return _run_in_numpy(function, inputs, kwargs)
    operators = ufunc_calls.operators_of(ufunc) if method in _UFUNC_FORMS else ()
    if operators and ufunc not in UFUNCS:
        is_on_gpu = any(map(_is_on_gpu, (*inputs, *kwargs.get("out", ()))))
        if is_on_gpu and _lacks_gpu_kernel(operators[0], inputs):
            return _run_in_numpy(function, inputs, kwargs)
        if len(operators) > 1 and not is_on_gpu and current_trace() is None:
            return _all_results_at_once(function, inputs, kwargs)
    if method == "__call__" and len(operators) == 1 and kwargs.keys() <= {"out"}:
        (out,) = kwargs.get("out", (None,))
        result = apply(operators[0], *inputs, out=out)
        return result if out is None else out
    if len(kwargs.get("out", ())) == 1:
        (kwargs["out"],) = kwargs["out"]
    if operators:
        result = _run_ours(_UFUNC_FORMS[method], (operators, *inputs), kwargs)
    else:
        result = _run_ours(_families().FUNCTIONS.get(function), inputs, kwargs)
    if result is not NotImplemented:
        return result
    if method == "at":
        as_target(inputs[0], f"{ufunc.__name__}.at")  # NumPy would write to read-only memory
    return _run_in_numpy(function, inputs, kwargs)


def _is_on_gpu(value: Any) -> bool:
    return isinstance(value, Tensor) and value.device is not CPU


def _lacks_gpu_kernel(ours: Ufunc, inputs: tuple[Any, ...]) -> bool:
    """Whether the call must run in NumPy. A traced one cannot, so for that it raises."""
    dtypes = [x.dtype for x in ours.coerce(*inputs)]
    if ours.runs_on_gpu(*dtypes):
        return False
    if any(isinstance(x, Tensor) and x._is_traced for x in inputs):
        raise TraceError(
            f"{ours.name} has no GPU kernel for {', '.join(map(str, dtypes))}. "
            "Move its operands with to_device('cpu')"
        )
    return True


def _all_results_at_once(
    function: Callable[..., Any], inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """An eager call of each result's operator would run the ufunc's loop again."""
    with np.errstate(all="ignore"):
        results = _run_in_numpy(function, inputs, kwargs)
    made = [as_tensor(x)[()] if isinstance(x, np.generic) else as_tensor(x) for x in results]
    outs = kwargs.get("out", [None] * len(made))
    return tuple(new if out is None else out for new, out in zip(made, outs, strict=True))


def divmod_operator(left: Any, right: Any) -> Any:
    return array_ufunc(left, np.divmod, "__call__", left, right)


def array_function(
    self: Tensor,
    function: Callable[..., Any],
    types: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    # NumPy's Python wrappers pass `_NoValue` for a keyword that their caller left out.
    kwargs = {name: x for name, x in kwargs.items() if x is not vars(np)["_NoValue"]}
    if any(map(_has_own_functions, types)):
        return _run_in_numpy(function, args, kwargs)
    if kwargs.get("device", "") is None:
        del kwargs["device"]  # some creation functions pass on their default
    keywords = {"device": self.device, **kwargs} if function in _families().TAKE_LIKE else kwargs
    result = _run_ours(_families().implementation_of(function), args, keywords)
    if result is not NotImplemented:
        return result
    return _run_in_numpy(function, args, kwargs)


def _has_own_functions(kind: Any) -> bool:
    is_ours = issubclass(kind, Tensor) or hasattr(kind, "__cuda_array_interface__")
    return not is_ours and kind.__array_function__ is not np.ndarray.__array_function__


def operate_in_numpy(name: str, left: Any, right: Any) -> Any:
    """Applies a Python operator with tensors as NumPy arrays, for another library's operand."""
    function = divmod if name == "__divmod__" else getattr(operator, name)
    return _run_in_numpy(function, (left, right), {})


def _run_ours(
    ours: Callable[..., Any] | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Calls our version, or returns NotImplemented if we have none for this form of the call."""
    if ours is None or not _accepts(ours, len(args), *kwargs):
        return NotImplemented
    result = ours(*args, **kwargs)
    position = _position_of_out(ours)
    out = args[position] if 0 <= position < len(args) else kwargs.get("out")
    return result if out is None or result is NotImplemented or type(result) is tuple else out


def as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """The method of Tensor that means the same as a NumPy function."""

    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return array_function(self, function, (), (self, *args), kwargs)

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


@lru_cache(maxsize=1024)
def _position_of_out(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    return names.index("out") if "out" in names else -1


@lru_cache(maxsize=1024)
def _accepts(function: Callable[..., Any], positional_count: int, *keywords: str) -> bool:
    try:
        inspect.signature(function).bind(*range(positional_count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def written_name(function: Any) -> str:
    """A function's name as a user writes it: np.linalg.svd, np.add.reduceat, or SciPy's erf."""
    name: str = function.__name__
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{written_name(ufunc)}.{name}"
    if getattr(np, name, None) is function:
        return f"np.{name}"
    package, *modules = (getattr(function, "__module__", None) or "").split(".")
    parts = ["np" if package == "numpy" else package, *modules]
    return ".".join([*(part for part in parts if part and not part.startswith("_")), name])


def _run_in_numpy(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    given = args
    # NumPy finds tensors in any sequence, and would hand the call back for ever.
    args = tuple(list(x) if isinstance(x, deque | list) and _holds_tensor(x) else x for x in args)
    structure, arrays = trees.flatten((args, kwargs))
    if any(isinstance(array, Tensor) and array._is_traced for array in arrays):
        form = f" with {', '.join(f'{keyword}=' for keyword in kwargs)}" if kwargs else ""
        raise TraceError(
            f"{written_name(function)}{form} cannot be traced. Write it with the operators that "
            "can, or use mg.compile, which leaves it to NumPy"
        )
    on_host = [_on_host(array) if isinstance(array, Tensor) else array for array in arrays]
    # NumPy may write to any argument, and from a GPU it gets only a copy.
    copies = [
        (array, view, view.tobytes())
        for array, view in zip(arrays, on_host, strict=True)
        if isinstance(array, Tensor) and array.device is not CPU
    ]
    args, kwargs = trees.unflatten(structure, on_host)
    # A container without tensors goes in as it is, since a callback may write to it.
    args = tuple(new if _holds_tensor(old) else old for old, new in zip(given, args, strict=True))
    result = function(*args, **kwargs)
    for array, view, before in copies:
        if view.tobytes() != before:
            array[...] = view
    # `array += tensor` and `out=tensor` must give back the object that was passed.
    return next((x for x, view in zip(arrays, on_host, strict=True) if view is result), result)


def _holds_tensor(value: Any) -> bool:
    items = list(value) if isinstance(value, deque) else value
    return any(isinstance(leaf, Tensor) for leaf in leaves(items))


def _on_host(x: Tensor) -> NDArray[Any]:
    return x.numpy() if x.device is CPU or not x._writable else x.to_device(CPU).numpy()
