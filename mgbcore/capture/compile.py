"""`compile`: a function whose Python runs as ever, and whose array operations run as programs."""

import functools
import inspect
import operator
import os
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple, overload

from mgbcore._errors import Site
from mgbcore._ext import hooks, stand_ins
from mgbcore._ext.compiled import Call, Verdict, WatchedFunction, holds_tensor, look_at, watch
from mgbcore._ext.convert import as_tensor
from mgbcore.capture.account import RETURNED, Accountant, Explanation, StrictAccountant
from mgbcore.capture.boundary import OtherKinds, in_kind_of, paired_with_out
from mgbcore.capture.deferrer import Deferrer, new_tables
from mgbcore.capture.indexing import assign_to_view
from mgbcore.planner.plan import MemoryPlan
from mgbcore.twins import callees
from mgbcore.twins.containers import mapped

_POLICIES = ("", "auto", "always", "never")
# The first calls of a function pay for what later ones reuse, and are judged without those costs.
_EARLY_CALLS = 2


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


def can_watch() -> bool:
    return callees.KNOWS_THIS_PYTHON and stand_ins.can_become_real()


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


class _Invocation:
    """One call of a compiled function, from its arguments to what it returns."""

    verdict: Verdict | None = None
    kinds: OtherKinds | None = None
    is_dry = False  # the last program is only planned

    def __init__(
        self,
        watcher: Deferrer | None,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        out: Any,
    ) -> None:
        self.watcher, self.call, self.args, self.kwargs, self.out = watcher, call, args, kwargs, out
        self.described = watcher.tables.descriptions_made if watcher else 0
        if call.has_other_kinds:
            self.kinds = OtherKinds()
            self.args, self.kwargs = self.kinds.converted((args, kwargs))
            if watcher is not None:
                watcher.vets_methods = self.kinds.has_torch
                watcher.converts_gpu_arrays, watcher.to_callers_kind = (
                    True,
                    self.kinds.for_foreign_code,
                )

    def fail(self) -> None:
        try:
            if self.watcher is not None:
                self.watcher.finish("the function raised")
        finally:
            if self.kinds is not None:
                self.kinds.update_containers(self.call.first)

    def end(self, made: list[Any]) -> Any:
        """The list holds the only reference that we have to the function's result."""
        watcher = self.watcher
        try:
            if self.is_dry:
                return self._plan_last_program(made)
            if self.out is not None:
                made.append(
                    self._write_to_out(made)
                    if watcher is None
                    else watcher.run_own(self._write_to_out, made)
                )
        except BaseException:
            made.clear()
            self.fail()
            raise
        if watcher is not None:
            try:
                watcher.finish(RETURNED)
            except BaseException:
                made.clear()
                self.fail()
                raise
            self._judge(watcher)
        result = made.pop()
        if watcher is not None and watcher.insists:
            (result,) = watcher.realized((result,), RETURNED)
        if self.kinds is not None:
            originals = self.kinds.update_containers(self.call.first)
            return (
                result
                if self.out is not None
                else self.kinds.result(result, self.call.first, originals)
            )
        if self.out is None and holds_tensor(result):
            return mapped(functools.partial(in_kind_of, self.call.first), result)
        return result

    def _write_to_out(self, made: list[Any]) -> Any:
        returned, pairs = paired_with_out(made.pop(), self.out)
        watcher = self.watcher
        if watcher is not None:
            watcher.held_writes, watcher.outs_are_written = [], True
            watcher.insists, insisted = True, watcher.insists
            pairs = [pair for pair in pairs if assign_to_view(watcher, *pair) is NotImplemented]
            watcher.insists = insisted
            watcher.make_held_writes()
        for target, source in pairs:
            target[...] = as_tensor(source)
        return returned

    def _plan_last_program(self, made: list[Any]) -> None:
        watcher = self.watcher
        assert isinstance(watcher, Accountant)
        if (last := watcher.final_walk()) is not None:
            watcher.note_program(*last, [], RETURNED)
        del last
        made.clear()
        watcher.forget_checks()
        watcher.finish(RETURNED)

    def _judge(self, watcher: Deferrer) -> None:
        if not watcher.program_count:
            watcher.tables.count(self.call.classes)
        if isinstance(watcher, StrictAccountant) and watcher.violation is not None:
            raise watcher.violation
        if (verdict := self.verdict) is not None:
            verdict.must_watch |= watcher.has_rounded or watcher.is_needed
            described = watcher.tables.descriptions_made - self.described
            verdict.update(watcher.has_paid(0 if watcher.is_early else described))


