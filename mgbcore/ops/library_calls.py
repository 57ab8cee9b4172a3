"""Operators whose kernel calls a function that NumPy and CuPy both have."""

from collections.abc import Sequence
from typing import Any

from mgbcore.dispatch.builtin import Builtin
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel


class LibraryOperator(Builtin, abstract=True):
    broadcasts = False

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        """Fills `out`. The arrays are those of the library `xp`, over the tensors' own memory."""
        raise NotImplementedError(f"{self.name} calls nothing")

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [LibraryCall(result, inputs, self.call)]
