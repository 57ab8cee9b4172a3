"""Gives each callee a `Role`, which tells the hooks how to call it. The default is foreign.

Treating a callee as foreign is always correct, and only ends a program early. So the tables here
list only what array code commonly calls between its operations.
"""

import builtins
import collections
import contextvars
import dis
import functools
import operator
import re
import sys
import types
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from typing import Any

import numpy as np

from mgbcore._ext.twins import hooks
from mgbcore._ext.twins.watcher import (
    OPERATORS,
    Callees,
    Role,
    Treatment,
    is_foreign_array_class,
    is_twin,
)

KNOWS_THIS_PYTHON = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
# The *extras*: Tensor's attributes that NumPy's arrays lack, or have with less meaning.
EXTRAS = frozenset(["at", "format", "layout", "physical", "to_device", "to_format"])

_HARMLESS_MODULES = {
    "_abc", "_py_warnings", "_typing", "_warnings", "abc", "cmath", "enum", "inspect", "logging",
    "numbers", "posixpath", "re", "string", "textwrap", "types", "typing", "warnings",
}  # fmt: skip
# These run the user's code, so they get twins. Standard modules in no table here are foreign.
_WATCHED_STANDARD_MODULES = {
    "_collections_abc", "collections", "contextlib", "copy", "dataclasses", "functools", "os",
}  # fmt: skip
_ITERATING_MODULES = {"itertools", "math"}
_DRAWING_MODULES = ("numpy.random", "random", "_random", "secrets")
_OUR_ARRAY_PACKAGES = {
    "dispatch",
    "ops",
    "numpy_api",
    "interop",
    "nn",
    "vision",
    "quant",
    "linalg",
    "fft",
}
_OUR_HARMLESS_MODULES = (
    "mgbcore.capture",
    "mgbcore._ext",
    "mgbcore.distributed.collectives",
    "mgbcore.kernels.device",
    "mgbcore.tracing.flags",
)

_HARMLESS_BUILTINS = {
    "ascii", "bin", "bool", "callable", "chr", "classmethod", "complex", "dir", "float", "format",
    "globals", "hasattr", "hash", "hex", "id", "int", "issubclass", "locals", "object", "oct",
    "ord", "pow", "print", "property", "range", "repr", "round", "slice", "staticmethod", "str",
    "super", "vars",
}  # fmt: skip
_ITERATING_BUILTINS = {
    "all", "any", "dict", "enumerate", "frozenset", "iter", "list", "max", "min", "next",
    "reversed", "set", "sorted", "sum", "tuple", "zip",
}  # fmt: skip
_CONTAINERS = (
    object, type, int, float, complex, str, bytes, tuple, list, dict, set, frozenset, slice, range,
    BaseException, collections.deque, collections.OrderedDict, collections.defaultdict,
    contextvars.ContextVar, re.Pattern, re.Match, types.MappingProxyType, types.SimpleNamespace,
    types.FunctionType, types.MemberDescriptorType,
)  # fmt: skip
_ITERATING_METHODS = {"__init__", "__new__", "extend", "fromkeys", "join", "sort", "update"}
_NUMPYS_HARMLESS = (np.dtype, np.errstate, np.finfo, np.iinfo)

_REPLACED: dict[Any, Any] = {
    type: hooks.watched_type,
    isinstance: hooks.watched_isinstance,
    len: hooks.watched_len,
    getattr: hooks.watched_getattr,
    setattr: hooks.watched_setattr,
    abs: functools.partial(hooks.watched_operator, OPERATORS["abs"]),
    divmod: hooks.watched_divmod,
    operator.getitem: hooks.watched_getitem,
    operator.setitem: hooks.watched_setitem,
    **{x.function: functools.partial(hooks.watched_operator, x) for x in OPERATORS.values()},
}
_ROLES: dict[Any, Role] = {
    map: Role.MAPS,
    filter: Role.MAPS,
    functools.reduce: Role.MAPS,
    functools.partial: Role.HARMLESS,
    operator.index: Role.HARMLESS,
    types.MethodType: Role.HARMLESS,
    types.SimpleNamespace: Role.HARMLESS,
    sys.exc_info: Role.HARMLESS,
}
# `yield from` evades the hooks, and a generator's handler could catch its caller's deferred error.
_UNFIT_IN_GENERATORS = {dis.opmap["SEND"], dis.opmap["PUSH_EXC_INFO"]}
_CACHED_FUNCTION = type(functools.cache(len))


def classify(callee: Any) -> Treatment:
    if isinstance(callee, types.FunctionType):
        return _python_function(callee)
    if isinstance(callee, type | types.BuiltinFunctionType) and type(callee).__hash__ is not None:
        if callee in _REPLACED:
            return Treatment(Role.REPLACED, _REPLACED[callee])
        if callee in _ROLES:
            return Treatment(_ROLES[callee])
    if type(callee).__module__.startswith("mgbcore.capture"):
        return Treatment(Role.HARMLESS)  # a compiled function uses the active watcher itself
    if isinstance(callee, _CACHED_FUNCTION) or not callable(callee):
        return Treatment(Role.HARMLESS)  # a function that can be cached has no effects
    return Treatment(_class(callee) if isinstance(callee, type) else _c_function(callee))


