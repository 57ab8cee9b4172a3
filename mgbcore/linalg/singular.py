"""The singular value decomposition, on SciPy's LAPACK.

An operator has one result, so `Svd` packs the three factors into one row for each matrix. An
`SvdFactor` takes one of them out, and carries that factor's share of the gradient.
"""

import math
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import current_trace
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise import ufuncs
from mgbcore.ops.elementwise.complex_parts import imag
from mgbcore.ops.elementwise.selection import minimum, unless, where
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.reductions.base import argmax, rounded, working_dtype
from mgbcore.ops.shapes import lengths_of

Form: TypeAlias = Literal["values", "reduced", "full"]
Factor: TypeAlias = Literal["U", "S", "Vh"]
_FACTORS: tuple[Factor, ...] = ("U", "S", "Vh")


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _rank(rows: Any, columns: Any) -> Any:
    is_open = isinstance(rows, Tensor) or isinstance(columns, Tensor)
    return minimum(rows, columns) if is_open else min(rows, columns)


def _shapes(form: Form, rows: Any, columns: Any) -> list[Lengths]:
    """The shapes of one matrix's U, S and Vh, which are packed in that order."""
    rank = _rank(rows, columns)
    left, right = {"values": (0, 0), "reduced": (rank, rank), "full": (rows, columns)}[form]
    return [(rows, left), (rank,), (right, columns)]


@record
class Svd(Builtin):
    form: Form
    inputs = ("x",)

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        if x.dtype.kind not in "fc":
            raise TypeError(f"svd: the matrices must hold real or complex floats, got {x.dtype}")
        if len(x.shape) < 2:
            raise ValueError(f"svd: at least 2 axes are needed, got shape {x.shape}")
        is_open = None in x.shape[-2:]
        length = None if is_open else sum(map(math.prod, _shapes(self.form, *x.shape[-2:])))
        return Spec((*x.shape[:-2], length), working_dtype(x.dtype))

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        (x,) = inputs
        if not (is_finite := np.isfinite(x)).all():
            at = tuple(np.argwhere(~is_finite)[0].tolist())
            raise np.linalg.LinAlgError(f"svd: the input must be finite, got {x[at]} at {at}")
        spec, stack = self.infer(Spec(x.shape, x.dtype)), x.shape[:-2]
        shapes = _shapes(self.form, *x.shape[-2:])
        u, s, vh = (np.zeros((*stack, *shape), spec.dtype) for shape in shapes)
        if not x.size:
            for factor in (u, vh):
                factor[...] = np.eye(*factor.shape[-2:])
        else:
            for position in np.ndindex(stack):
                factors = self._factorise(x[position].astype(spec.dtype, copy=False))
                if self.form == "values":
                    s[position] = factors
                else:
                    u[position], s[position], vh[position] = factors
            if self.form != "values":
                _fix_signs(u[..., : s.shape[-1]], vh[..., : s.shape[-1], :], x.dtype)
        rows = zip((u, s, vh), map(math.prod, shapes), strict=True)
        return np.concatenate([factor.reshape(*stack, length) for factor, length in rows], -1)

    def _factorise(self, matrix: NDArray[Any]) -> Any:
        # SciPy is imported late, since that is slow and starts the threads of a second BLAS.
        from scipy import linalg  # type: ignore[import-untyped]

        options = {"full_matrices": self.form == "full", "compute_uv": self.form != "values"}
        try:
            return linalg.svd(matrix, check_finite=False, **options)
        except np.linalg.LinAlgError:
            # Divide and conquer fails on rare matrices that QR iteration handles.
            return linalg.svd(matrix, check_finite=False, lapack_driver="gesvd", **options)


def _fix_signs(u: NDArray[Any], vh: NDArray[Any], seen_as: DType) -> None:
    """Makes the first largest entry in each column of `u` positive, and adjusts `vh` to match.

    It compares magnitudes in the caller's dtype, `seen_as`, since rounding to that can make ties.
    """
    with np.errstate(all="ignore"):
        pivots = np.abs(u.astype(seen_as, copy=False)).argmax(-2, keepdims=True)
        phases = np.sign(np.take_along_axis(u, pivots, -2))
        u *= phases.conj()
        vh *= phases.mT
        if u.dtype.kind == "c":
            # The change of phase rounds, so a pivot may be not quite real, or no longer the first
            # largest entry. Both are put right here.
            sizes = np.abs(u)
            largest = sizes.max(-2, keepdims=True)
            is_first = sizes.argmax(-2, keepdims=True) == pivots
            np.put_along_axis(u, pivots, np.where(is_first, largest, np.nextafter(largest, 2)), -2)


