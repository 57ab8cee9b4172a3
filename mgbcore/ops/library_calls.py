"""Operators whose kernel calls a function that NumPy and CuPy both have."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

from mgbcore._ext.shapes.derivation import larger
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.several import SeveralResults
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel

# NumPy releases the GIL in a ufunc's loop only if that runs more than 500 times.
STEPS_WITHOUT_GIL = 512


class LibraryOperator(Builtin, abstract=True):
    broadcasts = False
    # The positions of the inputs that are never sliced, since any slice of the result needs them.
    tables: ClassVar[tuple[int, ...]] = ()
    # The most bytes that NumPy allocates in `call`, for each element of the largest array.
    scratch_per_element: ClassVar[int] = 48
    # Its time, as a multiple of that of copying its inputs. The default is a sort's.
    work_per_byte: ClassVar[int] = 32
    # `call` is right even if `out` is its input.
    works_in_place: ClassVar[bool] = False

    def working_axes(self, ndim: int) -> Collection[int]:
        """The axes of the result that `call` must be given whole. It may get slices of others."""
        return range(ndim)

    def suits_threads(self, shape: Lengths) -> bool:
        """Whether calls on a first input of this shape can run at once and not slow each other."""
        return True

    def fewest_lines(self, shape: Lengths) -> int:
        """The fewest lines for a thread's slice. A *line* is one position along the free axes.

        On fewer, a call keeps the GIL or is slower for each.
        """
        return 1

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        """Fills `out`. The arrays are those of the library `xp`, over the tensors' own memory.

        Several threads may call it at once, each with its own slice.
        """
        raise NotImplementedError(f"{self.name} calls nothing")

    def free_axes(self, ndim: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(ndim) if axis not in self.working_axes(ndim))

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [self.kernel(self.call, [result], inputs, self.free_axes(result.layout.ndim))]

    def kernel(
        self,
        function: Callable[..., None],
        targets: Sequence[Region],
        sources: Sequence[Region],
        free_axes: tuple[int, ...],
    ) -> LibraryCall:
        return LibraryCall(
            targets[0],
            tuple(sources),
            function,
            free_axes,
            self.tables,
            self.scratch_per_element,
            work_per_byte=self.work_per_byte,
            suits_threads=self.suits_threads(sources[0].layout.shape),
            fewest_lines=self.fewest_lines(sources[0].layout.shape),
            may_raise=self.may_raise,
            works_in_place=self.works_in_place,
            other_targets=tuple(targets[1:]),
        )


class LibraryOperatorWithResults(SeveralResults, LibraryOperator, abstract=True):
    """Its `working_axes` are those of its first input. Its results share the other axes."""

    def results(self, xp: Any, *inputs: Any) -> Sequence[Any]:
        raise NotImplementedError(f"{self.name} calls nothing")

    def kernels_for(self, wanted: Mapping[int, Region], *inputs: Region) -> Sequence[Kernel]:
        free_axes = self.free_axes(inputs[0].layout.ndim)
        function = partial(_fill, self, tuple(wanted))
        kernel = self.kernel(function, list(wanted.values()), inputs, free_axes)
        # The library makes the results that nobody wants too, and those may be the largest arrays.
        results = self.infer_all(*(Spec(x.layout.shape, x.dtype) for x in inputs))
        made = reduce(larger, (math.prod(x.shape) for x in results), 1)
        handed = reduce(larger, (x.layout.size for x in kernel.operands), 1)
        scratch = larger(self.scratch_per_element * made // handed, self.scratch_per_element)
        return [kernel.changed(scratch_per_element=scratch)]


def _fill(
    operator: LibraryOperatorWithResults, numbers: tuple[int, ...], xp: Any, *arrays: Any
) -> None:
    results = operator.results(xp, *arrays[len(numbers) :])
    for number, out in zip(numbers, arrays, strict=False):
        out[...] = results[number]
