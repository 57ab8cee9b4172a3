"""Watches code that is being traced, to catch the calls that NumPy would not hand to a tensor."""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mgbcore._errors import TraceError
from mgbcore._ext.capture.containers import leaves, mapped
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import (
    OPERATORS,
    Watcher,
    call_unwatched,
    current_watcher,
    method_named,
)
from mgbcore.dispatch.apply import current_trace
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.creation import filled
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.routines.memory_views import view_of_memory
from mgbcore.ops.shapes import lengths_of
from mgbcore.tracing.flags import Flags
from mgbcore.tracing.randomness import draw_error
from mgbcore.tracing.trace import Trace
from mgbcore.tracing.traced import TracedTensor
from mgbcore.twins import callees
from mgbcore.twins.callees import CALLEES, EXTRAS

_OPERATORS = {x.function: x for x in OPERATORS.values()}
_WRITE_TO_FIRST = {
    operator.setitem, np.copyto, np.fill_diagonal, np.put_along_axis, method_named("fill"),
    np.place, np.putmask, setattr,
    *(x.function for x in OPERATORS.values() if x.is_in_place),
}  # fmt: skip
_EXACT_FOR_ANY_INTEGER = {
    operator.truediv, operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge,
    np.divide, np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal,
}  # fmt: skip


def watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function so that it runs as a twin when a trace calls it."""
    return functools.partial(_call_watched, function) if callees.KNOWS_THIS_PYTHON else function


def _call_watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outer = current_watcher()
    watcher = TraceWatcher(outer if isinstance(outer, TraceWatcher) else None)
    return mapped(watcher.traced_form, watcher.watch(function, args, kwargs))


class TraceWatcher(Watcher):
    """Runs work on real arrays at once. A new array *joins* the trace when given traced values."""

    def __init__(self, outer: "TraceWatcher | None") -> None:
        super().__init__(CALLEES)
        self._trace = cast(Trace, current_trace())
        # Both tables are keyed by the id of the array that owns the memory.
        self._new = weakref.WeakValueDictionary[int, NDArray[Any]]()
        self._joined: dict[int, tuple[NDArray[Any], Tensor]] = dict(outer._joined) if outer else {}

    def apparent_type(self, array: Any) -> type:
        if not isinstance(array, TracedTensor):
            return type(array)
        if array._is_weak:
            return type(array.dtype.type(0).item())
        return array.dtype.type if array._is_scalar else np.ndarray

    def handle_draw(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "")
        if not (isinstance(function, type) or name in ("default_rng", "seed")):
            raise draw_error(name)
        made = function(*args, **kwargs)
        if not any(hasattr(x, "bit_generator") or hasattr(x, "random_raw") for x in args):
            self._trace.new_generators.append(
                getattr(made, "bit_generator", getattr(made, "_bit_generator", made))
            )
        return made

    def handle_foreign(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module = str(getattr(function, "__module__", None)).partition(".")[0]
        args, kwargs = mapped(self.traced_form, (args, kwargs)) if self._joined else (args, kwargs)
        if module not in ("builtins", "_operator", "mgbcore") and any(_traced_in((args, kwargs))):
            name = getattr(function, "__qualname__", "") or getattr(function, "__name__", function)
            raise TraceError(
                f"{name} is foreign code, and needs the values of a traced array. Write it with "
                "NumPy's functions, or use mg.compile, which runs it between two programs"
            )
        return call_unwatched(function, *args, **kwargs)

    def handle(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = args
        args, kwargs = mapped(self.traced_form, (args, kwargs)) if self._joined else (args, kwargs)
        if function is getattr:
            return _attribute(*args)
        if not any(_traced_in((args, kwargs))):
            return self._note_if_new(call_unwatched(function, *args, **kwargs), (args, kwargs))
        if function is divmod and any(map(_is_weak, args)):
            return tuple(self.handle(x, args, {}) for x in (operator.floordiv, operator.mod))
        if function is len or function is np.shape:
            lengths = _attribute(args[0], "shape")
            return lengths if function is np.shape else lengths[0] if lengths else len(args[0])
        owner = getattr(function, "__self__", None)
        is_at = isinstance(owner, np.ufunc) and function.__name__ == "at"
        if is_at or (function in _WRITE_TO_FIRST and not _is_weak(args[0])):
            args = self._joining(args[0]), *args[1:]
        elif isinstance(function, np.ufunc) and len(args) > function.nin:
            args = *args[: function.nin], *map(self._joining, args[function.nin :])
        if "out" in kwargs:
            kwargs["out"] = mapped(self._joining, kwargs["out"])
        if function in _OPERATORS or isinstance(function, np.ufunc):
            result = _with_weak_numbers(function, args, kwargs)
        else:
            result = self._dispatch(function, args, kwargs)
        return given[0] if function in _WRITE_TO_FIRST and result is args[0] else result

    def _dispatch(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, type) and issubclass(function, np.generic):
            result = converted(args[0], function, copy=False)
            return result if args[0].ndim else result[()]
        if args and type(args[0]) in (np.ndarray, np.memmap):
            args = as_tensor(args[0]), *args[1:]
        module = str(getattr(function, "__module__", ""))
        if not module.startswith(("numpy", "scipy.fft")) or isinstance(function, type):
            return call_unwatched(function, *args, **kwargs)
        if function is np.isscalar:
            return isinstance(args[0], TracedTensor) and (args[0]._is_scalar or args[0]._is_weak)
        like = kwargs.pop("like", None)
        like = like if isinstance(like, Tensor) else next(_traced_in((args, kwargs)))[0]
        try:
            return call_unwatched(like.__array_function__, function, (), args, dict(kwargs))
        except TraceError as refusal:
            python = getattr(function, "_implementation", function)
            if not isinstance(python, FunctionType):
                raise
            try:
                return self.twin_of(python)(*args, **kwargs)
            except (TraceError, AttributeError):
                raise refusal from None

    def _note_if_new(self, result: Any, arguments: Any) -> Any:
        if type(result) is np.ndarray:
            owner = _owner(result)
            given = (x for x in leaves(arguments) if isinstance(x, np.ndarray))
            if owner.flags.owndata and not any(_owner(x) is owner for x in given):
                self._new[id(owner)] = owner
        return result

    def _joining(self, target: Any) -> Any:
        """The traced form of an array that is about to be given traced values."""
        if type(target) is np.ndarray and self._new.get(id(owner := _owner(target))) is owner:
            first = owner.ravel("K")[:1]
            is_uniform = owner.size > 1 and owner.tobytes() == first.tobytes() * owner.size
            x = filled(as_tensor(owner), first[0], None, "K") if is_uniform else copy(owner, "K")
            self._joined[id(owner)] = owner, x
        return self.traced_form(target)

    def traced_form(self, value: Any) -> Any:
        if type(value) is not np.ndarray or id(owner := _owner(value)) not in self._joined:
            return value
        _, x = self._joined[id(owner)]
        if value is owner:
            return x
        view = as_tensor(value)
        offset, misplaced = divmod(value.ctypes.data - owner.ctypes.data, view.itemsize)
        if misplaced or view._address != value.ctypes.data:
            raise TraceError(
                f"an array of {owner.dtype} with traced values is viewed as {value.dtype}, in "
                "items that are misaligned or byte-swapped"
            )
        return view_of_memory(x, view.layout, offset)


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    """The array that owns the memory. `as_strided` puts a non-array in the chain of bases."""
    owner, base = array, array.base
    while base is not None:
        owner = base if isinstance(base, np.ndarray) else owner
        base = getattr(base, "base", None)
    return owner


def _traced_in(value: Any) -> Iterator[tuple[TracedTensor]]:
    """Yields each traced tensor in a tuple, so that `any` does not test the tensor's truth."""
    return ((x,) for x in leaves(value) if isinstance(x, TracedTensor))


