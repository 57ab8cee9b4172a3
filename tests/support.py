"""Random arrays and views, and the comparisons with NumPy that the tests share."""

import math
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import mgbcore as mg
from mgbcore._ext.core.dtypes import DTYPE_NAMES
from mgbcore._ext.core.tensor import at_address
from mgbcore._ext.cpu import threads

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ALL_DTYPES = [np.dtype(name) for name in DTYPE_NAMES]
NUMBER_DTYPES = [dtype for dtype in ALL_DTYPES if dtype != BFLOAT16]
ONE_OF_EACH_SIZE = [np.dtype(code) for code in ("u1", "i2", "f4", "i8", "c16")]

# Hypothesis draws the seed and NumPy the rest, which keeps large cases quick to make.
rngs = st.integers(0, 2**32).map(np.random.default_rng)

needs_openmp = pytest.mark.skipif(not threads.OPENMP_VERSION, reason="built without OpenMP")
any_device = pytest.mark.any_device

DEVICE = "cpu"  # where `tensor` puts arrays


def tensor(array):
    """The array on the device under test, with its own strides and alignment."""
    x = mg.asarray(array)
    if DEVICE == "cpu" or not x.size:
        return x.to_device(DEVICE)
    spanned = _bytes_spanned(x)
    shift = spanned._address % 16
    moved = mg.asarray(np.pad(spanned.numpy(), (shift, 0)), device=DEVICE)
    first = moved._address + shift + x._address - spanned._address
    return at_address(moved._storage, first, x.layout, x._writable, moved.device)


def write_back(x, array):
    """Gives the array that `x` was made from all that has happened to `x`, in its gaps too."""
    if x.size:
        _bytes_spanned(mg.asarray(array))[...] = _bytes_spanned(x)
    return array


def _bytes_spanned(x):
    low, high = (end * x.itemsize for end in x.layout.span)
    return at_address(
        x._storage, x._address + low, mg.TensorLayout(high - low, "u1"), True, x.device
    )


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, size, max_axes=5):
    """A shape of roughly `size` elements that mixes short axes with long ones."""
    ndim = int(rng.integers(0 if size < 100 else 1, max_axes + 1))
    shape = [pick(rng, [1, 2, 3, 3, 4, 5, 8, 16, None, None, None]) for _ in range(ndim)]
    if shape:
        shape[rng.integers(ndim)] = None
    free = [axis for axis, length in enumerate(shape) if length is None]
    rest = max(size / math.prod(length or 1 for length in shape), 1)
    for axis, share in zip(free, rng.dirichlet([2] * len(free)) if free else [], strict=True):
        shape[axis] = max(round(rest**share), 1)
    if shape and size < 100 and rng.random() < 0.1:
        shape[rng.integers(ndim)] = 0
    return tuple(shape)


def random_bits(rng, shape, dtype):
    """Every bit pattern of the dtype is possible, NaNs of all kinds included."""
    dtype = np.dtype(dtype)
    nbytes = math.prod(shape) * dtype.itemsize
    data = rng.integers(0, 2**64, nbytes // 8 + 1, np.uint64).view(np.uint8)[:nbytes]
    return (data & 1 if dtype.kind == "b" else data).view(dtype).reshape(shape)


def random_values(rng, shape, dtype):
    """Moderate numbers of both signs, with some zeros."""
    dtype = np.dtype(dtype)
    values = rng.normal(0, 20, shape) * (rng.random(shape) < 0.9)
    if dtype.kind == "c":
        values = values + 1j * rng.normal(0, 20, shape)
    if dtype.kind == "b":
        values = values > 0
    return np.asarray(np.abs(values) if dtype.kind == "u" else values).astype(dtype)


def strided(rng, shape, dtype, make=random_bits, *, broadcast=False):
    """An array of this shape whose axes are permuted, reversed, stepped and cropped at random."""
    ndim, plain = len(shape), rng.random() < 0.3
    steps = [1 if plain else pick(rng, [1, 1, 1, 1, -1, -1, 2, -2, 3]) for _ in shape]
    while math.prod(map(abs, steps)) > 4:
        steps[rng.integers(ndim)] = 1
    lengths = [1 if broadcast and rng.random() < 0.15 else length for length in shape]
    margins = [0 if plain else pick(rng, [0, 0, 0, 1, 2]) for _ in shape]
    whole = [
        n * abs(step) + margin for n, step, margin in zip(lengths, steps, margins, strict=True)
    ]
    order = rng.permutation(ndim) if rng.random() < 0.7 else np.arange(ndim)
    base = make(rng, tuple(whole[axis] for axis in order), dtype).transpose(np.argsort(order))
    view = base[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*map(slice, lengths), ...)]
    return view if view.shape == tuple(shape) else np.broadcast_to(view, shape)


