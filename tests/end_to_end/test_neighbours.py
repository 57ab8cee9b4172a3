"""Other libraries' arrays, thread settings and builds, as a process that imports them has them."""

import collections
import threading

import ml_dtypes
import numpy as np
import pytest
import threadpoolctl
from numpy.lib.mixins import NDArrayOperatorsMixin

import mgbcore as mg
from tests.support import assert_same, needs_openmp, ramp, run_python


class Metres(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if not all(isinstance(x, Metres | np.ndarray) for x in inputs):
            return NotImplemented
        return Metres(getattr(ufunc, method)(*map(np.asarray, inputs), **keywords))

    def __array_function__(self, function, types, args, kwargs):
        return Metres(function(list(map(np.asarray, args[0])), **kwargs))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, other: x * other,
        lambda x, other: other - x,
        lambda x, other: x < other,
        np.maximum,
        np.add.outer,
        lambda x, other: np.concatenate([x, other]),
    ],
)
def test_an_array_with_a_meaning_of_its_own_keeps_it(function):
    got = function(mg.asarray(ramp(3)), Metres(np.ones(3)))
    assert type(got) is Metres
    assert_same(got.values, function(ramp(3), np.ones(3)))


def test_none_is_compared_with_each_element():
    for x in (mg.ones((2, 3)), np.ones((2, 3))):
        assert (x != None).tolist() == [[True] * 3] * 2  # noqa: E711
        assert (x == "text").tolist() == [[False] * 3] * 2


@pytest.mark.parametrize("sequence", [collections.deque, type("Rows", (list,), {})])
def test_tensors_in_any_sequence_reach_numpy(sequence):
    matrices = [ramp(2, 2)] * 3
    got = np.linalg.multi_dot(sequence(map(mg.asarray, matrices)))
    assert_same(got, np.linalg.multi_dot(matrices))


def test_an_array_that_dlpack_cannot_describe_is_a_read_only_copy():
    class Bits:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **keywords):
            raise TypeError("bit-packed booleans are not supported")

        def __array__(self, dtype=None, copy=None):
            return np.array([True, False])

    assert mg.asarray(Bits()).tolist() == [True, False]
    with pytest.raises(ValueError, match="read-only"):
        mg.copyto(Bits(), True)


def test_a_lazily_negated_view_keeps_its_sign():
    torch = pytest.importorskip("torch")
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert mg.asarray(negated).tolist() == mg.compile(lambda x: x + 0)(negated).tolist() == [-2, -4]
    with pytest.raises(ValueError, match="read-only"):
        mg.copyto(negated, 0)


def test_round_trips_build_no_chain_of_owners():
    x = first = np.zeros(3)
    for _ in range(5):
        x = np.asarray(mg.asarray(x))
    assert x.base.obj.base is first


def test_bfloat16_has_no_buffer_but_has_an_array():
    x = mg.ones(2, dtype=ml_dtypes.bfloat16)
    with pytest.raises(BufferError):
        memoryview(x)
    assert np.asarray(x).dtype == ml_dtypes.bfloat16


def test_a_python_number_is_combined_as_the_installed_numpy_does():
    def combine(x):
        np.add.at(x, [0, 0], 2.0**-24 + 2.0**-50)
        return x, np.multiply.outer(2.0, x)

    want = combine(np.ones(2, np.float32))
    for got in (combine(mg.ones(2, dtype="f4")), mg.compile(combine)(np.ones(2, np.float32))):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)


def test_a_table_of_byte_values_is_not_kept_from_another_floating_point_mode():
    torch = pytest.importorskip("torch")

    def faint(x):
        return x.astype(np.float32) / 3e38

    x, compiled = np.resize(np.arange(256, dtype=np.uint8), 5000), mg.compile(faint, strict=True)
    assert torch.set_flush_denormal(True)
    try:
        assert compiled(x).view("u4")[1] == 0
    finally:
        torch.set_flush_denormal(False)
    assert np.array_equal(compiled(x), faint(x))


@needs_openmp
def test_every_thread_flushes_to_zero_as_the_caller_does():
    torch = pytest.importorskip("torch")
    x = mg.full(4_000_000, 1e-20, dtype=np.float32)
    with mg.num_threads(2):
        assert np.count_nonzero((x * x).numpy().view("u4")) == x.size
        assert torch.set_flush_denormal(True)
        try:
            flushed = [np.count_nonzero((x * x).numpy().view("u4")) for _ in range(10)]
        finally:
            torch.set_flush_denormal(False)
        assert flushed == [0] * 10
        assert np.count_nonzero((x * x).numpy().view("u4")) == x.size


def test_binding_threads_leaves_their_number():
    report = "import mgbcore as mg; print(mg.get_num_threads())"
    assert run_python(report, OMP_PROC_BIND="true") == run_python(report)


@needs_openmp
def test_overlapping_limits_of_threadpoolctl_do_not_stick():
    controller = threadpoolctl.ThreadpoolController().select(internal_api="mgbcore")
    before, entered, left = mg.get_num_threads(), threading.Event(), threading.Event()

    def limit_for_longer():
        with controller.limit(limits=before + 1):
            entered.set()
            left.wait()

    with controller.limit(limits=before + 1):
        (thread := threading.Thread(target=limit_for_longer)).start()
        entered.wait()
    left.set()
    thread.join()
    assert mg.get_num_threads() == before


def test_a_blas_with_other_integers_is_left_to_numpy():
    script = """
import ctypes, numpy as np, mgbcore as mg
from scipy.linalg import cython_blas
new_capsule, name = ctypes.pythonapi.PyCapsule_New, b"void (char *, int64_t *, int64_t *)"
new_capsule.restype = ctypes.py_object
for routine in ("dgemm", "dgemv"):
    cython_blas.__pyx_capi__[routine] = new_capsule(ctypes.c_void_p(1), name, None)
x = mg.ones((3, 3))
print((x @ x).numpy().sum(), mg.compile(lambda x: x @ x, strict=True)(x).numpy().sum())
"""
    assert run_python(script) == "27.0 27.0"


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy lacks the rule")
def test_a_cast_that_must_keep_the_values():
    for cast in (
        lambda x: mg.asarray(x).astype(np.int8, casting="same_value"),
        mg.compile(lambda x: (x + 0).astype(np.int8, casting="same_value")),
    ):
        assert_same(cast(np.array([1, 127])), np.int8([1, 127]))
        with pytest.raises(ValueError, match="same_value"):
            cast(np.array([1, 128]))


def test_a_callback_gets_its_own_containers():
    for seen in ([], collections.deque()):
        np.apply_along_axis(lambda row, log: log.append(1) or 0, 0, mg.ones(2), seen)
        assert list(seen) == [1]


def test_a_scalar_is_replaced_by_another_librarys_result():
    total = mg.ones(2).sum()
    total += Metres(np.ones(3))
    assert total.values.tolist() == [3, 3, 3]


@needs_openmp
def test_threadpoolctl_leaves_the_reach_of_set_num_threads():
    script = """
import threadpoolctl, mgbcore as mg
from concurrent.futures import ThreadPoolExecutor
elsewhere = lambda: ThreadPoolExecutor().submit(mg.get_num_threads).result()
with mg.num_threads(4):
    threadpoolctl.threadpool_limits(1).restore_original_limits()
    mg.set_num_threads(1)
print(elsewhere())
threadpoolctl.threadpool_limits(1)
mg.set_num_threads(3)
print(mg.get_num_threads(), elsewhere())
"""
    assert run_python(script, OMP_NUM_THREADS="4").split() == ["4", "3", "3"]
