"""Runs a NumPy function in each of the ways that mgbcore can, and holds each to the plain call."""

import tempfile
from pathlib import Path

import numpy as np

import mgbcore as mg
from tests import support
from tests.support import (
    assert_same,
    moving_strides,
    outcome,
    pick,
    random_values,
    strided,
    tensor,
)

REALS = ["f8", "f8", "f4", "f4", "f2", "i8", "i4", "i1", "u1", "u2"]
NUMBERS = [*REALS, "?", "c8", "c16"]


def awkward_values(rng, shape, dtype):
    """Many ties, and at times zeros of both signs, infinities and NaNs."""
    values = random_values(rng, shape, dtype)
    for special in [0.0, -0.0, np.inf, np.nan, -np.nan] if values.dtype.kind in "fc" else []:
        if rng.random() < 0.25:
            values[rng.random(shape) < (0.05 if special else 0.4)] = special
    return values


def sample(rng, dtypes=NUMBERS, ndim=None, make=awkward_values):
    ndim = rng.integers(1, 4) if ndim is None else ndim
    shape = [pick(rng, [1, 2, 3, 4, 5, 9, 16]) for _ in range(ndim)]
    return strided(rng, tuple(shape), pick(rng, dtypes), make)


def some_axes(rng, x):
    axes = tuple(rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist())
    return pick(rng, [None, axes, axes[0], axes[0] - x.ndim])


def same_or_nan(got, want):
    assert_same(got, want, any_nan=True)


def close(got, want):
    got, want = np.asarray(got), np.asarray(want)
    if want.dtype.kind not in "fc":
        return assert_same(got, want)
    error = 20 * np.finfo(want.dtype).eps
    scale = abs(want[np.isfinite(want)]).max(initial=1)
    return np.testing.assert_allclose(got, want, error, error * scale, strict=True)


def _pairs(got, want):
    return zip(got, want, strict=True) if type(want) in (tuple, list) else [(got, want)]


def saved_and_loaded(function, *specs):
    with tempfile.TemporaryDirectory() as folder:
        mg.trace(function, *specs).compile().save(path := Path(folder, "f.mgb"))
        return mg.load(path)


def assert_in_all_modes(function, *arrays, compare=assert_same, is_open=True):
    """Eagerly, as one compiled program, and traced, saved and loaded."""
    want, error = outcome(function, *arrays)
    specs = [
        mg.Spec([None] * x.ndim if is_open else x.shape, x.dtype, support.DEVICE) for x in arrays
    ]
    runs = {
        "eager": lambda *xs: function(*map(tensor, xs)),
        "compiled": mg.compile(function, strict=error is None),
        "loaded": lambda *xs: saved_and_loaded(function, *specs)(*map(tensor, xs)),
    }
    for mode, run in runs.items():
        try:
            got, our_error = outcome(run, *arrays)
            assert our_error is error, (our_error, error, our_error and run(*arrays))
            for ours, theirs in () if error else _pairs(got, want):
                compare(ours, theirs)
                assert type(ours) is (type(theirs) if mode == "compiled" else mg.Tensor)
                if mode == "compiled" and theirs.base is None:
                    assert moving_strides(ours) == moving_strides(theirs)
        except Exception as failure:
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            failure.add_note(f"{mode}: {specs} {[(x.shape, x.strides) for x in arrays]} {cells}")
            raise


def assert_same_when_compiled(function, *arrays):
    """For a form that may be left to NumPy. The arguments must end up alike too."""
    theirs, ours = ([x.copy("K") for x in arrays] for _ in range(2))
    (want, error), (got, our_error) = (
        outcome(function, *theirs),
        outcome(mg.compile(function), *ours),
    )
    assert our_error is error
    for pair in [*zip(ours, theirs, strict=True), *(() if error else _pairs(got, want))]:
        assert type(pair[0]) is type(pair[1])
        assert_same(*pair)
