"""The rule for each of NumPy's functions, operators and methods that can be deferred."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mgbcore._ext import hooks
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.deferring import Deferring, is_pending, layout_of
from mgbcore._ext.hooks import method_named
from mgbcore._ext.signatures import Growth, Rule
from mgbcore._ext.tensor import Tensor
from mgbcore.capture import attributes, creation, indexing
from mgbcore.interop.numpy_dispatch import written_name
from mgbcore.interop.numpy_functions import FUNCTIONS
from mgbcore.ops import dtypes, selection, shapes
from mgbcore.ops.elementwise import UFUNCS, WEAK_TYPES, resolve_dtypes

_NOTHING, _FIRST, _AFTER_TWO = slice(0), slice(1), slice(2, None)
_UFUNC_OF = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_VIEWS = (
    np.array_split, np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays,
    np.broadcast_to, np.diagonal, np.dsplit, np.expand_dims, np.flip, np.fliplr, np.flipud,
    np.hsplit, np.lib.stride_tricks.sliding_window_view, np.matrix_transpose, np.moveaxis,
    np.rollaxis, np.rot90, np.split, np.squeeze, np.swapaxes, np.transpose, np.unstack, np.vsplit,
)  # fmt: skip
_WRITE_TO_FIRST = (np.fill_diagonal, np.nan_to_num, np.put_along_axis)
# These need an array's shape and dtype, and none of its values.
_FACTS = (
    np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.isscalar, np.ndim,
    np.result_type, np.shape, np.size, dtypes.can_cast, dtypes.finfo, dtypes.iinfo,
    dtypes.result_type, shapes.shape_of, method_named("__array_namespace__"),
)  # fmt: skip
_METHODS = (
    "all", "any", "argmax", "argmin", "argsort", "astype", "conj", "conjugate", "copy", "cumprod",
    "cumsum", "dot", "flatten", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round",
    "searchsorted", "std", "sum", "take", "var", "__copy__",
)  # fmt: skip


def _kinds(operands: tuple[Any, ...]) -> list[Any]:
    return [
        type(x) if type(x) in WEAK_TYPES else np.dtype(bool) if type(x) is bool else x
        for x in operands
    ]


def _loop_dtypes(ufunc: np.ufunc, *operands: Any, dtype: Any = None, **others: Any) -> Any:
    kinds = _kinds(operands[: ufunc.nin])
    if dtype is None:
        return resolve_dtypes(ufunc.__name__, ufunc, *kinds)
    signature = (*[None] * ufunc.nin, np.dtype(dtype))
    return ufunc.resolve_dtypes(
        (*kinds, None), signature=signature, casting=others.get("casting", "same_kind")
    )


def _common_dtype(*operands: Any, **others: Any) -> list[np.dtype[Any]]:
    return [np.result_type(*(x for x in operands[:3] if x is not None))] * len(operands)


def _chosen_dtype(condition: Any, *choices: Any, **others: Any) -> list[np.dtype[Any]]:
    return [np.dtype(bool), *_common_dtype(*choices)]


def _elementwise(function: Callable[..., Any], numbers: Callable[..., Any], **others: Any) -> Rule:
    return Rule(name_of(function), function, number_dtypes=numbers, is_elementwise=True, **others)


def name_of(function: Any) -> str:
    """As a user would write it."""
    if isinstance(function, hooks.Method):
        return f"x.{function.__name__}"
    if function in (operator.getitem, operator.setitem):
        return "indexing" if function is operator.getitem else "an assignment"
    if getattr(function, "__module__", None) == "_operator":
        return f"the operator {function.__name__.strip('_')}"
    named = function if hasattr(function, "__name__") else type(function)
    try:
        return written_name(named).replace("mgbcore.ops.", "mg.").replace("mgbcore.", "mg.")
    except (AttributeError, TypeError):
        return type(function).__name__


def _operator_rules() -> dict[Any, Rule]:
    rules = {}
    for name, python_operator in hooks.OPERATORS.items():
        function = python_operator.function
        written = _FIRST if python_operator.is_in_place else _NOTHING
        ufunc = _UFUNC_OF.get(name[1:] if python_operator.is_in_place else name)
        if ufunc is None:
            rules[function] = Rule(name_of(function), function, written=written)
            continue
        rule = rules[function] = _elementwise(
            function, partial(_loop_dtypes, ufunc), written=written
        )
        if ufunc is np.power:
            fixed = Rule(rule.name, function, is_elementwise=True)
            rules[function] = Rule(rule.name, handler=partial(_power, rule, fixed), written=written)
    return rules


def _power(general: Rule, fixed: Rule, deferrer: Deferring, base: Any, exponent: Any) -> Any:
    """NumPy's operator hands some exponents to other ufuncs, and scalars to a routine of their own."""
    is_special = type(exponent) in (int, float) and exponent in (2, -1, 0.5)
    if not (deferrer.insists or deferrer.tapes or np.ndim(base) or np.ndim(exponent)):
        return NotImplemented
    return deferrer.assign(fixed if is_special else general, base, exponent)


