"""The taps of each way to resize one side of an image, from `length` pixels to `count`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mgbcore.kernels.taps import Taps

SHARPNESS = -0.75  # of the cubic, as in OpenCV and PyTorch
_ANTIALIASED_SHARPNESS = -0.5  # as in Pillow
_LEAST_OVERLAP = 1e-3  # of a pixel; OpenCV's area leaves out any smaller
_KEPT_SIDES, _LONGEST_KEPT_SIDE = 512, 1024  # each takes up to 72 kB


class Filter(NamedTuple):
    reach: int  # the distance from which its weight is zero
    weights_at: Callable[[NDArray[Any]], NDArray[Any]]  # of distances up to the reach


def _cubic(a: float) -> Filter:
    def weights_at(d: NDArray[Any]) -> NDArray[Any]:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.asarray(np.where(d <= 1, near, far))

    return Filter(2, weights_at)


def _lanczos(lobes: int) -> Filter:
    def weights_at(d: NDArray[Any]) -> NDArray[Any]:
        """The sine of a multiple of pi is not quite zero, and so would let a NaN through."""
        return np.asarray(np.where(d == np.rint(d), d == 0, np.sinc(d) * np.sinc(d / lobes)))

    return Filter(lobes, weights_at)


_LINEAR = Filter(1, lambda d: 1 - d)
INTERPOLATING = {"linear": _LINEAR, "cubic": _cubic(SHARPNESS), "lanczos": _lanczos(4)}
ANTIALIASING = {"linear": _LINEAR, "cubic": _cubic(_ANTIALIASED_SHARPNESS), "lanczos": _lanczos(3)}


def nearest_taps(length: int, count: int, from_centres: bool) -> Taps:
    halves = 2 * np.arange(count) + from_centres
    return Taps(halves * length // (2 * count), np.ones_like(halves))


def interpolating_taps(mode: str, length: int, count: int, aligns_corners: bool) -> Taps:
    (reach, weights_at), positions = INTERPOLATING[mode], np.arange(count)
    if aligns_corners:
        centres = positions * (length - 1) / max(count - 1, 1)
    else:
        centres = (positions + 0.5) * length / count - 0.5
    starts = np.floor(centres).astype(np.int64) + 1 - reach
    weights = weights_at(abs(centres[:, None] - starts[:, None] - np.arange(2 * reach)))
    if mode == "lanczos":  # the others add up to 1 by themselves
        weights /= weights.sum(axis=1, keepdims=True)
    return Taps.clamped(starts, weights, length)


def antialiasing_taps(mode: str, length: int, count: int) -> Taps:
    """Making the taps of a small image takes longer than resizing it, and sides recur in crops."""
    is_small = max(length, count) <= _LONGEST_KEPT_SIDE
    return (_kept_widened_taps if is_small else _widened_taps)(mode, length, count)


def _widened_taps(mode: str, length: int, count: int) -> Taps:
    """A shrink widens the filter. Taps past an end are dropped, and the others add up to 1."""
    if length == count:
        return Taps(np.arange(count), np.ones(count, np.int64), np.ones((count, 1)))
    # Positions are whole numbers, in units of which an input pixel has `2 * count`.
    (reach, weights_at), widening = ANTIALIASING[mode], 2 * max(length, count)
    centres = (2 * np.arange(count) + 1) * length - count
    starts = (centres - reach * widening) // (2 * count) + 1
    taps = Taps.between(starts, -((-centres - reach * widening) // (2 * count)), length)
    steps = np.arange(taps.most)
    distances = abs((2 * count * taps.first - centres)[:, None] + 2 * count * steps) / widening
    weights = weights_at(np.minimum(distances, reach)) * (steps < taps.counts[:, None])
    return taps._replace(weights=weights / weights.sum(axis=1, keepdims=True))


_kept_widened_taps = lru_cache(_KEPT_SIDES)(_widened_taps)


def area_taps(length: int, count: int) -> Taps:
    """Each result is the mean of the stretch that it covers. Edges are in `1 / count` pixels."""
    edges = np.arange(count + 1) * length
    taps = Taps.between(edges[:-1] // count, -(-edges[1:] // count), length)
    lefts = (taps.first[:, None] + np.arange(taps.most)) * count
    overlaps = np.minimum(lefts + count, edges[1:, None]) - np.maximum(lefts, edges[:-1, None])
    return taps._replace(weights=np.where(overlaps > _LEAST_OVERLAP * count, overlaps / length, 0))


def enlarging_area_taps(length: int, count: int) -> Taps:
    """Two taps, which OpenCV's area takes on both sides if either grows.

    On a side that grows, they are the pixels that the result covers. The arithmetic is in floats,
    since OpenCV's rounding decides which pixel a result that starts on an edge takes.
    """
    positions, growth = np.arange(count), count / length
    starts = np.floor(positions * (1 / growth)).astype(np.int64)
    beyond = np.maximum(positions + 1 - (starts + 1) * growth, 0).astype(np.float32) % 1
    return Taps.clamped(starts, np.column_stack([1 - beyond, beyond]).astype(np.float64), length)