@record
class SvdFactor(Builtin):
    form: Form
    factor: Factor
    is_complete: bool = False  # it keeps the full form's vectors that have no singular value
    inputs = ("x", "packed")

    def expand(self, *inputs: Tensor) -> Tensor:
        x, packed = inputs
        *stack, rows, columns = lengths_of(x)
        shapes, position = _shapes(self.form, rows, columns), _FACTORS.index(self.factor)
        ends = [0, *accumulate(map(math.prod, shapes))]
        part = packed[..., ends[position] : ends[position + 1]].reshape([*stack, *shapes[position]])
        if self.factor == "S":
            return converted(part, np.finfo(part.dtype).dtype, "C")
        if self.form == "full" and not self.is_complete:
            rank = _rank(rows, columns)
            part = part[..., :rank] if self.factor == "U" else part[..., :rank, :]
        return copy(part)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        x, packed = inputs
        form = self.form
        if form == "values":
            form, packed = "reduced", Svd("reduced")(x)
        u, s, vh = (SvdFactor(form, factor)(x, packed) for factor in _FACTORS)
        if self.is_complete and self.factor != "S":
            rows, columns = lengths_of(x)[-2:]
            message = (
                f"svd: {self.factor} has a gradient only with full_matrices=False or for "
                f"square matrices, got the full form of shape {x.shape}"
            )
            # The slices make a graph wait for the check of open lengths.
            side = unless(rows != columns, rows, ValueError, message)
            upstream = upstream[..., :side, :side]
        if self.factor == "S":
            return [_conj((u * upstream[..., None, :]) @ vh)]
        if self.factor == "U":
            return [_conj(_through_vectors(u, s, _adjoint(vh), _conj(upstream), None))]
        return [_conj(_through_vectors(u, s, _adjoint(vh), None, upstream.mT))]


def _conj(x: Tensor) -> Tensor:
    return ufuncs.conj(x) if x.dtype.kind == "c" else x


def _adjoint(x: Tensor) -> Tensor:
    return _conj(x).mT


def _quotient(x: Tensor, divisor: Tensor) -> Tensor:
    """Divides with 0 / 0 = 0, so that a zero gradient stays finite at equal or zero values of S."""
    return x / where((x == 0) & (divisor == 0), 1, divisor)


def _through_vectors(
    u: Tensor, s: Tensor, v: Tensor, by_u: Tensor | None, by_v: Tensor | None
) -> Tensor:
    """The gradient of the matrix from those of its vectors. Here all gradients are conjugated."""
    if u.dtype.kind == "c":
        # The phase of each pair of vectors follows the pivot in U, which must stay real.
        pairs = [(x, by) for x, by in ((u, by_u), (v, by_v)) if by is not None]
        spin = sum(imag((_conj(x) * by).sum(-2, keepdims=True)) for x, by in pairs)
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
        terms.append(_adjoint(_through_left(v, s, u, by_v, takes_phase=False)))
    return sum(terms[1:], terms[0])


def _through_left(u: Tensor, s: Tensor, v: Tensor, by_u: Tensor, *, takes_phase: bool) -> Tensor:
    """The share of the matrix's gradient that comes through `u`.

    For a complex matrix, only one of the two sides may count the change in the phase between `u`
    and `v`: the one that `takes_phase`.
    """
    own, other = s[..., None, :], s[..., None]
    positions = arange(lengths_of(s)[-1], device=s.device)
    is_diagonal = positions[:, None] == positions
    inner = _adjoint(u) @ by_u
    skew = inner - _adjoint(inner)
    # The squares in own / (own**2 - other**2) could overflow or vanish.
    weighted = skew * _quotient(own, own + other)
    if not takes_phase:
        weighted = where(is_diagonal, 0, weighted)
    within = _quotient(weighted, where(is_diagonal, own, own - other))
    # For a square `u` the rest is rounding error, which a small singular value would magnify.
    rest = where(lengths_of(u)[-2] == lengths_of(u)[-1], 0, by_u - u @ inner)
    return (u @ within + _quotient(rest, own)) @ _adjoint(v)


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
    x = as_tensor(inp)
    form: Form
    if compute_uv:
        form = "full" if full_matrices else "reduced"
        packed = Svd(form)(x)
        factors = (SvdFactor(form, factor, form == "full")(x, packed) for factor in _FACTORS)
        return SVDResult(*(rounded(factor, x.dtype) for factor in factors))
    # A gradient needs the vectors, and would otherwise factorise again for them.
    tracer = current_trace()
    form = "reduced" if tracer is not None and tracer.keeps_gradients else "values"
    return rounded(SvdFactor(form, "S")(x, Svd(form)(x)), x.dtype)