def _clip(rule: Rule, deferrer: Deferring, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Its limits are operands however they are passed."""
    names = [("a_min", "min"), ("a_max", "max")][len(args) :]
    limits = [kwargs.pop(old) if old in kwargs else kwargs.pop(new, None) for old, new in names]
    return deferrer.defer(rule, x, *args, *limits, **kwargs)


def _with_clip_handler(function: Callable[..., Any], **others: Any) -> Rule:
    rule = _elementwise(function, _common_dtype, **others)
    return Rule(rule.name, handler=partial(_clip, rule), written=slice(3, None), **others)


def _fact(function: Callable[..., Any], deferrer: Deferring, *args: Any, **kwargs: Any) -> Any:
    return hooks.call_unwatched(function, *map(_hollow, args), **kwargs)


def _hollow(value: Any) -> Any:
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
        growth = Growth.NEVER if function in _VIEWS else Growth.BY_BROADCASTING
        growth = Growth.BY_PRODUCT if function is np.outer else growth
        written = _NOTHING if function in _VIEWS else written
        rules[function] = Rule(name_of(function), function, growth=growth, written=written)
    for ufunc in UFUNCS:
        written = slice(ufunc.nin, None)
        rules[ufunc] = _elementwise(ufunc, partial(_loop_dtypes, ufunc), written=written)
        if ufunc.nin == 2:
            rules[ufunc.outer] = Rule(
                name_of(ufunc.outer), ufunc.outer, growth=Growth.BY_PRODUCT, written=_NOTHING
            )
    for name in (*_METHODS, "sort", "squeeze", "swapaxes"):
        method = method_named(name)
        growth = Growth.NEVER if name in ("squeeze", "swapaxes") else Growth.BY_BROADCASTING
        written = _FIRST if name == "sort" else slice(1, None)
        rules[method] = Rule(name_of(method), method, growth=growth, written=written)
    rules[np.where] = _elementwise(np.where, _chosen_dtype, written=_NOTHING)
    rules[np.clip] = _with_clip_handler(np.clip)
    rules[method_named("clip")] = _with_clip_handler(method_named("clip"))
    for function in _FACTS:
        handler = partial(_fact, function)
        rules[function] = Rule(
            name_of(function), handler=handler, growth=Growth.NEVER, written=_NOTHING
        )
    return rules


RULES: dict[Any, Rule] = {
    **_operator_rules(),
    **_numpy_rules(),
    **attributes.RULES,
    **creation.RULES,
    **indexing.RULES,
    selection.where: _elementwise(selection.where, _chosen_dtype, is_ours=True, written=_NOTHING),
    selection.clip: _with_clip_handler(selection.clip, is_ours=True),
}
_UFUNC_NAMED = {operator.name: ufunc for ufunc, operator in UFUNCS.items()}


@lru_cache(maxsize=1024)
def rule_for_ours(function: Callable[..., Any]) -> Rule:
    """For one of mgbcore's own functions, which run on tensors in a trace as they do outside."""
    if (ufunc := _UFUNC_NAMED.get(function.__name__)) is not None and function.__closure__:
        return _elementwise(function, partial(_loop_dtypes, ufunc), is_ours=True, written=_NOTHING)
    rule = Rule(name_of(function), function, is_ours=True)
    return Rule(rule.name, handler=partial(_ours, rule), is_ours=True)


def _ours(rule: Rule, deferrer: Deferring, *args: Any, **kwargs: Any) -> Any:
    """They take any library's arrays."""
    kwargs = {name: _as_operand(value) for name, value in kwargs.items()}
    return deferrer.defer(rule, *map(_as_operand, args), **kwargs)


def _as_operand(value: Any) -> Any:
    is_own = (
        is_pending(value) or type(value) in (np.ndarray, np.memmap) or isinstance(value, Tensor)
    )
    return as_tensor(value) if not is_own and hasattr(type(value), "__dlpack__") else value
