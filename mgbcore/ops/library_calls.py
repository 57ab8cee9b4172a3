"""Operators whose kernel calls a function that NumPy and CuPy both have."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from mgbcore.dispatch.builtin import Builtin
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel


class LibraryOperator(Builtin, abstract=True):
    broadcasts = False
    # The numbers of the inputs that any part of the result needs all of.
    tables: ClassVar[tuple[int, ...]] = ()
    # The most bytes that NumPy allocates in `call`, for each element of the largest array.
    scratch_per_element: ClassVar[int] = 48

    def working_axes(self, ndim: int) -> Collection[int]:
        """The axes of the result that `call` must be given whole. It may get slices of others."""
        return range(ndim)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        """Fills `out`. The arrays are those of the library `xp`, over the tensors' own memory."""
        raise NotImplementedError(f"{self.name} calls nothing")

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        ndim = result.layout.ndim
        free = tuple(axis for axis in range(ndim) if axis not in self.working_axes(ndim))
        return [LibraryCall(result, inputs, self.call, free, self.tables, self.scratch_per_element)]
