"""The operator behind every Fourier transform: one pass along one axis, in NumPy, SciPy or CuPy."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import DepType, Gradients
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.ops.copies import zero_gradient
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.elementwise.ufuncs import conj
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.shapes import as_length, lengths_of

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]
Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Library: TypeAlias = Literal["numpy", "scipy"]

# The norm that gives the opposite direction the same factor.
MIRRORED: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


@record
class Fourier(LibraryOperator):
    """`length` is that of the signal, if it is given. A second input may give it on each call.

    On the CPU it calls the library that its caller named, so that the bits are the same.
    """

    kind: Kind
    axis: int
    length: int | None
    norm: Norm
    library: Library
    inputs = ("x", "*length")
    needs: ClassVar = {"length": DepType.HOST_VALUE}
    scratch_per_element, work_per_byte, works_in_place = 32, 10, True

    @property
    def label(self) -> str:
        return self.kind

    def bind(self, *values: NDArray[Any]) -> Self:
        return replace(self, length=derive(int, values[0])) if values else self

    def infer(self, *inputs: Spec) -> Spec:
        x, *open_length = inputs
        shape, axis = list(x.shape), normalize_axis(self.axis, len(x.shape), self.kind)
        length = None if open_length else self._signal_length(shape[axis])
        if length is not None and length < 1:
            raise ValueError(
                f"{self.kind}: a signal needs at least 1 point, got {length} for shape {x.shape}"
            )
        shape[axis] = length // 2 + 1 if self.kind == "rfft" and length is not None else length
        return Spec(shape, self._result_dtype(x.dtype))

    def _signal_length(self, given: Any) -> Any:
        if self.length is not None:
            return self.length
        return 2 * (given - 1) if self.kind == "irfft" and given is not None else given

    def _result_dtype(self, dtype: DType) -> DType:
        refuse_bfloat16(self.kind, dtype)
        if self.kind == "rfft" and dtype.kind == "c":
            raise TypeError(f"rfft: the signal must be real, got {dtype}")
        spectrum = np.result_type(dtype, 1j)
        return np.finfo(spectrum).dtype if self.kind == "irfft" else spectrum

    def working_axes(self, ndim: int) -> Collection[int]:
        return (self.axis % ndim,)

    def fewest_lines(self, shape: Lengths) -> int:
        return 8  # the libraries transform several lines at once, as the lanes of a vector

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        (x,) = inputs
        arguments = self.length, self.axis, self.norm
        if not x.size:
            out[...] = 0
        elif xp is np and self.library == "scipy":
            out[...] = in_scipy(self.kind, x, *arguments)
        elif xp is np:
            getattr(np.fft, self.kind)(x, *arguments, out=out)
        else:  # CuPy would take small integers for float32
            signal = x if x.dtype.kind == "c" else x.astype(np.finfo(out.dtype).dtype, copy=False)
            out[...] = getattr(xp.fft, self.kind)(signal, *arguments)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The matrix of a transform is symmetric, so its transpose is the same transform."""
        x, *open_length = inputs
        axis = self.axis % x.ndim
        length: Any = open_length[0] if open_length else self._signal_length(lengths_of(x)[axis])
        if self.kind == "irfft":
            spectrum = transform("rfft", upstream, None, axis, MIRRORED[self.norm], self.library)
            # Each frequency but zero and the highest of an even length stands for its mirror too.
            cycles = arange(length // 2 + 1, device=x.device)[(..., *[None] * (x.ndim - 1 - axis))]
            is_single = (cycles == 0) | (2 * cycles == length)
            gradient = conj(where(is_single, spectrum, spectrum + spectrum))
        else:
            kind: Kind = "ifft" if self.kind == "ifft" else "fft"
            gradient = transform(kind, upstream, length, axis, self.norm, self.library)
        is_resized = self.length is not None or open_length
        return [_resized_like(x, gradient, axis) if is_resized else gradient]


def in_scipy(name: str, *arguments: Any) -> Any:
    """SciPy's backend and workers are set for each thread, and all of ours must use the same."""
    library = import_module("scipy.fft")
    with library.set_backend("scipy", only=True):
        return getattr(library, name)(*arguments, workers=1)


def in_passes(kind: Kind, pairs: list[tuple[Any, int]]) -> list[tuple[Kind, Any, int]]:
    """The passes for these lengths and axes. They have NumPy's order, and so its rounding."""
    *others, last = pairs
    complex_kind: Kind = "ifft" if kind.startswith("i") else "fft"
    passes: list[tuple[Kind, Any, int]] = [(complex_kind, *pair) for pair in others]
    return [*passes, (kind, *last)] if kind == "irfft" else [(kind, *last), *reversed(passes)]


def _resized_like(x: Tensor, gradient: Tensor, axis: int) -> Tensor:
    """Undoes the cropping or the padding of a transform's input."""
    whole_axes = [slice(None)] * axis
    kept = gradient[*whole_axes, : lengths_of(x)[axis]]
    if kept.shape[axis] is not None and kept.shape[axis] == x.shape[axis]:
        return kept
    padded = zero_gradient(x)
    padded[*whole_axes, : lengths_of(kept)[axis]] = kept if x.dtype.kind == "c" else kept.real
    return padded


def checked_norm(name: str, norm: Norm | None) -> Norm:
    if norm not in (None, *MIRRORED):
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return norm or "backward"


def transform(
    kind: Kind,
    x: Tensor,
    n: Any,
    axis: int,
    norm: Norm | None,
    library: Library,
) -> Tensor:
    length, axis = None if n is None else as_length(n, "n"), normalize_axis(axis, x.ndim, kind)
    fixed, moving = (None, [length]) if isinstance(length, Tensor) else (length, [])
    return apply(Fourier(kind, axis, fixed, checked_norm(kind, norm), library), x, *moving)
