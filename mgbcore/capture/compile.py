"""`compile`: a function whose Python runs on every call, and whose array work runs as programs."""

import functools
import inspect
import operator
import os
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple, overload

from mgbcore._ext.capture import stand_ins
from mgbcore._ext.capture.compiled import Call, Verdict, WatchedFunction, look_at, watch
from mgbcore._ext.capture.containers import mapped
from mgbcore._ext.core import trees
from mgbcore._ext.twins.watcher import call_watched
from mgbcore.backends.backend import hand_back
from mgbcore.capture.account import Accountant, Explanation, StrictAccountant
from mgbcore.capture.boundary import in_kind_of, paired_with_out
from mgbcore.capture.deferrer import Deferrer, new_tables
from mgbcore.capture.invocation import Invocation, Rehearsal
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.limits import as_limit
from mgbcore.twins import callees

_POLICIES = ("", "auto", "always", "never")
_EARLY_CALLS = 2


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


def can_watch() -> bool:
    return callees.KNOWS_THIS_PYTHON and stand_ins.CAN_BECOME_REAL


def _policy() -> str:
    policy = os.environ.get("MGBCORE_RECORD", "")
    if policy not in _POLICIES:
        raise ValueError(f"MGBCORE_RECORD must be 'always', 'never' or 'auto'; got {policy!r}")
    if policy != "never" and not can_watch():
        _warn_of_plain_calls()
        return "never"
    return policy


@functools.cache
def _warn_of_plain_calls() -> None:
    warnings.warn(
        "mgbcore.compile does not know this Python's bytecode or this NumPy's objects, so compiled "
        "functions run as they are. A later mgbcore may know them",
        RuntimeWarning,
        stacklevel=5,
    )


class CompiledFunction(WatchedFunction):
    """Called like the function it was made from. `out=` takes arrays shaped like its results."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        strict: bool = False,
        limit: int | None = None,
        policy: str | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._is_strict, self._policy = strict, _policy() if policy is None else policy
        may_step_aside = self._policy == "never" or not (
            self._policy == "always" or strict or limit
        )
        super().__init__(function, new_tables(), _takes_out(function), may_step_aside, limit)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"a compiled function has no attribute {name!r}")
        return getattr(self._function, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name if a module has it under that name. Programs are never pickled."""
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        try:
            is_named = operator.attrgetter(name)(sys.modules[module]) is self
        except (AttributeError, KeyError):
            is_named = False
        if is_named and module != "__main__":
            return name
        function = self._function
        if is_named and isinstance(function, FunctionType):
            # A worker may lack this script, so cloudpickle must get a function to copy, while
            # pickle must still find that function under its own name.
            if "_picklable" not in vars(self):
                self._picklable = _renamed(function, f"{name}._picklable")
            function = self._picklable
        return compile(strict=self._is_strict, memory_limit=self._limit), (function,)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Makes the call, and tells which programs ran, what ended each, and what was left out."""
        name = getattr(self, "__name__", repr(self._function))
        if self._policy == "never":
            self(*args, **kwargs)
            return Explanation(f"{name}: nothing is recorded, so it ran as the plain function")
        return self._account(Invocation, self._is_strict, args, kwargs).explanation(name)

    def plan(self, /, *args: Any, **kwargs: Any) -> MemoryPlan:
        """The memory plan of the largest program of a call with these arguments.

        The function's Python runs, and so does every program but the last, unless a write or a
        value that is kept needs that too.
        """
        if not can_watch():
            raise RuntimeError("plan: mgbcore cannot watch functions on this Python and NumPy")
        return self._account(Rehearsal, True, args, kwargs).largest_plan()

    def cache_info(self) -> CacheInfo:
        """As `functools.lru_cache` gives it. A miss is a recording that had not been met before."""
        cache = self._tables.recordings
        return CacheInfo(cache.hits, cache.misses, cache.maxsize, len(cache))

    def cache_clear(self) -> None:
        """Forgets all recordings and programs, and frees their arenas."""
        self._tables = new_tables()
        self._verdicts.clear()

    def _begin(self, call: Call, verdict: Verdict, arguments: Any, out: Any) -> Invocation:
        if self._policy == "never":
            return Invocation(None, call, arguments, out)
        if self._is_strict:
            watcher: Deferrer = StrictAccountant(self._tables)
            watcher.insists = watcher.records_all = True
        else:
            watcher = Deferrer(
                self._tables, verdict.watched_calls < _EARLY_CALLS, verdict.is_hopeful
            )
            watcher.records_all = self._policy == "always"
        if self._limit is not None:
            watcher.keep_within(self._limit)
        watcher.may_round = not verdict.has_stepped_aside
        return Invocation(watcher, call, arguments, out, verdict)

    def _account(
        self, kind: type[Invocation], insists: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Accountant:
        out = None if self._takes_out else kwargs.pop("out", None)
        watcher = Accountant(self._tables)
        watcher.insists, watcher.records_all = insists, insists or self._policy == "always"
        if self._limit is not None:
            watcher.keep_within(self._limit)
        watch(kind(watcher, look_at(args, kwargs), (args, kwargs), out), self._function)
        return watcher

    def _hand_over(self, call: Call, result: Any, out: Any) -> Any:
        """Converts the result, or writes it to `out`, for a call that ran plain or in another."""
        if out is None:
            return mapped(functools.partial(in_kind_of, call.first), result)
        returned, pairs = paired_with_out(result, out)
        for target, source in pairs:
            call_watched(operator.setitem, target, ..., source)
        hand_back(trees.flatten(returned)[1])
        return returned


def _takes_out(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return True  # a C function has no signature to read, and may well take `out`
    return "out" in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


@overload
def compile(
    function: Callable[..., Any], /, *, strict: bool = False, memory_limit: int | str | None = None
) -> CompiledFunction: ...
@overload
def compile(
    *, strict: bool = False, memory_limit: int | str | None = None
) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(
    function: Any = None, /, *, strict: bool = False, memory_limit: int | str | None = None
) -> Any:
    """Makes a NumPy function run as fused kernels in planned memory, and changes nothing else.

    Its Python runs on every call. With `strict=True`, a call that is not one program raises
    `TraceError`. A `Tensor` result comes back in the kind of the first array argument.
    Apart from its arguments and results, a call takes at most `memory_limit`: bytes, or "64MB".
    """
    limit = as_limit(memory_limit)
    if function is None:
        return functools.partial(compile, strict=strict, memory_limit=limit)
    if not callable(function):
        raise TypeError(f"compile: a function is needed, got {function!r}")
    return CompiledFunction(function, strict=strict, limit=limit)


def _renamed(function: FunctionType, name: str) -> FunctionType:
    parts = function.__code__, function.__globals__, function.__name__, function.__defaults__
    copy = FunctionType(*parts, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, name
    copy.__module__ = "__main__"
    return copy
