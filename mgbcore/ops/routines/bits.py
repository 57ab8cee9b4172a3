"""Packs eight bits into each byte, and unpacks them."""

from collections.abc import Collection
from typing import Any, Literal, TypeAlias

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels.records import record
from mgbcore.ops.copies import ascontiguous
from mgbcore.ops.dtypes import uint8
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.routines.base import blocks
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis

BitOrder: TypeAlias = Literal["big", "little"]


@record
class PackBits(LibraryOperator):
    """The bits of a byte lie along a last axis, so that every axis of the result is free."""

    bitorder: BitOrder
    inputs = ("bits",)
    scratch_per_element, work_per_byte = 9, 1

    def infer(self, *inputs: Spec) -> Spec:
        (bits,) = inputs
        if bits.dtype.kind not in "biu":
            raise TypeError(f"packbits: needs integers or bools, got {bits.dtype}")
        if not may_be_equal(bits.shape[-1:], (8,)):
            raise ValueError(f"packbits: a byte takes 8 bits, got shape {bits.shape}")
        return Spec(bits.shape[:-1], uint8)

    def working_axes(self, ndim: int) -> Collection[int]:
        return ()

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        for key in blocks(xp, out.shape):
            packed = xp.packbits(inputs[0][key].ravel(), bitorder=self.bitorder)
            out[key] = packed.reshape(out[key].shape)


@record
class UnpackBits(LibraryOperator):
    """The bits of each byte go along a new last axis."""

    bitorder: BitOrder
    inputs = ("x",)
    scratch_per_element, work_per_byte = 2, 8

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        if x.dtype != uint8:
            raise TypeError(f"unpackbits: needs uint8, got {x.dtype}")
        return Spec((*x.shape, 8), uint8)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (ndim - 1,)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        for key in blocks(xp, out.shape[:-1]):
            bits = xp.unpackbits(inputs[0][key].ravel(), bitorder=self.bitorder)
            out[key] = bits.reshape(out[key].shape)


def packbits(x: Tensor, axis: int, bitorder: BitOrder) -> Tensor:
    rows = moveaxis(x, axis, -1)
    *others, length = lengths_of(rows)
    groups = _extended(rows, -length % 8).reshape([*others, (length + 7) // 8, 8])
    return ascontiguous(moveaxis(apply(PackBits(bitorder), groups), -1, axis))


def unpackbits(x: Tensor, axis: int, count: int | None, bitorder: BitOrder) -> Tensor:
    """`count` is a slice's stop, except that zeros follow the last bit."""
    rows = moveaxis(x, axis, -1)
    *others, length = lengths_of(rows)
    bits = apply(UnpackBits(bitorder), rows).reshape([*others, 8 * length])
    if count is not None:
        bits = bits[..., :count]
        bits = _extended(bits, count - lengths_of(bits)[-1]) if count > 0 else bits
    return ascontiguous(moveaxis(bits, -1, axis))


def _extended(rows: Tensor, zeros: Any) -> Tensor:
    is_needed = isinstance(zeros, Tensor) or zeros
    return pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, zeros)]) if is_needed else rows
