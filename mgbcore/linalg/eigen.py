"""Eigenvalues and eigenvectors."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import current_trace
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.several import apply_for_all
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.records import record
from mgbcore.linalg.matrices import (
    OnMatrices,
    adjoint,
    as_inexact,
    below_diagonal,
    conj,
    onto_triangle,
    quotient,
    real_dtype,
)
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.library_calls import LibraryOperatorWithResults
from mgbcore.ops.operands import widened
from mgbcore.ops.reductions.base import rounded

Triangle = Literal["L", "U"]


@record
class Eigh(LibraryOperatorWithResults, OnMatrices):
    triangle: Triangle
    with_vectors: bool
    work_per_byte = 200

    def infer_all(self, *inputs: Spec) -> Sequence[Spec]:
        (stack, side), dtype = self.square(inputs[0]), inputs[0].dtype
        results = Spec((*stack, side), real_dtype(dtype)), Spec((*stack, side, side), dtype)
        return results[: 1 + self.with_vectors]

    def results(self, xp: Any, *inputs: Any) -> Sequence[Any]:
        if self.with_vectors:
            return tuple(xp.linalg.eigh(*inputs, self.triangle))
        return [xp.linalg.eigvalsh(*inputs, self.triangle)]

    def gradient_through(self, number: int, upstream: Tensor, *inputs: Tensor) -> Gradients:
        values, vectors = apply_for_all(Eigh(self.triangle, True), *inputs)
        if number == 0:
            weighted = vectors * upstream[..., None, :]
        else:
            inner = adjoint(vectors) @ conj(upstream)
            # A change of a complex vector's phase would show on the diagonal, and is left out.
            skew = where(below_diagonal(inner) == 0, 0, inner - adjoint(inner)) / 2
            weighted = vectors @ quotient(skew, values[..., None, :] - values[..., None])
        return [onto_triangle(conj(weighted @ adjoint(vectors)), is_upper=self.triangle == "U")]


@record
class Eig(LibraryOperatorWithResults, OnMatrices):
    with_vectors: bool
    work_per_byte, threaded_sides = 400, (1, 64)

    def infer_all(self, *inputs: Spec) -> Sequence[Spec]:
        (stack, side), dtype = self.square(inputs[0]), np.result_type(inputs[0].dtype, 1j)
        results = Spec((*stack, side), dtype), Spec((*stack, side, side), dtype)
        return results[: 1 + self.with_vectors]

    def results(self, xp: Any, *inputs: Any) -> Sequence[Any]:
        return tuple(xp.linalg.eig(*inputs)) if self.with_vectors else [xp.linalg.eigvals(*inputs)]


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def hermitian_eigen(x: ArrayLike, triangle: Triangle, *, with_vectors: bool) -> list[Tensor]:
    x, tracer = as_inexact("eigh", x), current_trace()
    # A gradient needs the vectors, and would otherwise factorise again for them.
    operator = Eigh(triangle, with_vectors or (tracer is not None and tracer.keeps_gradients))
    return [rounded(part, x.dtype) for part in apply_for_all(operator, widened(x))]


def eigh(x: ArrayLike, /) -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    It reads only the lower triangle.
    """
    return EighResult(*hermitian_eigen(x, "L", with_vectors=True))


def eigvalsh(x: ArrayLike, /) -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return hermitian_eigen(x, "L", with_vectors=False)[0]


def eig(x: ArrayLike, /) -> EigResult:
    """The complex eigenvalues of any square matrices, and their eigenvectors as columns."""
    return EigResult(*apply_for_all(Eig(True), widened(as_inexact("eig", x))))


def eigvals(x: ArrayLike, /) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return apply_for_all(Eig(False), widened(as_inexact("eigvals", x)))[0]
