"""A ufunc's operators, the keywords of its call, and its `outer`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import check_cast
from mgbcore.dispatch.operator import ArrayLike, Casting
from mgbcore.dispatch.spec import broadcast_shapes, broadcasts_to, may_be_equal
from mgbcore.kernels.expression import DType
from mgbcore.numpy_api.keywords import as_mask
from mgbcore.ops.copies import COPY, converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise import selection
from mgbcore.ops.elementwise.base import ARE_NUMBERS_ALWAYS_WEAK, BY_RESULT, WEAK_TYPES, Ufunc


def operators_of(ufunc: np.ufunc) -> tuple[Ufunc, ...]:
    """The operator for each result. A ufunc that is left to NumPy has none."""
    if ufunc in BY_RESULT:
        return BY_RESULT[ufunc]
    from mgbcore.ops.elementwise import special  # most programs never need it

    return special.special_operators(ufunc)


def call(
    operators: Sequence[Ufunc],
    *operands: ArrayLike,
    out: ArrayLike = None,
    where: ArrayLike = True,
    dtype: OptionalDType = None,
    casting: Casting = "same_kind",
) -> Any:
    """For a ufunc with several results, `out` is a tuple and so is what this returns."""
    operator = operators[0]
    # Masked elements are computed all the same, which a loop that warns or raises would show.
    if casting not in ("safe", "same_kind", "unsafe") or (where is not True and operator.is_loud):
        return NotImplemented
    if dtype is not None:
        operands = _cast_for(operator, operands, as_dtype(dtype), casting)
    mask = None if where is True else as_mask(operator.name, where)
    tensors = list(operator.coerce(*operands))
    tensors = tensors if mask is None else _mask_operands(operator, tensors, mask)
    # A target may be an operand, so nothing is written until all is computed and checked.
    results = [apply(each, *tensors) for each in operators]
    outs = [out] * len(results) if out is None or len(results) == 1 else out
    name = operator.ufunc.__name__
    targets = [None if x is None else as_target(x, name) for x in outs]
    shape = broadcast_shapes(name, results[0].shape, () if mask is None else mask.shape)
    for result, target in zip(results, targets, strict=True):
        if target is not None:
            check_cast(name, result.dtype, target.dtype, casting)
            if not broadcasts_to(shape, target.shape):
                raise ValueError(
                    f"{name}: a result of shape {shape} does not fit a target of {target.shape}"
                )
    shapes = [shape if target is None else target.shape for target in targets]
    if not all(may_be_equal(other, shapes[0]) for other in shapes[1:]):
        return NotImplemented  # NumPy broadcasts a new result to another's target
    stored = [_stored(*pair, mask) for pair in zip(results, targets, strict=True)]
    returned = tuple(new if x is None else x for new, x in zip(stored, outs, strict=True))
    return returned if len(returned) > 1 else returned[0]


def _stored(result: Tensor, target: Tensor | None, mask: Tensor | None) -> Tensor:
    if target is None:
        return result if mask is None else selection.where(mask, result, np.zeros((), result.dtype))
    if mask is None:
        return apply(COPY, result, out=target)
    return selection.where(mask, converted(result, target.dtype, copy=False), target, out=target)


def outer(operators: Sequence[Ufunc], first: ArrayLike, second: ArrayLike, **keywords: Any) -> Any:
    if not keywords.keys() <= {"out", "where", "dtype", "casting"}:
        return NotImplemented
    if ARE_NUMBERS_ALWAYS_WEAK and (type(first) in WEAK_TYPES or type(second) in WEAK_TYPES):
        return call(operators, first, second, **keywords)
    first, second = as_tensor(first), as_tensor(second)
    return call(operators, first[(..., *[None] * second.ndim)], second, **keywords)


def loop_giving(
    ufunc: np.ufunc, kinds: Sequence[Any], dtype: DType, casting: Casting
) -> tuple[DType, ...]:
    """The dtypes of the loop that `dtype=` chooses, for operands of these dtypes or weak types."""
    signature = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
    given = (*kinds, *[None] * ufunc.nout)
    return ufunc.resolve_dtypes(given, signature=signature, casting=casting)


def _cast_for(
    operator: Ufunc, operands: tuple[ArrayLike, ...], dtype: DType, casting: Casting
) -> tuple[Tensor, ...]:
    """The operands in the dtypes of the loop that gives `dtype`."""
    values = [x if type(x) in WEAK_TYPES else as_tensor(x) for x in operands]
    kinds: list[Any] = [x.dtype if isinstance(x, Tensor) else type(x) for x in values]
    loop = loop_giving(operator.ufunc, kinds, dtype, casting)
    return tuple(
        converted(x, own, copy=False) if isinstance(x, Tensor) else operator.scalar(x, own)
        for x, own in zip(values, loop, strict=False)
    )


def _mask_operands(operator: Ufunc, operands: list[Tensor], mask: Tensor) -> list[Tensor]:
    """Replaces the operands by 1 where the mask is false.

    Those elements are computed all the same, so they must not raise or put NaN in a gradient.
    """
    tracer = current_trace()
    can_raise = operator.ufunc is np.power and operands[1].dtype.kind == "i"
    if not (can_raise or (tracer is not None and tracer.keeps_gradients)):
        return operands
    # A float scalar stays one, since some loops round differently for scalars.
    return [
        x
        if x.dtype.kind == "f" and x.ndim == 0 < mask.ndim
        else selection.where(mask, x, np.ones((), x.dtype))
        for x in operands
    ]
