"""Determinants, and their logarithms."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.several import apply_for_all
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.linalg.matrices import OnMatrices, as_inexact, real_dtype
from mgbcore.linalg.solving import inv
from mgbcore.ops.elementwise.complex_parts import imag
from mgbcore.ops.library_calls import STEPS_WITHOUT_GIL, LibraryOperatorWithResults
from mgbcore.ops.operands import widened
from mgbcore.ops.reductions.base import rounded


class _OneNumberEach(OnMatrices, abstract=True):
    work_per_byte, threaded_sides = 20, (12, 64)
    may_raise = False

    def fewest_lines(self, shape: Lengths) -> int:
        return STEPS_WITHOUT_GIL


class Det(_OneNumberEach):
    gives_scalars = True

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.square(inputs[0])[0], inputs[0].dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return ()

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        out[...] = xp.linalg.det(*inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream[..., None, None] * apply(Cofactors(), *inputs)]


class Cofactors(OnMatrices):
    """The gradient of a determinant, which a singular matrix has too."""

    work_per_byte, threaded_sides = 64, (12, 64)

    def infer(self, *inputs: Spec) -> Spec:
        stack, side = self.square(inputs[0])
        return Spec((*stack, side, side), inputs[0].dtype)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        (x,) = inputs
        determinant = xp.linalg.det(x)[..., None, None]
        regular = xp.where(determinant == 0, xp.eye(x.shape[-1], dtype=x.dtype), x)
        out[...] = determinant * xp.linalg.inv(regular).swapaxes(-1, -2)
        # The determinant or the inverse may overflow where their product would not.
        has_failed = (determinant[..., 0, 0] == 0) | ~xp.isfinite(out).all((-2, -1))
        if (is_singular := has_failed & xp.isfinite(x).all((-2, -1))).any():
            u, s, vh = xp.linalg.svd(x[is_singular])
            others = xp.where(xp.eye(x.shape[-1], dtype=bool), 1, s[:, None]).prod(-1)
            phase = xp.linalg.det(u @ vh)[:, None, None]
            out[is_singular] = phase * ((u * others[:, None]) @ vh).conj()

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        transposed = inv(*inputs).mT
        scale = (upstream * transposed).sum((-2, -1), keepdims=True)
        return [scale * result - result @ upstream.mT @ transposed]


class Slogdet(LibraryOperatorWithResults, _OneNumberEach):
    def infer_all(self, *inputs: Spec) -> Sequence[Spec]:
        (stack, _), dtype = self.square(inputs[0]), inputs[0].dtype
        return Spec(stack, dtype), Spec(stack, real_dtype(dtype))

    def results(self, xp: Any, *inputs: Any) -> Sequence[Any]:
        return tuple(xp.linalg.slogdet(*inputs))

    def gradient_through(self, number: int, upstream: Tensor, *inputs: Tensor) -> Gradients:
        (x,) = inputs
        if number == 0:
            if x.dtype.kind != "c":
                return []
            upstream = 1j * imag(upstream * apply_for_all(self, x)[0])
        return [upstream[..., None, None] * inv(x).mT]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


_DET, _SLOGDET = Det(), Slogdet()


def det(x: ArrayLike, /) -> Tensor:
    """The determinant of each matrix."""
    x = as_inexact("det", x)
    return rounded(apply(_DET, widened(x)), x.dtype)


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, which cannot overflow."""
    x = as_inexact("slogdet", x)
    return SlogdetResult(
        *(rounded(part, x.dtype)[()] for part in apply_for_all(_SLOGDET, widened(x)))
    )
