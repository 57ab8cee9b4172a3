"""Overlapping patches of one image, and the steps that align them with another.

All patches move at once, so that each step is a few operators on whole tensors. A *flow* is
(2, rows, columns): the x and the y motion of each patch, in pixels.

Each pass over the patches' pixels is a program of its own, with no other work, so that its bands
follow the rows of patches.
"""

from typing import NamedTuple

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.spec import Lengths
from mgbcore.nn.arguments import MAX_SIDE
from mgbcore.nn.pooling import avg_pool2d
from mgbcore.ops.copies import ascontiguous, reshape
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise.selection import maximum, minimum, where
from mgbcore.ops.elementwise.ufuncs import isfinite, sqrt, square
from mgbcore.ops.indexing.gather import take_along_axis
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.movement.rearranging import sliding_window_view
from mgbcore.ops.reductions.base import argmin
from mgbcore.ops.reductions.statistics import mean
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis
from mgbcore.ops.views.base import broadcast_arrays
from mgbcore.vision.planned import planned
from mgbcore.vision.warps import remap

# Patches lie one stride apart, so each square *cell* of that side belongs to four of them.
STRIDE = 4
SIDE = 2 * STRIDE
_AREA = SIDE**2
# `remap` gets a row of patches as one row of its result, and that may have MAX_SIDE pixels.
LONGEST_SIDE = MAX_SIDE * STRIDE // _AREA

_LIGHT_WINDOW = 5  # the side of the square over which brightness and contrast are measured
_NOISE = 9.0  # a variance in gray levels; less contrast than this is not amplified
# A cost is a mean square difference between two patches, whose variances are about 1.
_UNSEEN_COST = 0.5  # of a pixel that has left the frame: more than a match, less than a mismatch
_PERFECT_COST = 0.05  # below this, a better match earns hardly more trust
_SMOOTHNESS = 0.01  # the cost of differing from the neighbours by one pixel


class Patches(NamedTuple):
    """Their values lie as (rows of patches, pixels of a patch, columns of patches).

    A sum over a patch then adds whole vectors, and bands can take a few rows at a time.
    """

    pixels: Tensor
    slopes: Tensor  # of the pixels, along x and along y
    hessian: Tensor  # (2, 2, rows, columns), of each patch's cost
    searched: Tensor  # the image in which they are to be found


@planned
def cut_patches(pair: Tensor) -> Patches:
    """The patches of the first of two gray images (2, H, W), whose sides hold whole cells."""
    images = _evenly_lit(pair)
    wide = pad(images[0], 1, "edge")
    slopes = _cut(stack([wide[1:-1, 2:] - wide[1:-1, :-2], wide[2:, 1:-1] - wide[:-2, 1:-1]]) / 2)
    return Patches(_cut(images[0]), slopes, mean(slopes[:, None] * slopes, axis=-2), images[1])


def from_cells(flow: Tensor) -> Tensor:
    """The flow of the patches, from that of the cells."""
    return _box_mean(flow, 2)


def propagate(patches: Patches, flow: Tensor, reach: int) -> Tensor:
    """Each patch takes the flow of one that is `reach` away, if that fits better than its own."""
    guesses = [flow, *_neighbours(flow, reach)]
    return _cheapest(guesses, [_cost(patches, guess) for guess in guesses])


def descend(patches: Patches, flow: Tensor) -> Tensor:
    """One Gauss-Newton step. Where a patch shows nothing, its neighbours lead it."""
    return _step(flow, _gradient(patches, flow), patches.hessian)


@planned
def drop_strays(flow: Tensor) -> Tensor:
    """The median of three patches down and then across, which keeps the edges of objects."""

    def middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return maximum(minimum(a, b), minimum(maximum(a, b), c))

    wide = _widened(flow, 1)
    wide = middle(wide[:, :-2], wide[:, 1:-1], wide[:, 2:])
    return middle(wide[..., :-2], wide[..., 1:-1], wide[..., 2:])