def _python_function(function: types.FunctionType) -> Treatment:
    code, module = function.__code__, str(function.__globals__.get("__name__"))
    role = _by_module(module)
    if role is Role.HARMLESS and code.co_freevars and not module.startswith("mgbcore."):
        role = None  # it may be a wrapper around its user's function
    elif code.co_qualname in ("Operator.__call__", "Program.__call__") and role is not None:
        role = Role.ON_ARRAYS
    elif code.co_qualname.startswith("errstate.") and role is not None:
        role = None if code.co_name == "inner" else Role.HARMLESS  # `inner` wraps a user's function
    if code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR) or is_twin(code):
        return Treatment(Role.HARMLESS)  # calling a coroutine function runs none of its body
    if code.co_flags & CO_GENERATOR and not _UNFIT_IN_GENERATORS.isdisjoint(code.co_code[::2]):
        return Treatment(Role.HARMLESS)  # each `next` on the generator will be foreign
    return Treatment(Role.TWIN, None, _names_extras(code)) if role is None else Treatment(role)


def _names_extras(code: types.CodeType) -> bool:
    """Whether the code uses one of `EXTRAS`. Calls of `ufunc.at` and `str.format` do not count."""
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return any(map(_names_extras, inner)) or any(
        x.opname in ("LOAD_ATTR", "LOAD_METHOD")
        and x.argval in EXTRAS
        and (x.argval not in ("at", "format") or (x.opname, x.argrepr) == ("LOAD_ATTR", x.argval))
        for x in (() if EXTRAS.isdisjoint(code.co_names) else dis.get_instructions(code))
    )


def _by_module(module: str) -> Role | None:
    """The role of a module's functions. None means that its Python functions get twins."""
    package, _, rest = module.partition(".")
    if module.startswith(_DRAWING_MODULES) and package in ("numpy", *_DRAWING_MODULES):
        return Role.DRAWS
    if package == "numpy" or module == "scipy.fft._basic":
        return Role.ON_ARRAYS
    if package == "mgbcore":
        if rest.partition(".")[0] in _OUR_ARRAY_PACKAGES:
            return Role.ON_ARRAYS
        return Role.HARMLESS if module.startswith(_OUR_HARMLESS_MODULES) else Role.FOREIGN
    if package in ("cupy", "cupyx"):
        return Role.FOREIGN  # only foreign code gets a GPU array in the caller's kind
    if package in _HARMLESS_MODULES:
        return Role.HARMLESS
    if package in _ITERATING_MODULES:
        return Role.ITERATES
    is_standard = package in sys.stdlib_module_names and package not in _WATCHED_STANDARD_MODULES
    return Role.FOREIGN if is_standard else None


def _class(kind: type) -> Role:
    module = str(kind.__module__)
    if module == "builtins":
        is_exception = issubclass(kind, BaseException)
        return Role.HARMLESS if is_exception else _builtin(kind.__name__)
    if issubclass(kind, _NUMPYS_HARMLESS):
        return Role.HARMLESS
    if kind in _CONTAINERS:
        return Role.ITERATES
    if module.startswith("mgbcore") and kind.__name__ in ("Spec", "Device", "TensorLayout"):
        return Role.HARMLESS
    if (role := _by_module(module)) is not None:
        return role
    call = type(kind).__call__
    if call is type.__call__:
        return Role.FOREIGN if is_foreign_array_class(kind) else Role.CONSTRUCTS
    return Role.HARMLESS if getattr(call, "__module__", None) == "enum" else Role.FOREIGN


def _c_function(function: Any) -> Role:
    name, owner = getattr(function, "__name__", ""), _owner(function)
    if name == "__call__":
        return Role.FOREIGN
    if owner in _CONTAINERS or (owner is not None and issubclass(owner, BaseException)):
        is_plain = owner is object or name not in _ITERATING_METHODS
        return Role.HARMLESS if is_plain else Role.ITERATES
    if owner is not None and issubclass(owner, _NUMPYS_HARMLESS):
        return Role.HARMLESS
    module = getattr(function, "__module__", None) if owner is None else owner.__module__
    if not isinstance(module, str):
        module = type(function).__module__
    if module == "builtins":
        return _builtin(name) if getattr(builtins, name, None) is function else Role.FOREIGN
    if module == "posix" and name == "urandom":
        return Role.DRAWS
    role = _by_module(module)
    return Role.FOREIGN if role is None else role


def _owner(function: Any) -> type | None:
    """The class that defines a C method. None for a function that is no method."""
    if hasattr(type(function), "__objclass__"):
        owner: type = function.__objclass__
        return owner
    if not isinstance(function, types.BuiltinFunctionType):
        return None
    holder: Any = function.__self__
    if holder is None or isinstance(holder, types.ModuleType):
        return None
    bases = (*holder.__mro__, type) if isinstance(holder, type) else type(holder).__mro__
    # A subclass may have wrapped the method in Python, so find the first definition in C.
    defining = [base for base in bases if function.__name__ in vars(base)]
    compiled = [
        x for x in defining if not isinstance(vars(x)[function.__name__], types.FunctionType)
    ]
    return compiled[0] if compiled else type(holder)


def _builtin(name: str) -> Role:
    if name in _ITERATING_BUILTINS:
        return Role.ITERATES
    return Role.HARMLESS if name in _HARMLESS_BUILTINS else Role.FOREIGN


def _rewrite(code: types.CodeType) -> types.CodeType:
    from mgbcore.twins.rewriter import twin_of  # `bytecode` takes long to import

    return twin_of(code)


CALLEES = Callees(classify, _rewrite)
