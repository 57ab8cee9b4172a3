"""The registry of our versions of NumPy's functions.

A call with an argument that our version lacks runs in NumPy, and so does not trace.
"""

from collections.abc import Callable
from typing import Any, TypeVar

# A key is a function, a ufunc that has no operator, or a ufunc's method such as `np.add.reduce`.
# An implementation returns NotImplemented for a form of the call that it does not cover.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
# SciPy is slow to import, so its functions are keyed by their full names.
SCIPY_FUNCTIONS: dict[str, Callable[..., Any]] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def implements(*functions: Callable[..., Any]) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def implementation_of(function: Callable[..., Any]) -> Callable[..., Any] | None:
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    package = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
    return SCIPY_FUNCTIONS.get(f"{package}.{getattr(function, '__name__', '')}")
