"""The singular value decomposition, and the rank that follows from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import current_trace
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.several import apply_for_all
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.linalg.matrices import (
    OnMatrices,
    adjoint,
    as_inexact,
    below_diagonal,
    conj,
    default_tolerance,
    quotient,
    real_dtype,
    shorter_side,
)
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise.complex_parts import imag
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.library_calls import LibraryOperatorWithResults
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.reductions.base import argmax, count_nonzero, rounded, working_dtype
from mgbcore.ops.shapes import lengths_of

Form: TypeAlias = Literal["values", "reduced", "full"]


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@record
class Svd(LibraryOperatorWithResults, OnMatrices):
    """Gives U, S and Vh, or S alone. Unless it is `as_numpy`, it fixes the vectors' signs."""

    form: Form
    as_numpy: bool = False
    work_per_byte = 350

    def infer_all(self, *inputs: Spec) -> Sequence[Spec]:
        dtype = working_dtype(inputs[0].dtype)
        stack, rows, columns = self.sides(Spec(inputs[0].shape, dtype))
        rank = shorter_side(rows, columns)
        values = Spec((*stack, rank), real_dtype(dtype))
        if self.form == "values":
            return [values]
        left, right = (rows, columns) if self.form == "full" else (rank, rank)
        return Spec((*stack, rows, left), dtype), values, Spec((*stack, right, columns), dtype)

    def results(self, xp: Any, *inputs: Any) -> Sequence[Any]:
        (x,) = inputs
        wide = x.astype(working_dtype(x.dtype), copy=False)
        if self.as_numpy or not x.size:
            return self._batched(xp, wide)
        if not (is_finite := xp.isfinite(x)).all():
            at = tuple(xp.argwhere(~is_finite)[0].tolist())
            raise LinAlgError(f"svd: the input must be finite, got {x[at]} at {at[-2:]}")
        factors = self._on_cpu(wide) if xp is np else self._batched(xp, wide)
        if self.form != "values":
            u, s, vh = factors
            _fix_signs(xp, u[..., : s.shape[-1]], vh[..., : s.shape[-1], :], x.dtype)
        return factors

    def _batched(self, xp: Any, x: Any) -> Sequence[Any]:
        if self.form == "values":
            return [xp.linalg.svd(x, compute_uv=False)]
        return tuple(xp.linalg.svd(x, self.form == "full"))

    def _on_cpu(self, x: NDArray[Any]) -> Sequence[Any]:
        """NumPy is faster for small matrices. SciPy keeps single precision, and has two drivers."""
        try:
            return (
                self._batched(np, x) if self.suits_threads(x.shape) else self._in_scipy(x, "gesdd")
            )
        except LinAlgError:
            # Divide and conquer fails on rare matrices that QR iteration handles.
            return self._in_scipy(x, "gesvd")

    def _in_scipy(self, x: NDArray[Any], driver: str) -> Sequence[Any]:
        # SciPy is imported late, since that is slow and starts the threads of a second BLAS.
        from scipy import linalg  # type: ignore[import-untyped]

        factors = [
            np.empty(spec.shape, spec.dtype) for spec in self.infer_all(Spec(x.shape, x.dtype))
        ]
        options = {"full_matrices": self.form == "full", "compute_uv": self.form != "values"}
        for position in np.ndindex(x.shape[:-2]):
            found = linalg.svd(x[position], check_finite=False, lapack_driver=driver, **options)
            for factor, part in zip(factors, found if factors[1:] else [found], strict=True):
                factor[position] = part
        return factors

    def gradient_through(self, number: int, upstream: Tensor, *inputs: Tensor) -> Gradients:
        (x,) = inputs
        u, s, vh = apply_for_all(
            replace(self, form="reduced") if self.form == "values" else self, x
        )
        rank = lengths_of(s)[-1]
        u, vh = u[..., :rank], vh[..., :rank, :]
        if number == 1 or self.form == "values":
            return [conj((u * upstream[..., None, :]) @ vh)]
        upstream = upstream if number == 0 else upstream.mT
        if self.form == "full":
            message = (
                f"svd: the vectors that complete {SVDResult._fields[number]} have no gradient, "
                f"and shape {x.shape} has some. Pass full_matrices=False"
            )
            is_used = (upstream[..., rank:] != 0).any()
            upstream = unless(is_used, upstream[..., :rank], ValueError, message)
        by_u, by_v = (conj(upstream), None) if number == 0 else (None, upstream)
        return [conj(_through_vectors(u, s, adjoint(vh), by_u, by_v))]


