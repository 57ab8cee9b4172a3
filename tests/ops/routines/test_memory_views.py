import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import mgbcore as mg
from tests import support
from tests.ops.routines.modes import (
    NUMBERS,
    assert_in_all_modes,
    assert_same_when_compiled,
    sample,
    saved_and_loaded,
)
from tests.support import (
    any_device,
    assert_same,
    assert_same_view,
    pick,
    ramp,
    random_bits,
    tensor,
)


@any_device
def test_bits(rngs):
    def check(x, axis, count, bitorder):
        def function(x):
            packed = np.packbits(x, axis, bitorder=bitorder)
            return packed, np.unpackbits(packed, axis, count, bitorder)

        assert_in_all_modes(function, x)

    for rng in rngs:
        x = sample(rng, ["?", "?", "u1", "i4", "f4"])
        axis, count = pick(rng, [None, 0, -1]), pick(rng, [None, None, 3, 20, -2, -9])
        check(x, axis, count, pick(rng, ["big", "little"]))


@any_device
def test_views_as_other_dtypes(rngs):
    def check(x, dtype, start):
        def function(x):
            y = x.copy()
            view = y.view(dtype)
            before = view[..., start:].copy()
            view[..., :1] = view[..., -1:]
            return before, y, view.view(x.dtype)[..., ::2].copy()

        assert_in_all_modes(function, x)

    for rng in rngs:
        x = sample(rng, make=random_bits)
        check(x, pick(rng, [own for own in NUMBERS if own != "?"]), int(rng.integers(2)))


def test_an_eager_view_shares_its_memory():
    x = ramp(4, 6)
    for key, dtype in [(np.s_[::-1, 2:], "c16"), (np.s_[:, ::2], "i8"), (np.s_[1:, 1:], "u1")]:
        assert_same_view(mg.asarray(x)[key].view(dtype), x[key].view(dtype))
    assert_same_view(mg.asarray(x).view(), x.view())
    with pytest.raises(ValueError, match="contiguous last axis"):
        mg.asarray(x).T.view("f4")
    with pytest.raises(TypeError, match="subclass"):
        mg.asarray(x).view(np.matrix)


def write_to_parts(x):
    z = np.empty(x.shape, complex)
    z.real, z.imag = x, np.where(x > 3, np.inf, -0.0)
    imag = z.imag
    z.real[1:] *= 2
    z[0] = 7j
    imag[:, 1] *= -1
    w = (z.T + 1).astype(np.complex64)
    w.imag += 1
    (y := x + 1).real = 4
    return z, w, imag + 0, y


@any_device
def test_writes_to_the_parts_of_complex_numbers():
    x = ramp(3, 4)
    specs = [mg.Spec(shape, x.dtype, support.DEVICE) for shape in (x.shape, (None, None))]
    runs = [mg.compile(write_to_parts, strict=True)]
    for run in runs + [saved_and_loaded(write_to_parts, spec) for spec in specs]:
        for got, want in zip(run(tensor(x)), write_to_parts(x), strict=True):
            assert_same(got, want)


def set_part(x, name, value):
    before = x * 2
    setattr(x, name, value)
    return before


@pytest.mark.parametrize(
    "function",
    [
        lambda x: set_part(x, "real", x[::-1] + 1),
        lambda x: set_part(x.view(complex), "imag", x[:, ::2] * 3),
        lambda x: set_part(x + 1, "imag", 1),
        lambda x: set_part(x * 1j, "real", [1, 2, 3]),
        lambda x: set_part(x + 1, "shape", (12,)),
        lambda x: (x + 1).view(np.longlong),
        lambda x: (x + 1).view(">f8"),
        lambda x: (x + 1).view(np.recarray),
        lambda x: (x + 1).T.view("u1"),
        lambda x: (x + 1).view("u1")[:, 1:9].view("u8") + 1,
        lambda x: (x + 1)[:, 1:3].view("c16") * 2,
        lambda x: (x * 1j).view("f8")[:, 1::2] + (x * 1j).view("i8")[:, ::2],
        lambda x: (x + 1).astype("u1").view(bool).sum(),
        lambda x: (x + 1).sum().view("i8"),
        lambda x: as_strided(x + 1, (3,), (4,)) * 2,
        lambda x: as_strided(x + 1, (100,), (8,))[:12] * 2,
        lambda x: as_strided(x + 1, (2, 2), (8,)),
        lambda x: as_strided(x + 1, (3,), (8,), writeable=False).fill(0),
        lambda x: (as_strided(y := x + 1, (3, 3), (8, 8)).fill(0), y)[1],
        lambda x: np.array([np.may_share_memory(y := x + 1, z) for z in (x, x + 1)] + [y is x]),
        lambda x: np.array([np.shares_memory(y := x + 1, y[1:]), np.shares_memory(y[0], y[1])]),
    ],
)
def test_compiled_views_are_numpys(function):
    assert_same_when_compiled(function, ramp(3, 4))


def test_as_strided_within_its_base(rngs):
    def check(x, start, shape, strides):
        def function(x):
            y = x.copy()
            windows = as_strided(y.reshape(-1)[start:], shape, strides)
            before = windows + 0
            as_strided(y, (3,), (56,))[1:] = -1
            return before, windows + 0, y

        want = function(x)
        for run in (mg.compile(function, strict=True), saved_and_loaded(function, x)):
            for pair in zip(run(x), want, strict=True):
                assert_same(*pair)

    for rng in rngs:
        shape, strides = rng.integers(1, 4, 2).tolist(), (8 * rng.integers(-4, 5, 2)).tolist()
        check(ramp(6, 6), int(rng.integers(16, 20)), shape, strides)


@any_device
def test_a_trace_follows_the_memory_of_each_call_and_never_leaves_it():
    def windows(x):
        return as_strided(x + 1, (4, 3), (16, 8)).sum(1)

    program = saved_and_loaded(windows, mg.Spec((None, None), float, support.DEVICE))
    for x in (ramp(3, 4), ramp(4, 3).T, ramp(3, 3)):
        assert_same(program(tensor(x)), windows(x))
        assert_same(mg.compile(windows, strict=True)(tensor(x)), windows(x))
    with pytest.raises(ValueError, match="must lie within"):
        program(tensor(ramp(2, 4)))
    with pytest.raises(ValueError, match="must lie within"):
        mg.trace(lambda x: as_strided(x.copy()[1:], (2,), (-16,)), mg.Spec((4,), float))
    with pytest.raises(ValueError, match="gaps"):
        mg.trace(lambda x: as_strided(x, (2,), (8,)), mg.Spec((4,), float)).compile()(ramp(8)[::2])
    with pytest.raises(mg.TraceError, match="another dtype"):
        mg.trace(lambda x: as_strided(x.real, (2,), (8,)), mg.Spec((4,), complex))
    with pytest.raises(mg.TraceError, match="as_strided"):
        mg.compile(lambda x: as_strided(x + 1, (5,), (8,))[:4] + 1, strict=True)(ramp(4))
