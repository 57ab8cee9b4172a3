"""Sums over a neighbourhood, which normalisation and correlation share."""

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Shape
from mgbcore.kernels.records import record
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.movement.rearranging import sliding_window_view


@record
class BoxSum(Builtin):
    """Each element's sum with those within `radius` of it along `axes`. It is its own adjoint."""

    radius: int
    axes: Shape
    inputs = ("x",)

    def expand(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        # The extra element at the end lets a window fit even if the axis is empty.
        widths = [
            (self.radius, self.radius + 1) if a in self.axes else (0, 0) for a in range(x.ndim)
        ]
        side, count = 2 * self.radius + 1, len(self.axes)
        windows = sliding_window_view(pad(x, widths), [side] * count, self.axes)
        wanted = tuple(slice(-1 if axis in self.axes else None) for axis in range(x.ndim))
        return windows[wanted].sum(tuple(range(-count, 0)))

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [self(upstream)]
