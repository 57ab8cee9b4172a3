"""The rules for Python's operators, ufuncs, `where` and `clip`, whose numbers are operands."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.signatures import Growth, Rule
from mgbcore._ext.twins.watcher import OPERATORS, method_named
from mgbcore.capture.names import name_of
from mgbcore.numpy_api.ufunc_calls import loop_giving
from mgbcore.ops.elementwise import selection, special
from mgbcore.ops.elementwise.base import BY_RESULT, UFUNCS, WEAK_TYPES, resolve_dtypes

_NOTHING, _FIRST = slice(0), slice(1)
_UFUNC_OF = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
# In older NumPy, an exponent's value decides the dtype of a power even if it has a dtype itself.
_ANY_SCALAR_IS_SPECIAL = (np.ones(1, np.uint8) ** np.int64(2)).dtype == np.uint8
_UFUNC_NAMED = {operator.name: ufunc for ufunc, operator in UFUNCS.items()}


def _kinds(operands: tuple[Any, ...]) -> list[Any]:
    return [
        type(x) if type(x) in WEAK_TYPES else np.dtype(bool) if type(x) is bool else x
        for x in operands
    ]


def _loop_dtypes(ufunc: np.ufunc, *operands: Any, dtype: Any = None, **others: Any) -> Any:
    kinds = _kinds(operands[: ufunc.nin])
    if dtype is not None:
        return loop_giving(ufunc, kinds, np.dtype(dtype), others.get("casting", "same_kind"))
    loop = resolve_dtypes(ufunc.__name__, ufunc, *kinds)
    strong = [new if isinstance(x, type) else x for x, new in zip(kinds, loop, strict=False)]
    if ufunc not in BY_RESULT and resolve_dtypes(ufunc.__name__, ufunc, *strong) != loop:
        raise TraceError(f"{ufunc.__name__} has another loop for a number than for an array")
    return loop


def _common_dtype(*operands: Any, **others: Any) -> list[np.dtype[Any]]:
    return [np.result_type(*(x for x in operands[:3] if x is not None))] * len(operands)


def _chosen_dtype(condition: Any, *choices: Any, **others: Any) -> list[np.dtype[Any]]:
    return [np.dtype(bool), *_common_dtype(*choices)]


def _elementwise(function: Callable[..., Any], numbers: Callable[..., Any], **others: Any) -> Rule:
    return Rule(name_of(function), function, number_dtypes=numbers, is_elementwise=True, **others)


def _operator_rules() -> dict[Any, Rule]:
    rules = {}
    for name, python_operator in OPERATORS.items():
        function = python_operator.function
        written = _FIRST if python_operator.is_in_place else _NOTHING
        ufunc = _UFUNC_OF.get(name[1:] if python_operator.is_in_place else name)
        if ufunc is None:
            rules[function] = Rule(
                name_of(function), function, growth=Growth.BY_MATRICES, written=written
            )
            continue
        rule = rules[function] = _elementwise(
            function, partial(_loop_dtypes, ufunc), written=written
        )
        if ufunc is np.power:
            fixed = Rule(rule.name, function, is_elementwise=True)
            rules[function] = Rule(rule.name, handler=partial(_power, rule, fixed), written=written)
    return rules


def _power(general: Rule, fixed: Rule, deferrer: Deferring, base: Any, exponent: Any) -> Any:
    """Defers `**`. NumPy gives some exponents to other ufuncs, and scalars to their own routine."""
    is_special = type(exponent) in (int, float) and exponent in (2, -1, 0.5)
    is_numpys = not np.ndim(exponent) and (
        not np.ndim(base) or (_ANY_SCALAR_IS_SPECIAL and type(exponent) not in WEAK_TYPES)
    )
    if is_numpys and not (deferrer.insists or deferrer.tapes):
        return NotImplemented
    return deferrer.assign(fixed if is_special else general, base, exponent)


def _clip(rule: Rule, deferrer: Deferring, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Passes the limits by position, so that they are operands even when given by keyword."""
    names = [("a_min", "min"), ("a_max", "max")][len(args) :]
    limits = [kwargs.pop(old) if old in kwargs else kwargs.pop(new, None) for old, new in names]
    return deferrer.defer(rule, x, *args, *limits, **kwargs)


def _with_clip_handler(function: Callable[..., Any], **others: Any) -> Rule:
    rule = _elementwise(function, _common_dtype, **others)
    return Rule(rule.name, handler=partial(_clip, rule), written=slice(3, None), **others)


@cache
def _rules_of(ufunc: np.ufunc) -> dict[Any, Rule]:
    """For a ufunc of NumPy or SciPy. The cache would keep any other alive."""
    written = slice(ufunc.nin, None)
    rules: dict[Any, Rule] = {
        ufunc: _elementwise(ufunc, partial(_loop_dtypes, ufunc), written=written)
    }
    if ufunc.nin == 2:
        rules[ufunc.outer] = Rule(
            name_of(ufunc.outer), ufunc.outer, growth=Growth.BY_PRODUCT, written=_NOTHING
        )
    return rules


def rule_for_special(ufunc: np.ufunc, function: Any, *, is_differentiated: bool) -> Rule | None:
    """The rule for a function that is one of SciPy's ufuncs, or its method."""
    rule = _rules_of(ufunc).get(function) if special.special_operators(ufunc) else None
    if rule is None or is_differentiated or not special.reports_errors():
        return rule
    return _UNDER_ERRSTATE


def _refuse_under_errstate(*args: Any, **kwargs: Any) -> Any:
    raise TraceError("scipy.special.errstate asks for warnings or errors")


_UNDER_ERRSTATE = Rule("scipy.special", handler=_refuse_under_errstate)


def rule_for_our_ufunc(function: Callable[..., Any]) -> Rule | None:
    if (ufunc := _UFUNC_NAMED.get(function.__name__)) is None or not function.__closure__:
        return None
    return _elementwise(function, partial(_loop_dtypes, ufunc), is_ours=True, written=_NOTHING)


RULES: dict[Any, Rule] = {
    **_operator_rules(),
    **{function: rule for ufunc in BY_RESULT for function, rule in _rules_of(ufunc).items()},
    divmod: _elementwise(divmod, partial(_loop_dtypes, np.divmod), written=_NOTHING),
    np.where: _elementwise(np.where, _chosen_dtype, written=_NOTHING),
    np.clip: _with_clip_handler(np.clip),
    method_named("clip"): _with_clip_handler(method_named("clip")),
    selection.where: _elementwise(selection.where, _chosen_dtype, is_ours=True, written=_NOTHING),
    selection.clip: _with_clip_handler(selection.clip, is_ours=True),
}