def random_basic_key(rng, shape, *, valid=True):
    def bound(length):
        return None if rng.random() < 0.4 else int(rng.integers(-length - 2, length + 3))

    key = []
    for length in shape[: rng.integers(len(shape) + 1)] if rng.random() < 0.3 else shape:
        if rng.random() < 0.2 and (length or not valid):
            key.append(int(rng.integers(-length - (not valid), length + (not valid))))
        elif rng.random() < 0.3:
            key.append(slice(None, None, pick(rng, [None, -1])))
        else:
            key.append(slice(bound(length), bound(length), pick(rng, [None, 1, 1, 2, -1, -3])))
    if len(key) == len(shape) and rng.random() < 0.3:
        first, last = sorted(rng.integers(0, len(key) + 1, 2))
        key[first:last] = [...]
    while rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def assert_same(got, want, *, any_nan=False):
    """Shape, dtype and every bit match. With `any_nan`, one NaN is as good as another."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if got.tobytes() == want.tobytes():
        return
    got, want = got.flatten(), want.flatten()
    if got.dtype.kind == "c":
        got, want = got.view(got.real.dtype), want.view(got.real.dtype)
    differs = got.view(f"u{got.itemsize}") != want.view(f"u{got.itemsize}")
    if any_nan:
        with np.errstate(invalid="ignore"):
            differs &= ~(np.isnan(got) & np.isnan(want))
    where = np.flatnonzero(differs)[:5]
    assert not where.size, f"at {where}: got {got[where]}, want {want[where]}"


def moving_strides(array):
    """The strides that matter: those of axes that have a second element."""
    steps = zip(array.shape, array.strides, strict=True)
    return [stride for length, stride in steps if length > 1 and array.size]


def assert_same_view(got, want):
    """A tensor covers exactly the memory that the array does."""
    assert isinstance(got, mg.Tensor)
    assert_same(got, want)
    assert moving_strides(got) == moving_strides(want)
    assert not want.size or got.numpy().ctypes.data == want.ctypes.data
    assert got.numpy().flags.writeable == want.flags.writeable


def outcome(function, *args, **kwargs):
    """(result, None), or (None, the built-in class of the error raised)."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs), None
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        return None, next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")


def run_python(code, **environment):
    """What a fresh interpreter prints."""
    inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def random_key(rng, shape, *, valid=True, points=6):
    """Any mix of NumPy's indices, with about `points` entries in its arrays."""
    common = random_shape(rng, points, 3)
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        length, choice = shape[axis], rng.random()
        if choice < 0.4 and (length or not valid):
            own = [pick(rng, [n, n, 1]) for n in common[rng.integers(len(common) + 1) // 2 :]]
            dtype = np.dtype(pick(rng, ["i8", "i8", "i4", "i2", "i1", "u1", "u2", "u4", "u8"]))
            limit = min(length + (not valid and rng.random() < 0.2), np.iinfo(dtype).max)

            def make(rng, shape, dtype, limit=limit):
                return rng.integers(-limit if dtype.kind == "i" else 0, limit or 1, shape, dtype)

            index = strided(rng, tuple(own), dtype, make, broadcast=True)
            key.append(index.tolist() if index.size < 9 and rng.random() < 0.2 else index)
        elif choice < 0.55 and not (valid and any(map(np.ndim, key))):
            covered = shape[axis : axis + rng.integers(4)]
            wrong = tuple(n + (not valid and rng.random() < 0.05) for n in covered)
            key.append(strided(rng, wrong, bool, broadcast=True))
            axis += len(covered) - 1
            common = (int(key[-1].sum()),)
        else:
            key += random_basic_key(rng, (length,), valid=valid)[:1] or [slice(None)]
            key[-1] = slice(None) if key[-1] is ... else key[-1]
            axis -= key[-1] is None
        axis += 1
    if axis == len(shape) and rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), ...)
    return tuple(key)


def ramp(*shape, dtype=np.float64):
    return np.arange(math.prod(shape)).astype(dtype).reshape(shape)


def assert_like_numpy(function, *arrays, compare=assert_same):
    """NumPy code gives the same result, or error, on tensors and when compiled."""
    want, error = outcome(function, *arrays)
    for run in (function, mg.compile(function)):
        got, our_error = outcome(run, *map(tensor, arrays))
        assert our_error is error
        if error is None:
            pairs = zip(got, want, strict=True) if type(want) in (list, tuple) else [(got, want)]
            for ours, theirs in pairs:
                assert isinstance(ours, mg.Tensor)
                assert ours.device is mg.Device(DEVICE)
                compare(ours, theirs)
