"""The factorisations that have a triangular factor: Cholesky's, and QR."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.several import apply_for_all
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.records import record
from mgbcore.linalg.matrices import (
    OnMatrices,
    adjoint,
    as_inexact,
    conj,
    lower_half,
    onto_triangle,
    shorter_side,
)
from mgbcore.linalg.solving import inv
from mgbcore.ops.library_calls import LibraryOperatorWithResults
from mgbcore.ops.operands import widened
from mgbcore.ops.reductions.base import rounded


@record
class Cholesky(OnMatrices):
    is_upper: bool
    work_per_byte, threaded_sides = 16, (16, 64)

    def infer(self, *inputs: Spec) -> Spec:
        stack, side = self.square(inputs[0])
        return Spec((*stack, side, side), inputs[0].dtype)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        (x,) = inputs
        if xp is np:
            out[...] = np.linalg.cholesky(x, upper=self.is_upper)
        elif self.is_upper:  # CuPy has only the lower form
            out[...] = xp.linalg.cholesky(x.swapaxes(-1, -2)).swapaxes(-1, -2)
        else:
            out[...] = xp.linalg.cholesky(x)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        lower, by_lower = (result.mT, upstream.mT) if self.is_upper else (result, upstream)
        inverse = inv(lower)
        by_all = conj(adjoint(inverse) @ lower_half(adjoint(lower) @ conj(by_lower)) @ inverse)
        gradient = onto_triangle(by_all, is_upper=False)
        return [gradient.mT if self.is_upper else gradient]


@record
class Qr(LibraryOperatorWithResults, OnMatrices):
    mode: Literal["reduced", "complete", "r"]
    work_per_byte = 100

    def infer_all(self, *inputs: Spec) -> Sequence[Spec]:
        (stack, rows, columns), dtype = self.sides(inputs[0]), inputs[0].dtype
        inner = rows if self.mode == "complete" else shorter_side(rows, columns)
        factors = Spec((*stack, rows, inner), dtype), Spec((*stack, inner, columns), dtype)
        return factors[self.mode == "r" :]

    def results(self, xp: Any, *inputs: Any) -> Sequence[Any]:
        factors = xp.linalg.qr(*inputs, self.mode)
        return [factors] if self.mode == "r" else tuple(factors)


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ L.conj().mT` is `x`, or with `upper` its adjoint.

    It reads only that triangle of `x`, which must be positive definite.
    """
    x = as_inexact("cholesky", x)
    return rounded(apply(Cholesky(bool(upper)), widened(x)), x.dtype)


def qr(x: ArrayLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns `Q` and an upper triangular `R` for which `Q @ R` is `x`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: the mode must be 'reduced' or 'complete', got {mode!r}")
    x = as_inexact("qr", x)
    factors = apply_for_all(Qr(mode), widened(x))
    return QRResult(*(rounded(factor, x.dtype) for factor in factors))
