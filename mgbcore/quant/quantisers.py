"""Rounding floats to a grid, with the straight-through gradients that training needs."""

import math

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, broadcasts_to
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.rounding import round_half_away
from mgbcore.ops.elementwise.selection import clip, where
from mgbcore.ops.elementwise.ufuncs import exp2
from mgbcore.ops.operands import as_floats, as_integer, as_reals, widened
from mgbcore.ops.reductions.base import rounded
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.base import broadcast_to


@record
class Quantiser(Builtin, abstract=True):
    """The inputs have one dtype, float32 or wider, and broadcast to the first."""

    qmin: int
    qmax: int

    @classmethod
    def of(cls, inp: ArrayLike, *parameters: ArrayLike, qmin: int, qmax: int) -> Tensor:
        operator = cls(as_integer(cls.name, "qmin", qmin), as_integer(cls.name, "qmax", qmax))
        given = as_floats(cls.name, "inp", inp)
        x = widened(given)
        tensors = [
            converted(as_reals(cls.name, label, value), x.dtype, copy=False)
            for label, value in zip(cls.inputs[1:], parameters, strict=True)
        ]
        return rounded(operator(x, *tensors), given.dtype)

    def infer(self, *inputs: Spec) -> Spec:
        x, *parameters = inputs
        if self.qmin > self.qmax:
            raise ValueError(
                f"{self.name}: qmin must not exceed qmax, got {self.qmin} > {self.qmax}"
            )
        for label, parameter in zip(self.inputs[1:], parameters, strict=True):
            if not broadcasts_to(parameter.shape, x.shape):
                raise ValueError(
                    f"{self.name}: {label} must broadcast to the shape {x.shape} of inp, "
                    f"got {parameter.shape}"
                )
        return Spec(x.shape, x.dtype)

    def clipped(self, x: Tensor) -> Tensor:
        return clip(x, self.qmin, self.qmax)

    def is_inside(self, x: Tensor, margin: float = 0) -> Tensor:
        return (x >= self.qmin - margin) & (x <= self.qmax + margin)


def _fitted(parameter: Tensor, x: Tensor) -> Tensor:
    """Broadcasts the parameter to `x` if a length is open, so that each call checks the fit."""
    is_open = parameter.ndim and None in (*parameter.shape, *x.shape)
    return broadcast_to(parameter, lengths_of(x)) if is_open else parameter


class FakeQuant(Quantiser):
    inputs = ("inp", "scale", "zero_point")

    def level(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        return round_half_away(x / _fitted(scale, x)) + _fitted(zero_point, x)

    def expand(self, *inputs: Tensor) -> Tensor:
        _, scale, zero_point = inputs
        return (self.clipped(self.level(*inputs)) - zero_point) * scale

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [where(self.is_inside(self.level(*inputs)), upstream, 0)]


def fake_quant(
    inp: ArrayLike,
    /,
    scale: ArrayLike,
    zero_point: ArrayLike = 0.0,
    qmin: int = -128,
    qmax: int = 127,
) -> Tensor:
    """`inp` rounded to `(q - zero_point) * scale`, for a level `q` from `qmin` to `qmax`."""
    return FakeQuant.of(inp, scale, zero_point, qmin=qmin, qmax=qmax)


class Tqt(Quantiser):
    inputs = ("inp", "scale")

    def terms(self, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The grid's spacing, and then the level before and after rounding."""
        step = exp2(scale)  # CUDA's `pow` is not exact for whole exponents
        exact = x / _fitted(step, x)
        return step, exact, self.clipped(round_half_away(exact))

    def expand(self, *inputs: Tensor) -> Tensor:
        step, _, level = self.terms(*inputs)
        return level * step

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        step, exact, level = self.terms(*inputs)
        is_inside = self.is_inside(exact, 0.5)
        by_step = where(is_inside, level - exact, level)
        return [where(is_inside, upstream, 0), upstream * (step * math.log(2)) * by_step]


def tqt(inp: ArrayLike, /, scale: ArrayLike, qmin: int = -128, qmax: int = 127) -> Tensor:
    """`inp` rounded to a multiple of `2**scale`, with a gradient for that exponent."""
    return Tqt.of(inp, scale, qmin=qmin, qmax=qmax)


class Lsq(Quantiser):
    inputs = ("inp", "scale", "zero_point", "grad_scale")

    def terms(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> tuple[Tensor, Tensor]:
        """The level before and after rounding."""
        exact = x / _fitted(scale, x) + _fitted(zero_point, x)
        return exact, round_half_away(self.clipped(exact))

    def expand(self, *inputs: Tensor) -> Tensor:
        x, scale, zero_point, _ = inputs
        return (self.terms(x, scale, zero_point)[1] - zero_point) * scale

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        x, scale, zero_point, grad_scale = inputs
        exact, level = self.terms(x, scale, zero_point)
        is_inside = self.is_inside(exact)
        by_scale = level - where(is_inside, exact, zero_point)
        return [where(is_inside, upstream, 0), upstream * _fitted(grad_scale, x) * by_scale]


def lsq(
    inp: ArrayLike,
    /,
    scale: ArrayLike,
    zero_point: ArrayLike = 0.0,
    grad_scale: ArrayLike = 1.0,
    qmin: int = -128,
    qmax: int = 127,
) -> Tensor:
    """`inp` rounded to `(q - zero_point) * scale`, with a gradient for that step size."""
    return Lsq.of(inp, scale, zero_point, grad_scale, qmin=qmin, qmax=qmax)
