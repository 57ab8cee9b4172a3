import array
import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from tests.support import (
    ALL_DTYPES,
    BFLOAT16,
    assert_same,
    assert_same_view,
    pick,
    random_shape,
    rngs,
    strided,
)


class Producer:
    """Offers a tensor through DLPack alone."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


@given(rngs)
def test_any_array_goes_in_and_out_without_a_copy(rng):
    source = strided(rng, random_shape(rng, 60), pick(rng, ALL_DTYPES), broadcast=True)
    x = mg.asarray(source, copy=False)
    assert (x.shape, x.dtype, x.ndim, x.size) == (
        source.shape,
        source.dtype,
        source.ndim,
        source.size,
    )
    assert_same_view(x, source)
    assert_same_view(mg.asarray(np.asarray(x)), source)
    if x.layout.span[0] == 0:
        assert_same_view(mg.from_dlpack(Producer(x)), source)


def test_buffers():
    numbers = array.array("f", [1, 2, 3])
    mg.asarray(numbers)[1] = 9
    assert numbers.tolist() == [1, 9, 3]
    view = memoryview(mg.arange(6, dtype="i4").reshape(2, 3).T)
    assert (view.format, view.strides, view.tolist()) == ("i", (4, 12), [[0, 3], [1, 4], [2, 5]])
    assert memoryview(mg.asarray(b"ab")).readonly


def test_only_what_a_layout_cannot_describe_is_copied():
    swapped = np.arange(4, dtype=np.dtype("f4").newbyteorder())
    misaligned = np.zeros(17, np.uint8)[1:].view("f4")
    field = np.zeros(4, [("value", "f4"), ("flag", "u1")])["value"]
    for source in (swapped, misaligned, field):
        source[:] = range(4)
        assert_same(mg.asarray(source), np.arange(4, dtype="f4"))
        assert_same(mg.add(source, 1), np.arange(1, 5, dtype="f4"))
        with pytest.raises(ValueError, match="copy=False"):
            mg.asarray(source, copy=False)


@pytest.mark.parametrize(
    "value",
    [np.ma.array([1, 2], mask=[0, 1]), np.array([object()]), np.array(["a"]), "1", None, {1: 2}],
    ids=["masked", "objects", "strings", "text", "None", "dict"],
)
def test_other_things_are_refused(value):
    for call in (mg.asarray, mg.negative):
        with pytest.raises(TypeError):
            call(value)


def test_dlpack_with_numpy_both_ways():
    source = np.arange(12.0).reshape(3, 4)[::2, 1:]
    assert_same_view(mg.from_dlpack(Producer(source)), source)
    assert np.shares_memory(np.from_dlpack(mg.asarray(source)), source)
    assert not np.shares_memory(np.from_dlpack(mg.asarray(source), copy=True), source)


def test_dlpack_never_exports_negative_strides():
    backwards = mg.arange(4)[::-1]
    assert np.from_dlpack(backwards).strides == (8,)
    assert np.from_dlpack(backwards).tolist() == [3, 2, 1, 0]
    with pytest.raises(BufferError, match="negative strides"):
        backwards.__dlpack__(copy=False)


def test_legacy_capsules_protect_read_only_memory():
    frozen = np.frombuffer(bytes(16))
    assert not np.shares_memory(mg.from_dlpack(LegacyProducer(mg.asarray(frozen))).numpy(), frozen)
    x = mg.ones(3, dtype=BFLOAT16)
    assert_same_view(mg.from_dlpack(LegacyProducer(x)), np.broadcast_to(x.numpy(), 3))


@pytest.mark.parametrize(
    "export", [np.asarray, np.from_dlpack, memoryview, mg.Tensor.__dlpack__, lambda x: x[1:]]
)
def test_an_export_keeps_memory_alive_exactly_as_long_as_it_lives(export):
    source = np.arange(5.0)
    alive, exported = weakref.ref(source), export(mg.asarray(source))
    del source
    gc.collect()
    assert alive() is not None
    del exported
    gc.collect()
    assert alive() is None


def test_a_long_chain_of_owners_is_freed_without_recursion():
    before = mg.memory_stats().in_use_bytes
    x = mg.zeros(3)
    for _ in range(100_000):
        x = mg.asarray(x.numpy())
    del x
    assert mg.memory_stats().in_use_bytes == before


def test_python_protocols():
    x = mg.asarray([[1, 2], [3, 4]])
    assert (len(x), [row.tolist() for row in x], 3 in x) == (2, [[1, 2], [3, 4]], True)
    assert (int(x[1, 0]), float(x[0, 1]), x[0, 0].item(), "abc"[x[0, 0]]) == (3, 2.0, 1, "b")
    assert (f"{x[1, 1]:.1f}", x.strides, x.nbytes, x.device) == (
        "4.0",
        (16, 8),
        32,
        mg.Device("cpu"),
    )
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)
    for misuse in (lambda: hash(x), lambda: len(x[0, 0]), lambda: iter(x[0, 0]), mg.Tensor):
        with pytest.raises(TypeError):
            misuse()


def test_copies_and_pickles_are_independent():
    x = mg.arange(6.0).reshape(2, 3).T
    for twin in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert isinstance(twin, mg.Tensor)
        assert_same(twin, x)
        assert not np.shares_memory(twin.numpy(), x.numpy())


def test_repr():
    assert repr(mg.asarray([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], dtype=int64)"
    assert repr(mg.zeros((0, 3), dtype="f4")) == "Tensor([], shape=(0, 3), dtype=float32)"
    large = repr(mg.zeros((9, 3, 99, 99), dtype="u1").to_format("nhwc"))
    assert large.endswith("shape=(9, 3, 99, 99), dtype=uint8, format='nhwc')")
