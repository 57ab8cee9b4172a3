"""Linear systems, inverses and pseudo-inverses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, broadcast_shapes, broadcasts_to, may_be_equal
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.linalg.matrices import OnMatrices, adjoint, as_inexact, conj, default_tolerance
from mgbcore.ops.copies import converted
from mgbcore.ops.operands import widened
from mgbcore.ops.reductions.base import rounded, working_dtype


def _for_each_matrix_of(result: Region, x: Region, own_ndim: int) -> Region:
    """Broadcasts `x`, apart from its last axes, so that it can be sliced as the result is."""
    own = x.layout.shape[x.layout.ndim - own_ndim :]
    return x.viewed(x.layout.broadcast((*result.layout.shape[:-2], *own)))


class Solve(OnMatrices):
    inputs = ("matrix", "right_side")
    broadcasts = True
    work_per_byte, threaded_sides = 24, (6, 64)

    def infer(self, *inputs: Spec) -> Spec:
        matrix, right_side = inputs
        (stack, side), (other_stack, rows, columns) = self.square(matrix), self.sides(right_side)
        if not may_be_equal((side,), (rows,)) or matrix.dtype != right_side.dtype:
            raise ValueError(
                f"solve: the right side needs a row per equation, got {rows} for {matrix.shape}"
            )
        stack = broadcast_shapes(self.name, stack, other_stack)
        return Spec((*stack, rows if side is None else side, columns), matrix.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return super().kernels(result, *(_for_each_matrix_of(result, x, 2) for x in inputs))

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        out[...] = xp.linalg.solve(*inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        by_right_side = apply(self, inputs[0].mT, upstream)
        return [-(by_right_side @ result.mT), by_right_side]


class Inv(OnMatrices):
    work_per_byte, threaded_sides = 40, (6, 64)

    def infer(self, *inputs: Spec) -> Spec:
        stack, side = self.square(inputs[0])
        return Spec((*stack, side, side), inputs[0].dtype)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        out[...] = xp.linalg.inv(*inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [-(result.mT @ upstream @ result.mT)]


class Pinv(OnMatrices):
    inputs = ("x", "tolerance")
    work_per_byte = 400

    def infer(self, *inputs: Spec) -> Spec:
        x, tolerance = inputs
        stack, rows, columns = self.sides(x)
        if not broadcasts_to(tolerance.shape, stack) or tolerance.dtype.kind != "f":
            raise ValueError(f"pinv: needs a real tolerance for each of {stack}, got {tolerance}")
        return Spec((*stack, columns, rows), x.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return super().kernels(result, inputs[0], _for_each_matrix_of(result, inputs[1], 0))

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        out[...] = xp.linalg.pinv(*inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """It holds while the rank stays the same (Golub and Pereyra, 1973)."""
        x, inverse, back = inputs[0], adjoint(result), upstream.mT
        left, right = back @ result @ inverse, inverse @ result @ back
        outside = left - x @ (result @ left) + right - right @ result @ x
        return [conj(outside - inverse @ conj(upstream) @ inverse)]


_SOLVE, _INV, _PINV = Solve(), Inv(), Pinv()


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The `y` for which `x1 @ y` is `x2`. That is one vector, or a stack of matrices."""
    given = as_inexact("solve", x1), as_inexact("solve", x2)
    dtype = np.result_type(*(x.dtype for x in given))
    matrix, right_side = (converted(x, working_dtype(dtype), copy=False) for x in given)
    if matrix.ndim >= 2 and not right_side.ndim:
        raise ValueError("solve: the right side needs at least 1 axis, got a number")
    if right_side.ndim == 1:
        return rounded(apply(_SOLVE, matrix, right_side[:, None])[..., 0], dtype)
    return rounded(apply(_SOLVE, matrix, right_side), dtype)


def inv(x: ArrayLike, /) -> Tensor:
    """The inverse of each matrix. A singular one raises `numpy.linalg.LinAlgError`."""
    x = as_inexact("inv", x)
    return rounded(apply(_INV, widened(x)), x.dtype)


def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    x = as_inexact("pinv", x)
    tolerance = as_inexact("pinv", as_tensor(default_tolerance(x) if rtol is None else rtol))
    return rounded(apply(_PINV, widened(x), tolerance), x.dtype)
