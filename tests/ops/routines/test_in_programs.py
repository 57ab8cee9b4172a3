import tracemalloc

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.dispatch.builtin import registry
from tests.ops.routines.modes import assert_in_all_modes, assert_same_when_compiled, close
from tests.support import any_device, assert_same, ramp


def from_parts(x):
    z = np.empty(x.shape, complex)
    z.real, z.imag = x * 2, x + 1
    return abs(z).max(1)


LARGE = {
    "median": lambda x: np.median(x * 2, 1),
    "median of columns": lambda x: np.median(x * 2, 0),
    "nanmedian": lambda x: np.nanmedian(x * 2, 1),
    "percentile": lambda x: np.percentile(x * 2, [10, 90], 1),
    "partition": lambda x: np.partition(x * 2, 5)[:, 5] + np.argpartition(x * 3, 5)[:, 5],
    "interp": lambda x: np.interp(x * 2, [-1, 0, 2], [3, 1, 2]).max(1),
    "histogram": lambda x: np.histogram(x * 2, 50, (-3, 3))[0],
    "given edges": lambda x: np.histogram(x * 2, [-1, 0, 0.5, 4])[0],
    "automatic range": lambda x: np.histogram(x * 2, 50, weights=x * x)[0],
    "convolve": lambda x: np.convolve(x.ravel() * 2, x[0, :8], "same").sum(),
    "correlate": lambda x: np.correlate(x.ravel() * 2, x[0, :40], "full").sum(),
    "reduceat": lambda x: np.add.reduceat(x * 2, [0, 7, 100], 1),
    "accumulate": lambda x: np.maximum.accumulate(x * 2, 1).sum(1),
    "bits": lambda x: np.unpackbits(np.packbits(x > 0, 1), 1).sum(1),
    "view": lambda x: (x * 2).view(np.uint16).max(1) + ((x * 3).view(np.int64) >> 52).max(1),
    "parts": from_parts,
}


@pytest.mark.parametrize("name", LARGE)
def test_in_bands_under_a_limit_and_for_changing_shapes(name):
    function, rng = LARGE[name], np.random.default_rng(0)
    compiled = mg.compile(function, strict=True, memory_limit="1MB")
    for rows in (700, 731, 790):
        x = rng.normal(size=(rows, 512))
        np.testing.assert_allclose(compiled(x), function(x), 1e-11, strict=True)
    mg.empty_cache()
    tracemalloc.start()
    compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1e6


@any_device
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.einsum("ii", x),
        lambda x, y: np.einsum("iji->ji", y),
        lambda x, y: np.einsum("iii,jj->ij", y[:, :3], x),
        lambda x, y: np.einsum("...ii,iji->...j", x, y),
        lambda x, y: np.einsum("iij", y),
        lambda x, y: np.einsum("ii", x[:1]),
        lambda x, y: np.einsum("ab,bc,cd,dje,ef,ff,g->aj", x, x, x, y, x, x, x[0]),
        lambda x, y: np.einsum(x, [0, 1], y, [1, 30, 0], [30]),
        lambda x, y: np.einsum(y, [30, ..., 2]),
        lambda x, y: np.einsum("ij,jk", x, x, out=np.empty_like(x)),
        lambda x, y: np.einsum("ij,jk", x, x, dtype=complex),
        lambda x, y: np.einsum("ij,jk", x, x, dtype=int),
        lambda x, y: np.cross(x[:1], y),
        lambda x, y: np.cross(x.astype("i1"), y[:, :3].astype("u1"), axis=0),
        lambda x, y: np.cross(x, y, axisb=0, axisc=1),
        lambda x, y: np.cross(x[0], x[1] ** 2),
    ],
)
def test_products(function):
    assert_in_all_modes(function, ramp(3, 3), ramp(3, 5, 3), compare=close)


def test_einsum_multiplies_in_a_cheap_order_and_gives_views():
    chain = mg.compile(lambda a, b, v: np.einsum("ij,jk,k->i", a, b, v))
    assert chain.plan(ramp(200, 300), ramp(300, 200), ramp(200)).unplanned_bytes < 10_000

    def clear_diagonal(x):
        np.einsum("ii->i", y := x + 1)[:] = 0
        return y

    assert_in_all_modes(clear_diagonal, ramp(3, 3))


