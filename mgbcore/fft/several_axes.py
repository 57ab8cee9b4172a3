"""SciPy's transforms over several axes, each as one call.

Passes along single axes would lose its shortcuts for real input, and with them the exact symmetry
of the result.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Shape, Spec
from mgbcore.fft.fourier import Fourier, Kind, Norm, in_passes, in_scipy
from mgbcore.kernels.records import record
from mgbcore.ops.library_calls import LibraryOperator


@record
class FourierOverAxes(LibraryOperator):
    kind: Kind
    axes: Shape
    lengths: Shape | None
    norm: Norm
    inputs = ("x",)
    scratch_per_element, work_per_byte, works_in_place = 48, 20, True

    @property
    def label(self) -> str:
        return f"{self.kind}n"

    def _passes(self) -> list[Fourier]:
        pairs = list(zip(self.lengths or [None] * len(self.axes), self.axes, strict=True))
        passes = in_passes(self.kind, pairs)
        return [Fourier(kind, axis, length, self.norm, "scipy") for kind, length, axis in passes]

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        if not 0 < len(self.axes) == len(set(self.axes).intersection(range(len(x.shape)))):
            raise ValueError(f"{self.label}: needs distinct axes of {x.shape}, got {self.axes}")
        for one_pass in self._passes():
            x = one_pass.infer(x)
        return x

    def working_axes(self, ndim: int) -> Collection[int]:
        return self.axes

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        (x,) = inputs
        if xp is np and x.size:
            out[...] = in_scipy(self.label, x, self.lengths, self.axes, self.norm)
            return
        for one_pass in self._passes():
            spec = one_pass.infer(Spec(x.shape, x.dtype))
            one_pass.call(xp, result := xp.empty(spec.shape, spec.dtype), x)
            x = result
        out[...] = x

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The passes are linear, so their gradients need only the shapes of their inputs."""
        passes, values = self._passes(), list(inputs)
        for one_pass in passes:
            values.append(apply(one_pass, values[-1]))
        for one_pass in reversed(passes):
            (gradient,) = one_pass.gradient(upstream, values.pop(), values[-1])
            assert gradient is not None
            upstream = gradient
        return [upstream]
