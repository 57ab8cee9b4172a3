"""The checks that the operators on images share."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from mgbcore._ext.core.layout import integers
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.descriptions import COMPUTED_PIXELS, Window
from mgbcore.kernels.expression import DType
from mgbcore.ops.dtypes import FLOATS, WIDE_FLOATS

Pair: TypeAlias = tuple[int, int]
PairLike: TypeAlias = int | Sequence[int]

# The longest side of an image. Beyond it, float32 cannot hold every pixel's coordinate.
MAX_SIDE = 1 << 24
PIXELS = FLOATS | COMPUTED_PIXELS  # what images that are interpolated may hold
_DESCRIBED = {
    FLOATS: "floats",
    PIXELS: "floats, uint8 or int8, or uint16 or int16 (the nearest modes take any dtype)",
    WIDE_FLOATS: "float32 or float64",
}


def as_pair(name: str, what: str, value: PairLike, least: int = 1) -> Pair:
    numbers = integers(value, f"{name}: {what}")
    if len(numbers) not in (1, 2):
        raise ValueError(f"{name}: {what} is a number or (height, width), got {value!r}")
    return check_pair(name, what, (numbers[0], numbers[-1]), least)


def check_pair(name: str, what: str, pair: Pair, least: int = 1) -> Pair:
    if not least <= min(pair) <= max(pair) <= MAX_SIDE:
        raise ValueError(f"{name}: {what} must be from {least} to {MAX_SIDE:,}, got {pair}")
    return pair


def check_images(
    name: str, x: Spec | Tensor, dtypes: frozenset[DType] | None = FLOATS, least: int = 1
) -> None:
    """Raises unless `x` is a batch of images with sides >= `least`. None allows any dtype."""
    if len(x.shape) != 4 or any(n is not None and not least <= n <= MAX_SIDE for n in x.shape[2:]):
        raise ValueError(
            f"{name}: images have 4 axes (N, C, H, W), and sides from {least} to "
            f"{MAX_SIDE:,}; got shape {x.shape}"
        )
    check_pixels(name, x, dtypes)


def check_pixels(name: str, x: Spec | Tensor, dtypes: frozenset[DType] | None) -> None:
    if dtypes is not None and x.dtype not in dtypes:
        raise TypeError(
            f"{name}: images must be {_DESCRIBED.get(dtypes, 'real numbers')}, got {x.dtype}"
        )


def check_gradient(name: str, upstream: Spec, result: Spec) -> None:
    if not may_be_equal(upstream.shape, result.shape) or upstream.dtype != result.dtype:
        raise ValueError(f"{name}: a gradient must be {result}, got {upstream}")


class Geometry(NamedTuple):
    """How windows move over an image."""

    stride: Pair
    padding: Pair
    dilation: Pair

    @classmethod
    def of(cls, name: str, stride: PairLike, padding: PairLike, dilation: PairLike) -> "Geometry":
        return cls(
            as_pair(name, "stride", stride),
            as_pair(name, "padding", padding, 0),
            as_pair(name, "dilation", dilation),
        )

    def windows(self) -> list[Window]:
        return [Window(s, -p, d) for s, p, d in zip(*self, strict=True)]

    def output_size(self, name: str, image: Lengths, kernel: Lengths) -> list[int | None]:
        self.of(name, *self)
        sides = [
            None if None in (length, size) else (length + 2 * p - d * (size - 1) - 1) // s + 1
            for length, size, s, p, d in zip(image, kernel, *self, strict=True)
        ]
        if 0 in kernel or any(n is not None and not 1 <= n <= MAX_SIDE for n in sides):
            raise ValueError(
                f"{name}: a kernel must fit the padded image 1 to {MAX_SIDE:,} times a side, got "
                f"kernel {tuple(kernel)} for image {tuple(image)} with {self}"
            )
        return sides