def to_cells(patches: Patches, flow: Tensor) -> Tensor:
    """The flow of each cell. A patch across an object's edge fits badly, and so counts little."""
    trust = 1 / square(_cost(patches, flow)[None] + _PERFECT_COST)
    return _box_mean(flow * trust, 2, padding=1) / _box_mean(trust, 2, padding=1)


@planned
def _neighbours(flow: Tensor, reach: int) -> list[Tensor]:
    wide, both = _widened(flow, reach), 2 * reach
    across, down = wide[:, reach:-reach], wide[..., reach:-reach]
    return [across[..., :-both], across[..., both:], down[:, :-both], down[:, both:]]


@planned
def _cheapest(flows: list[Tensor], costs: list[Tensor]) -> Tensor:
    """The first wins a tie."""
    best = argmin(stack(costs), axis=0)
    return take_along_axis(stack(flows), best[None, None], axis=0)[0]


@planned
def _cost(patches: Patches, flow: Tensor) -> Tensor:
    difference = _difference(patches, flow)
    return mean(where(isfinite(difference), square(difference), _UNSEEN_COST), axis=1)


@planned
def _gradient(patches: Patches, flow: Tensor) -> list[Tensor]:
    """The search is *inverse* in that it uses the patch's slopes, which stay as that moves."""
    difference = _difference(patches, flow)
    seen = where(isfinite(difference), difference, 0)
    return [mean(patches.slopes[axis] * seen, axis=1) for axis in range(2)]


@planned
def _step(flow: Tensor, gradient: list[Tensor], hessian: Tensor) -> Tensor:
    pull = _SMOOTHNESS * (_box_mean(flow, 3, padding=1) - flow)
    x, y = pull[0] - gradient[0], pull[1] - gradient[1]
    xx, xy, yy = hessian[0, 0] + _SMOOTHNESS, hessian[0, 1], hessian[1, 1] + _SMOOTHNESS
    return flow + stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)


def _difference(patches: Patches, flow: Tensor) -> Tensor:
    """What lies under each moved patch, minus that patch. It is NaN outside the image."""
    _, rows, columns = lengths_of(flow)
    corners = flow + _grid((rows, columns), flow) * STRIDE
    places = corners[:, :, None] + _grid((SIDE, SIDE), flow).reshape(2, 1, _AREA, 1)
    # `remap` is fastest on long rows, so it gets a whole row of patches as one.
    maps = moveaxis(reshape(places, (2, rows, -1)), 0, -1)
    found = remap(patches.searched, maps, "constant", np.nan)
    return reshape(found, (rows, _AREA, columns)) - patches.pixels


def _evenly_lit(images: Tensor) -> Tensor:
    """Takes out the local brightness and contrast, so that a change of light is no motion."""
    margin = _LIGHT_WINDOW // 2
    # A ramp must go on past the border. If it bent there, the bend would look like a still edge.
    wide = 2 * _widened(images, margin) - _widened(images, margin, "reflect")
    detail = images - _box_mean(wide, _LIGHT_WINDOW)
    return detail / sqrt(_box_mean(square(detail), _LIGHT_WINDOW, margin) + _NOISE)


def _cut(images: Tensor) -> Tensor:
    windows = sliding_window_view(images, (SIDE, SIDE), (-2, -1))[..., ::STRIDE, ::STRIDE, :, :]
    patches = ascontiguous(moveaxis(windows, -3, -1))
    return reshape(patches, (*lengths_of(patches)[:-3], _AREA, -1))


def _grid(size: Lengths, like: Tensor) -> Tensor:
    """The x and the y of each point."""
    y, x = (arange(n, dtype=like.dtype, device=like.device) for n in size)
    return stack(broadcast_arrays(x, y[:, None]))


def _widened(planes: Tensor, margin: int, mode: str = "edge") -> Tensor:
    return pad(planes, [(0, 0), (margin, margin), (margin, margin)], mode)


def _box_mean(planes: Tensor, side: int, padding: int = 0) -> Tensor:
    return avg_pool2d(planes[None], side, 1, padding)[0]