def _attribute(array: Any, name: str) -> Any:
    if not isinstance(array, Tensor):
        is_extra = name in EXTRAS and name != "to_device"
        return getattr(as_tensor(array) if is_extra else array, name)
    if name in ("shape", "size", "nbytes") and None in array.shape:
        return mapped(_weakened, lengths_of(array) if name == "shape" else getattr(array, name))
    if name == "flags" and array._is_traced:
        return Flags(array.layout, array._writable, array)
    if callable(getattr(Tensor, name, None)) and name != "__class__":
        return MethodType(method_named(name), array)
    return getattr(array, name)


# Open lengths act as Python's integers do


def _is_weak(value: Any) -> bool:
    return isinstance(value, TracedTensor) and value._is_weak


def _weakened(value: Any) -> Any:
    if isinstance(value, TracedTensor):
        value._is_weak = True
    return value


def _with_weak_numbers(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not any(map(_is_weak, args)):
        return call_unwatched(function, *args, **kwargs)
    is_left_number = _is_weak(args[0]) or not isinstance(args[0], Tensor | np.ndarray)
    if function in _OPERATORS and is_left_number:  # a number is never updated in place
        function = _OPERATORS[function].pure_function
    if function in _OPERATORS and any(isinstance(x, list | tuple | str) for x in args):
        operator.index(next(filter(_is_weak, args)))  # a repetition needs its value, so this raises
    strong = [x.dtype for x in args if hasattr(x, "dtype") and not _is_weak(x)]
    if not strong:
        result = call_unwatched(function, *args, **kwargs)
        return _weakened(result) if function in _OPERATORS else result
    operands = [_promoted(x, strong, function) if _is_weak(x) else x for x in args]
    return call_unwatched(function, *operands, **kwargs)


def _promoted(number: Tensor, dtypes: list[np.dtype[Any]], function: Any) -> Tensor:
    dtype = np.result_type(*dtypes, number.dtype.type(0).item())
    if dtype.kind in "iu" and dtype != number.dtype:
        if function in _EXACT_FOR_ANY_INTEGER:
            return number
        limits = np.iinfo(dtype)
        is_outside = (number < limits.min) | (number > min(limits.max, np.iinfo(np.int64).max))
        number = unless(is_outside, number, OverflowError, f"a length is out of bounds for {dtype}")
    return converted(number, dtype, copy=False)
