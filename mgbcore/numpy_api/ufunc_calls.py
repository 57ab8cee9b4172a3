"""The keywords of a ufunc's call, and its `outer` and `at`."""

from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import check_cast
from mgbcore.dispatch.operator import ArrayLike, Casting
from mgbcore.dispatch.spec import broadcast_shapes, broadcasts_to
from mgbcore.kernels.expression import DType
from mgbcore.numpy_api.registry import as_mask
from mgbcore.ops.copies import COPY, converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise import selection
from mgbcore.ops.elementwise.base import ARE_NUMBERS_ALWAYS_WEAK, WEAK_TYPES, Ufunc


def call(
    operator: Ufunc,
    *operands: ArrayLike,
    out: ArrayLike = None,
    where: ArrayLike = True,
    dtype: OptionalDType = None,
    casting: Casting = "same_kind",
) -> Any:
    if casting not in ("safe", "same_kind", "unsafe"):
        return NotImplemented
    if dtype is not None:
        operands = _cast_for(operator, operands, as_dtype(dtype), casting)
    mask = None if where is True else as_mask(operator.name, where)
    tensors = list(operator.coerce(*operands))
    result = apply(
        operator, *(tensors if mask is None else _mask_operands(operator, tensors, mask))
    )
    if out is None:
        return result if mask is None else selection.where(mask, result, np.zeros((), result.dtype))
    target = as_target(out, operator.name)
    check_cast(operator.name, result.dtype, target.dtype, casting)
    shape = broadcast_shapes(operator.name, result.shape, () if mask is None else mask.shape)
    if not broadcasts_to(shape, target.shape):
        raise ValueError(
            f"{operator.name}: a result of shape {shape} does not fit a target of {target.shape}"
        )
    if mask is None:
        return apply(COPY, result, out=target)
    return selection.where(mask, converted(result, target.dtype, copy=False), target, out=target)


def outer(operator: Ufunc, first: ArrayLike, second: ArrayLike, **keywords: Any) -> Any:
    if not keywords.keys() <= {"out", "where", "dtype", "casting"}:
        return NotImplemented
    if ARE_NUMBERS_ALWAYS_WEAK and (type(first) in WEAK_TYPES or type(second) in WEAK_TYPES):
        return call(operator, first, second, **keywords)
    first, second = as_tensor(first), as_tensor(second)
    return call(operator, first[(..., *[None] * second.ndim)], second, **keywords)


def _cast_for(
    operator: Ufunc, operands: tuple[ArrayLike, ...], dtype: DType, casting: Casting
) -> tuple[Tensor, ...]:
    """The operands in the dtypes of the loop that gives `dtype`."""
    values = [x if type(x) in WEAK_TYPES else as_tensor(x) for x in operands]
    kinds: list[Any] = [x.dtype if isinstance(x, Tensor) else type(x) for x in values]
    loop = operator.ufunc.resolve_dtypes(
        (*kinds, None), signature=(*[None] * len(kinds), dtype), casting=casting
    )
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
