"""What the operators on stacks of matrices share: their checks, and parts of their gradients.

A gradient here is the plain derivative. Where the literature's formula is for its complex
conjugate, a rule conjugates what comes in and what goes out.
"""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from numpy.linalg import LinAlgError

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.expression import DType
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise import ufuncs
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import maximum, minimum, where
from mgbcore.ops.library_calls import STEPS_WITHOUT_GIL, LibraryOperator
from mgbcore.ops.reductions.base import working_dtype
from mgbcore.ops.shapes import lengths_of


class OnMatrices(LibraryOperator, abstract=True):
    """Calls LAPACK, or cuSOLVER, for each matrix of a stack."""

    inputs: ClassVar[tuple[str, ...]] = ("x",)
    scratch_per_element = 96  # NumPy works in double precision, on copies of its own
    # The sides for which threads gain. With shorter ones they wait for the lock on OpenBLAS's
    # buffers, and with longer ones it starts threads of its own.
    threaded_sides: ClassVar[tuple[int, int]] = 1, 25
    may_raise = True

    def working_axes(self, ndim: int) -> Collection[int]:
        return (ndim - 2, ndim - 1)

    def suits_threads(self, shape: Lengths) -> bool:
        shortest, longest = self.threaded_sides
        return bool(shortest**2 <= shape[-2] * shape[-1] <= longest**2)

    def fewest_lines(self, shape: Lengths) -> int:
        return STEPS_WITHOUT_GIL // larger(smaller(shape[-2], shape[-1]), 1) + 1

    def sides(self, x: Spec) -> tuple[Lengths, Any, Any]:
        """The shape of the stack, and the numbers of rows and of columns."""
        if x.dtype.char not in "fdFD":
            raise TypeError(f"{self.name}: the matrices must hold floats, got {x.dtype}")
        if len(x.shape) < 2:
            raise LinAlgError(f"{self.name}: at least 2 axes are needed, got shape {x.shape}")
        return x.shape[:-2], x.shape[-2], x.shape[-1]

    def square(self, x: Spec) -> tuple[Lengths, Any]:
        """The shape of the stack, and the length of a side."""
        stack, rows, columns = self.sides(x)
        if not may_be_equal((rows,), (columns,)):
            raise LinAlgError(f"{self.name}: the matrices must be square, got shape {x.shape}")
        return stack, columns if rows is None else rows


def as_inexact(name: str, x: ArrayLike) -> Tensor:
    """Integers and bools become float64, as in NumPy."""
    x = as_tensor(x)
    refuse_bfloat16(name, x.dtype)
    return x if x.dtype.kind in "fc" else converted(x, np.float64)


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def shorter_side(rows: Any, columns: Any) -> Any:
    """The smaller length. An open one may be None, as in a shape rule, or a tensor."""
    if rows is None or columns is None:
        return None
    is_open = isinstance(rows, Tensor) or isinstance(columns, Tensor)
    return minimum(rows, columns) if is_open else min(rows, columns)


def default_tolerance(x: Tensor) -> Any:
    """The relative size below which a singular value may be nothing but rounding error."""
    longer = max(x.shape[-2:], default=0) if None not in x.shape[-2:] else None
    epsilon = np.finfo(working_dtype(x.dtype)).eps
    return epsilon * (maximum(*lengths_of(x)[-2:]) if longer is None else longer)


def conj(x: Tensor) -> Tensor:
    return ufuncs.conj(x) if x.dtype.kind == "c" else x


def adjoint(x: Tensor) -> Tensor:
    return conj(x).mT


def quotient(x: Tensor, divisor: Tensor) -> Tensor:
    """Divides with 0 / 0 = 0, so that a zero gradient stays finite where two values are equal."""
    return x / where((x == 0) & (divisor == 0), 1, divisor)


def below_diagonal(x: Tensor) -> Tensor:
    """For each entry of a matrix with as many columns as `x`: how far below the diagonal it is."""
    positions = arange(lengths_of(x)[-1], device=x.device)
    return positions[:, None] - positions


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    depth = below_diagonal(x)
    return where(depth > 0, x, where(depth == 0, x / 2, 0))


def onto_triangle(gradient: Tensor, *, is_upper: bool) -> Tensor:
    """The gradient of the one triangle from which a Hermitian matrix was read."""
    both = gradient + adjoint(gradient)
    return lower_half(both.mT).mT if is_upper else lower_half(both)