class CompiledFunction(WatchedFunction):
    """Called like the function it was made from. `out=` takes arrays shaped like its results."""

    def __init__(
        self, function: Callable[..., Any], *, strict: bool = False, policy: str | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._is_strict, self._policy = strict, _policy() if policy is None else policy
        may_step_aside = self._policy != "always" and not (strict and self._policy != "never")
        super().__init__(function, new_tables(), _has_out_parameter(function), may_step_aside)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where a module has it under that name. Programs are made again after loading."""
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
        return (compile(strict=True) if self._is_strict else compile), (function,)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Makes the call, and tells which programs ran, what ended each, and what was left out."""
        name = getattr(self, "__name__", repr(self._function))
        if self._policy == "never":
            self(*args, **kwargs)
            return Explanation(f"{name}: nothing is recorded, so it ran as the plain function")
        invocation = self._accounted(args, kwargs, insists=self._is_strict)
        watch(invocation, self._function)
        assert isinstance(invocation.watcher, Accountant)
        return invocation.watcher.explanation(name)

    def plan(self, /, *args: Any, **kwargs: Any) -> MemoryPlan:
        """The memory plan of the largest program of a call with these arguments.

        The function's Python runs, and so does every program but the last, unless a write or a
        value that is kept needs that too.
        """
        if not can_watch():
            raise RuntimeError("plan: mgbcore cannot watch functions on this Python and NumPy")
        invocation = self._accounted(args, kwargs, insists=True)
        invocation.is_dry = True
        watch(invocation, self._function)
        assert isinstance(invocation.watcher, Accountant)
        return invocation.watcher.largest_plan()

    def cache_info(self) -> CacheInfo:
        """As `functools.lru_cache` gives it. A miss is a recording that had not been met before."""
        cache = self._tables.recordings
        return CacheInfo(cache.hits, cache.misses, cache.maxsize, len(cache))

    def cache_clear(self) -> None:
        """Forgets all recordings and programs, and frees their arenas."""
        self._tables = new_tables()
        self._verdicts.clear()

    def _begin(
        self, call: Call, verdict: Verdict, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
    ) -> _Invocation:
        if self._policy == "never":
            return _Invocation(None, call, args, kwargs, out)
        if self._is_strict:
            watcher: Deferrer = StrictAccountant(self._tables, self._home)
            watcher.insists = watcher.records_all = True
        else:
            watcher = Deferrer(self._tables)
            watcher.records_all = self._policy == "always"
        watcher.may_round = not verdict.has_stepped_aside
        if verdict.watched_calls >= _EARLY_CALLS:
            watcher.is_early = False
        invocation = _Invocation(watcher, call, args, kwargs, out)
        invocation.verdict = verdict
        return invocation

    def _accounted(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, insists: bool
    ) -> _Invocation:
        out = None if self._takes_out else kwargs.pop("out", None)
        watcher = Accountant(self._tables, self._home)
        watcher.insists, watcher.records_all = insists, insists or self._policy == "always"
        return _Invocation(watcher, look_at(args, kwargs), args, kwargs, out)

    @property
    def _home(self) -> Site:
        code = getattr(self._function, "__code__", None)
        return None if code is None else (code.co_filename, code.co_firstlineno)

    def _hand_over(self, call: Call, result: Any, out: Any) -> Any:
        if out is None:
            return mapped(functools.partial(in_kind_of, call.first), result)
        returned, pairs = paired_with_out(result, out)
        for target, source in pairs:
            hooks.call_watched(operator.setitem, target, ..., source)
        return returned


def _has_out_parameter(function: Callable[..., Any]) -> bool:
    try:
        return "out" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return True  # compiled code may well have one


@overload
def compile(function: Callable[..., Any], /, *, strict: bool = False) -> CompiledFunction: ...
@overload
def compile(*, strict: bool = False) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(function: Any = None, /, *, strict: bool = False) -> Any:
    """Makes a NumPy function run as fused kernels in planned memory, and changes nothing else.

    Its Python runs on every call. With `strict=True`, a call that is not one program raises
    `TraceError`. A `Tensor` result comes back in the kind of the first array argument.
    """
    if function is None:
        return functools.partial(compile, strict=strict)
    if not callable(function):
        raise TypeError(f"compile: a function is needed, got {function!r}")
    return CompiledFunction(function, strict=strict)


def _renamed(function: FunctionType, name: str) -> FunctionType:
    parts = function.__code__, function.__globals__, function.__name__, function.__defaults__
    copy = FunctionType(*parts, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, name
    copy.__module__ = "__main__"
    return copy
