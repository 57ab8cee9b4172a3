"""Runs a function of tensors as a program, for a method that repeats a few steps at many sizes."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

from mgbcore._ext.core import trees
from mgbcore._ext.core.tensor import methods
from mgbcore.dispatch.spec import Spec

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_PROGRAMS = 64


def planned(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Traces the function with every length open, so that its program serves all shapes.

    It takes positional arguments. Those that hold no tensors are part of the program.
    """

    @lru_cache(_MOST_PROGRAMS)
    def program_for(structure: Any, *kinds: tuple[int, Any, Any]) -> Any:
        specs = [Spec([None] * ndim, dtype, device) for ndim, dtype, device in kinds]
        return methods["_program_of"](function, *trees.unflatten(structure, specs))

    @wraps(function)
    def call(*args: Any) -> Any:
        structure, tensors = trees.flatten(args)
        return program_for(structure, *[(x.ndim, x.dtype, x.device) for x in tensors])(*args)

    return cast(Callable[_Arguments, _Result], call)
