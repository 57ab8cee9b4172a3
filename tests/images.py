"""What the tests of the operators on images share."""

import numpy as np

import mgbcore as mg
from tests.support import assert_same, pick, random_values, strided, tensor


def random_images(rng, shape, dtype, make=random_values):
    """Row-major, channels-last, or with any strides."""
    choice, values = rng.random(), make(rng, shape, dtype)
    if choice < 0.3:
        return strided(rng, shape, dtype, make, broadcast=True)
    return np.moveaxis(np.moveaxis(values, -3, -1).copy(), -1, -3) if choice < 0.7 else values


def random_pair(rng, options):
    return pick(rng, options), pick(rng, options)


def result_of(function, *arrays):
    """Which is the same compiled, and on one thread."""
    result = function(*map(tensor, arrays))
    with mg.num_threads(1):
        assert_same(mg.compile(function)(*map(tensor, arrays)), result, any_nan=True)
    return result


def assert_near(got, want, tolerance=None):
    """`want` is in float64. Integers may differ only where it lies near a half."""
    got = np.asarray(got)
    assert got.shape == want.shape
    if got.dtype.kind in "iu":
        want = want.clip(np.iinfo(got.dtype).min, np.iinfo(got.dtype).max)
        rounding = 65535 * 1e-6 if got.itemsize == 2 else 255 * 1e-5
        np.testing.assert_allclose(got, want, 0, 0.5 + (255 * tolerance if tolerance else rounding))
    else:
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        tolerance = max(tolerance or 0, np.finfo(got.dtype).eps * (2 if got.itemsize == 2 else 50))
        np.testing.assert_allclose(got, want, 0, tolerance * scale)


def assert_adjoint(rng, function, *arrays, linear_in=(0,), tolerance=1e-9):
    """For float64: <f(x), g> is <x, gradient>."""
    result, pullback = mg.vjp(function, *map(tensor, arrays))
    upstream = random_values(rng, result.shape, float)
    gradients, terms = pullback(tensor(upstream)), np.asarray(result) * upstream
    for position in linear_in:
        got = (np.asarray(gradients[position]) * arrays[position]).sum()
        assert abs(got - terms.sum()) <= tolerance * (abs(terms).sum() + 1)


def with_holes(rng, x):
    """A copy in the same format with some NaNs and infinities, and where they are."""
    holes, spoiled = rng.random(x.shape) < 0.05, x.copy("K")
    spoiled[holes] = rng.choice([np.nan, np.inf, -np.inf], holes.sum())
    return spoiled, holes


def assert_spoiled_only_at(is_reached, got, clean):
    """`got` is not finite where a hole has weight, and elsewhere is as without the holes."""
    got, clean = np.asarray(got), np.asarray(clean)
    np.testing.assert_array_equal(~np.isfinite(got), is_reached)
    np.testing.assert_array_equal(got[~is_reached], clean[~is_reached])


def unfolded(x, kernel, stride, padding, dilation, fill=0):
    """(N, C, OH, OW, KH, KW)"""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    rows, columns = (
        np.arange(0, length - d * (k - 1), s)[:, None] + np.arange(k) * d
        for length, k, s, d in zip(x.shape[2:], kernel, stride, dilation, strict=True)
    )
    return x[:, :, rows[:, None, :, None], columns[None, :, None, :]]
