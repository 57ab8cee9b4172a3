"""The convolution of two vectors. Each mode is a slice of the *full* one, with every overlap."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Interval, Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.creation import zeros
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import minimum
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.reductions.base import working_dtype
from mgbcore.ops.routines.base import BLOCK_SIZE
from mgbcore.ops.shapes import lengths_of

# A block is at least so many times as long as the taps, since one at a border also computes the
# overlaps past both of its ends, and throws them away.
_BLOCK_TO_TAPS = 32


@record
class Convolve1d(LibraryOperator):
    """`np.convolve`, or `np.correlate` of a second operand that was reversed and conjugated.

    `is_correlation` matters only where the mode "same" has two middles to choose from. NumPy's
    correlation then takes the later one if its first operand is the shorter.
    """

    mode: Literal["full", "same", "valid"]
    is_correlation: bool = False
    name = "convolve1d"
    inputs = ("first", "second")

    def infer(self, *inputs: Spec) -> Spec:
        first, second = inputs
        refuse_bfloat16(self.name, first.dtype)
        shapes = first.shape, second.shape
        if any(len(shape) != 1 or 0 in shape for shape in shapes) or first.dtype != second.dtype:
            name = "correlate" if self.is_correlation else "convolve"
            raise ValueError(
                f"{name}: needs two vectors of one dtype, neither empty; got {first} and {second}"
            )
        (one,), (other,) = shapes
        if one is None or other is None:
            return Spec((None,), first.dtype)
        overlap = smaller(one, other) - 1
        extra = {"full": overlap, "same": 0, "valid": -overlap}[self.mode]
        return Spec((larger(one, other) + extra,), first.dtype)

    def _start(self, one: Any, other: Any) -> Any:
        """Where the result starts in the full convolution, for inputs of these lengths."""
        is_open = isinstance(one, Tensor) or isinstance(other, Tensor)
        overlap = (minimum if is_open else smaller)(one, other) - 1
        if self.mode == "same":
            return (overlap + (self.is_correlation and one < other)) // 2
        return overlap if self.mode == "valid" else 0

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        (one,), (other,) = (x.layout.shape for x in inputs)
        sources, start = inputs[:: 1 if one >= other else -1], self._start(one, other)
        function, scratch = partial(_convolve_from, start), 3 * result.dtype.itemsize
        work = 2 + smaller(one, other) // 2
        return [_Sliding(result, sources, function, (0,), (1,), scratch, work, start=start)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        (one,), (other,) = map(lengths_of, inputs)
        start = self._start(one, other)
        full = zeros([one + other - 1], dtype=upstream.dtype, device=upstream.device)
        full[start : start + lengths_of(upstream)[0]] = upstream
        return [apply(Convolve1d("valid"), full, x[::-1]) for x in reversed(inputs)]


@record
class _Sliding(LibraryCall):
    """The sources are a signal and taps. The target is their full convolution from `start` on."""

    start: int = 0

    def reads(self, source: int, axis: int) -> Interval | None:
        (length,), (taps,) = (x.layout.shape for x in self.sources)
        is_padded = self.target.layout.shape[0] != length
        return (
            None if source else Interval(0, 1, self.start + 1 - taps, self.start, None, is_padded)
        )

    def cropped(self, axis: int, start: int, stop: int) -> Self:
        interval = self.reads(0, axis)
        assert interval is not None
        first, _ = interval.needed_by(start, stop, self.sources[0].layout.shape[0])
        own = self.start + start - first
        part = super().cropped(axis, start, stop)
        return part.changed(function=partial(_convolve_from, own), start=own)


def _convolve_from(start: int, xp: Any, out: Any, signal: Any, taps: Any) -> None:
    if xp is not np:
        _convolve_by_terms(start, xp, out, signal, taps)
        return
    backwards, step = taps[::-1].conj(), max(BLOCK_SIZE, _BLOCK_TO_TAPS * len(taps))
    for offset in range(0, len(out), step):
        part = out[offset : offset + step]
        low, high = start + offset + 1 - len(taps), start + offset + len(part)
        read, skipped = signal[max(low, 0) : high], start + offset - max(low, 0)
        if len(read) == high - low:
            part[...] = np.correlate(read, backwards, "valid")
        else:
            part[...] = np.correlate(read, backwards, "full")[skipped : skipped + len(part)]


def _convolve_by_terms(start: int, xp: Any, out: Any, signal: Any, taps: Any) -> None:
    """Loops over the taps or the results, whichever are fewer. CuPy's own routine needs cuFFT."""
    dtype = working_dtype(out.dtype)
    signal, taps = (x.astype(dtype, copy=False) for x in (signal, taps))
    totals = xp.zeros(len(out), dtype)
    if len(taps) <= len(out):
        for tap in range(len(taps)):
            low, high = max(tap - start, 0), min(len(signal) + tap - start, len(out))
            if low < high:
                totals[low:high] += signal[start + low - tap : start + high - tap] * taps[tap]
    else:
        for position in range(start, start + len(out)):
            low, high = max(position + 1 - len(taps), 0), min(position + 1, len(signal))
            facing = taps[position + 1 - high : position + 1 - low][::-1]
            totals[position - start] = (signal[low:high] * facing).sum(dtype=dtype)
    out[...] = totals