@pytest.mark.parametrize(
    ("function", "is_ours"),
    [
        (lambda x: np.median(x, 1), True),
        (lambda x: np.histogram(x)[0], True),
        (lambda x: np.einsum("ij,jk,kl", x[:40, :40], x[:40, :40], x[:40, :40]), True),
        (lambda x: np.einsum("ij,ij,ij->i", x, x, x), True),
        (lambda x: np.einsum("ij,j,i->i", x, x[0], x[:, 0]), False),
        (lambda x: np.add.reduceat(x * 2, [0, 9]), True),
        (lambda x: np.add.reduceat(x * 2, [0, 9], 1), False),
        (lambda x: np.argpartition(x * 2, 3, None), False),
        (lambda x: np.packbits(x > 0), False),
        (lambda x: np.histogram(x * 2, [0, 1, 5])[0], False),
        (lambda x: (x * 2).view("i8") >> 3, True),
        (lambda x: (x * 2).view("i4") >> 3, False),
    ],
)
def test_what_numpy_does_better_is_left_to_it(function, is_ours, monkeypatch):
    monkeypatch.delenv("MGBCORE_RECORD")
    compiled, x = mg.compile(function), np.random.default_rng(0).normal(size=(1100, 1000))
    close(compiled(x), function(x))
    assert ("left to NumPy" not in compiled.explain(x)) == is_ours


def test_numbers_that_change_are_inputs():
    def function(x, v):
        counts, edges = np.histogram(x, 4, (0.1, v))
        middle = np.interp(x, [1, 2], [3, 4], v)
        return counts, edges, middle, np.percentile(x, v), np.quantile(x, [0, 1 / v])

    compiled, x = mg.compile(function, strict=True), ramp(9, dtype="f4")
    for v in (3.3, 7.1, 80.0):
        for pair in zip(compiled(x, v), function(x, v), strict=True):
            assert_same(*pair)
    assert compiled.cache_info().misses == 1
    with pytest.raises(ValueError, match="q must lie"):
        compiled(x, 101.0)


def masked_writes(x):
    y, z = x + 1, x * 2
    np.place(y, x > 3, 0)
    np.putmask(z, x < 5, y)
    np.putmask(z, x == 9, [7])
    return y, z


def test_masked_writes_and_widths_in_an_array():
    assert_in_all_modes(masked_writes, ramp(3, 4), is_open=False)
    assert_same_when_compiled(lambda x: (x + 1, np.place(x, x > 3, [1, 2]))[0], ramp(3, 4))
    assert_same_when_compiled(lambda x: (x + 1, np.putmask(x, x > 3, x * 1j))[0], ramp(3, 4))
    padded = mg.compile(lambda x, widths: np.pad(x + 1, widths, "edge"), strict=True)
    widths = np.array([[1, 0], [2, 3]])
    close(padded(ramp(3, 4), widths), np.pad(ramp(3, 4) + 1, widths, "edge"))


FLOAT = np.dtype(float)
VECTOR, POSITIONS = mg.Spec((4,), float), mg.Spec((2,), int)


@pytest.mark.parametrize(
    ("name", "fields", "specs"),
    [
        ("order_statistics", [2], [VECTOR, POSITIONS]),
        ("order_statistics", [1], [VECTOR, VECTOR]),
        ("order_statistics_by_row", [1], [mg.Spec((3, 4), float), mg.Spec((2, 2), int)]),
        ("partition", [0], [VECTOR, VECTOR]),
        ("interp", [], [VECTOR, VECTOR, VECTOR, VECTOR]),
        ("even_edges", [3, FLOAT, None, None, False], [mg.Spec((), float)]),
        ("count_between", [], [VECTOR, mg.Spec((), float)]),
        ("convolve1d", ["full"], [VECTOR, POSITIONS]),
        ("accumulate", ["load", 0], [VECTOR]),
        ("reduceat", ["add", -1], [VECTOR, POSITIONS]),
        ("pack_bits", ["big"], [POSITIONS]),
        ("bitcast", [np.dtype("u1")], [VECTOR]),
        ("regroup", [np.dtype("c16")], [VECTOR]),
    ],
)
def test_operators_refuse_what_only_a_file_could_give_them(name, fields, specs):
    with pytest.raises(ValueError, match=r"got|must|has no|do not fit"):
        mg.trace(registry[name](*fields), *specs)
