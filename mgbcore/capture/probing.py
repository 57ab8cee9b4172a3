"""Asks NumPy for a call's result types and memory order, by making it on miniature operands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mgbcore._ext.capture.pending import Kind, Operand
from mgbcore._ext.capture.signatures import Signature
from mgbcore._ext.core import axes, trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore.dispatch.spec import Shape, is_dense

LONGEST = 3  # a miniature's longest axis; after `np.diff` its stride still shows
_LARGEST = 1 << 16
_WRITEABLE = 0x400  # `flags.writeable` warns for a result of `np.broadcast_arrays`


class Probed(NamedTuple):
    """What a probe shows of one result. It holds for every call with that signature."""

    type: type
    dtype: np.dtype[Any]
    shape: Shape
    order: Shape  # of the axes in memory
    is_writable: bool
    viewed: int  # the position of the operand that it is a view of, or -1
    is_operand: bool


def probe(signature: Signature, operands: Sequence[Operand], sizes: Any) -> list[Probed] | None:
    """Makes the call in miniature. None if that fails, as when an argument fixes a length."""
    try:
        miniatures = [_miniature(operand) for operand in operands]
        args, kwargs = signature.filled(miniatures, sizes)
        with np.errstate(all="ignore"):
            results = trees.flatten(signature.rule.miniature(*args, **kwargs))[1]
        return [_probed(result, miniatures) for result in results]
    except Exception:
        return None


def _probed(result: Any, operands: list[Any]) -> Probed:
    is_array = isinstance(result, np.ndarray)
    # Addresses cannot tell: a view that starts past the end of a miniature's axis is empty.
    viewed = (position for position, x in enumerate(operands) if _owner(x) is _owner(result))
    return Probed(
        type(result),
        result.dtype,
        result.shape,
        axes.kept_order(as_tensor(result).layout),
        not is_array or bool(result.flags.num & _WRITEABLE),
        next(viewed, -1) if is_array else -1,
        is_array and any(result is x for x in operands),
    )


def _owner(array: Any) -> Any:
    """The object at the end of the chain of bases, which all views of one memory have in common."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def _miniature(operand: Operand) -> Any:
    """A tiny array with the operand's stride order, broadcasts and gaps.

    Its integers are 0, to be valid indices. Its matrices of floats are positive definite.
    """
    layout = operand.layout
    value = layout.dtype.kind not in "iu"
    if operand.kind is Kind.SCALAR:
        return layout.dtype.type(value)
    shape = [min(length, LONGEST) for length in layout.shape]
    distinct = [n if moves else min(n, 1) for n, moves in zip(shape, layout.stride, strict=True)]
    stored = axes.dense(distinct, layout.dtype, axes.kept_order(layout))
    if stored.size > _LARGEST:
        raise ValueError(f"a miniature of shape {shape} is too large")
    spacing = 1 if is_dense(layout) else 2
    memory = np.full(stored.size * spacing or 1, value, layout.dtype)
    strides = _byte_strides(stored.broadcast(shape), spacing)
    array = np.ndarray(shape, layout.dtype, memory, strides=strides)
    if layout.ndim >= 2 and layout.dtype.kind in "fc":
        np.einsum("...ii->...i", array[..., : min(shape[-2:]), : min(shape[-2:])])[...] += LONGEST
    array.flags.writeable = operand.is_writable
    return array.view(np.memmap) if operand.kind is Kind.MEMMAP else array


def _byte_strides(layout: TensorLayout, spacing: int) -> list[int]:
    return [stride * spacing * layout.dtype.itemsize for stride in layout.stride]