def _fix_signs(xp: Any, u: Any, vh: Any, seen_as: DType) -> None:
    """Makes the first largest entry in each column of `u` positive, and adjusts `vh` to match.

    It compares magnitudes in the caller's dtype, `seen_as`, since rounding to that can make ties.
    """
    pivots = abs(u.astype(seen_as, copy=False)).argmax(-2, keepdims=True)
    entries = xp.take_along_axis(u, pivots, -2)
    phases = entries / abs(entries)
    u *= phases.conj()
    vh *= phases.swapaxes(-1, -2)
    if u.dtype.kind == "c":
        # The change of phase rounds, so a pivot may be not quite real, or no longer the first
        # largest entry. Both are put right here.
        sizes = abs(u)
        largest = sizes.max(-2, keepdims=True)
        is_first = sizes.argmax(-2, keepdims=True) == pivots
        is_pivot = xp.arange(u.shape[-2])[:, None] == pivots
        u[...] = xp.where(is_pivot, xp.where(is_first, largest, xp.nextafter(largest, 2)), u)


def _through_vectors(
    u: Tensor, s: Tensor, v: Tensor, by_u: Tensor | None, by_v: Tensor | None
) -> Tensor:
    """The gradient of the matrix from those of its vectors. Here all gradients are conjugated."""
    if u.dtype.kind == "c":
        # The phase of each pair of vectors follows the pivot in U, which must stay real.
        pairs = [(x, by) for x, by in ((u, by_u), (v, by_v)) if by is not None]
        spin = sum(imag((conj(x) * by).sum(-2, keepdims=True)) for x, by in pairs)
        # The added row lets a matrix without rows have a largest entry.
        sizes = pad(abs(u), [(0, 0)] * (u.ndim - 2) + [(0, 1), (0, 0)])
        pivots = argmax(sizes, axis=-2, keepdims=True)
        is_pivot = arange(lengths_of(u)[-2], device=u.device)[:, None] == pivots
        turn = where(is_pivot, -1j * spin / where(is_pivot, u, 1), 0)
        by_u = turn if by_u is None else by_u + turn
    terms = []
    if by_u is not None:
        terms.append(_through_left(u, s, v, by_u, takes_phase=True))
    if by_v is not None:
        terms.append(adjoint(_through_left(v, s, u, by_v, takes_phase=False)))
    return sum(terms[1:], terms[0])


def _through_left(u: Tensor, s: Tensor, v: Tensor, by_u: Tensor, *, takes_phase: bool) -> Tensor:
    """The share of the matrix's gradient that comes through `u`.

    For a complex matrix, only one of the two sides may count the change in the phase between `u`
    and `v`: the one that `takes_phase`.
    """
    own, other = s[..., None, :], s[..., None]
    is_diagonal = below_diagonal(s) == 0
    inner = adjoint(u) @ by_u
    skew = inner - adjoint(inner)
    # The squares in own / (own**2 - other**2) could overflow or vanish.
    weighted = skew * quotient(own, own + other)
    if not takes_phase:
        weighted = where(is_diagonal, 0, weighted)
    within = quotient(weighted, where(is_diagonal, own, own - other))
    # For a square `u` the rest is rounding error, which a small singular value would magnify.
    rest = where(lengths_of(u)[-2] == lengths_of(u)[-1], 0, by_u - u @ inner)
    return (u @ within + quotient(rest, own)) @ adjoint(v)


def decomposed(x: ArrayLike, form: Form, *, as_numpy: bool) -> list[Tensor]:
    x, tracer = as_inexact("svd", x), current_trace()
    if form == "values" and tracer is not None and tracer.keeps_gradients:
        # A gradient needs the vectors, and would otherwise factorise again for them.
        return decomposed(x, "reduced", as_numpy=as_numpy)[1:2]
    return [rounded(factor, x.dtype) for factor in apply_for_all(Svd(form, as_numpy), x)]


@overload
def svd(
    inp: ArrayLike, /, *, full_matrices: bool = True, compute_uv: Literal[True] = True
) -> SVDResult: ...
@overload
def svd(inp: ArrayLike, /, *, full_matrices: bool = True, compute_uv: Literal[False]) -> Tensor: ...
@overload
def svd(
    inp: ArrayLike, /, *, full_matrices: bool = True, compute_uv: bool
) -> SVDResult | Tensor: ...
def svd(
    inp: ArrayLike, /, *, full_matrices: bool = True, compute_uv: bool = True
) -> SVDResult | Tensor:
    """(U, S, Vh) of the matrices in the last two axes, or S alone without `compute_uv`.

    In each column of U that has a singular value, the first largest entry is positive.
    """
    if not compute_uv:
        return svdvals(inp)
    return SVDResult(*decomposed(inp, "full" if full_matrices else "reduced", as_numpy=False))


def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values of each matrix, in descending order."""
    return decomposed(x, "values", as_numpy=False)[0]


def rank_above(x: Tensor, values: Tensor, tol: ArrayLike, rtol: ArrayLike) -> Tensor:
    """Counts the singular values of `x` above an absolute tolerance, or else a relative one."""
    if tol is None:
        relative = default_tolerance(as_inexact("matrix_rank", x)) if rtol is None else rtol
        tol = values.max(-1, initial=0) * as_tensor(relative)
    return count_nonzero(values > as_tensor(tol)[..., None], axis=-1)


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The number of each matrix's singular values that are above `rtol` times the largest."""
    return rank_above(as_tensor(x), svdvals(x), None, rtol)
