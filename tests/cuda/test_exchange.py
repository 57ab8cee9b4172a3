"""Sharing a GPU's memory with other libraries."""

import gc

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.backends.cuda.exchange import cupy_view
from mgbcore.capture.compile import CompiledFunction
from tests.support import BFLOAT16, ONE_OF_EACH_SIZE, assert_same, ramp, run_python, tensor

LONG = 50_000_000  # kernels on this many elements are still running when the next line starts


def test_dlpack_makes_the_consumers_stream_wait(stand_in, cupy):
    x, theirs = mg.ones(64, dtype=np.int64, device="cuda:0:1"), cupy.cuda.Stream(non_blocking=True)
    assert x.__dlpack_device__() == (2, 0)
    x.__dlpack__(stream=theirs.ptr, max_version=(1, 0))
    stand_in.stream_at(theirs.ptr).submit("their kernel", [], [x._address])
    del x
    mg.ones(64, dtype=np.int64, device="cuda:0:1")  # may take the same block


@pytest.mark.parametrize("export", [mg.Tensor.__dlpack__, lambda x: x.__cuda_array_interface__])
def test_the_default_stream_may_use_what_was_lent_at_any_time(stand_in, export):
    x, default = mg.ones(64, dtype=np.int64, device="cuda:0:1"), stand_in.stream_at(0)
    export(x)
    default.submit("their kernel", [], [x._address])
    assert int(x.sum()) == 64
    default.submit("their next kernel", [], [x._address])
    mg.compile(lambda x: x.to_device("cuda"))(np.arange(64), out=x.to_device("cuda"))
    default.submit("their last kernel", [x._address], [])


def test_an_import_asks_for_the_default_stream_and_shares_memory():
    x, asked = mg.zeros(64, dtype=np.int64, device="cuda:0:1"), []

    class Producer:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            asked.append(options["stream"])
            return x.__dlpack__(**options)

    shared = mg.from_dlpack(Producer())
    shared[...] = 5
    assert (asked, shared.device, int(x.sum())) == ([1], mg.Device("cuda"), 320)


def test_what_a_consumer_may_ask():
    x = tensor(ramp(3))
    assert_same(np.from_dlpack(x, device="cpu"), ramp(3))
    with pytest.raises(BufferError):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(ValueError, match="a CUDA stream is"):
        x.__dlpack__(stream=0)
    assert not hasattr(mg.zeros(3), "__cuda_array_interface__")


def test_cupy_both_ways(cupy):
    whole = cupy.asarray(ramp(3, 4))
    theirs = whole[::-1, 1:]
    for ours in (mg.asarray(theirs), mg.asarray(OnlyInterface(theirs))):
        ours += 1
        assert (ours._address, ours.strides) == (theirs.data.ptr, theirs.strides)
    assert_same(whole.get()[::-1, 1:], ramp(3, 4)[::-1, 1:] + 2)
    x = tensor(ramp(3, 4)).T
    for back in (cupy.from_dlpack(x), cupy.asarray(OnlyInterface(x))):
        assert (back.data.ptr, back.strides) == (x._address, x.strides)
    doubled = mg.compile(lambda x: x * 2)(theirs)
    assert isinstance(doubled, cupy.ndarray)
    assert_same(doubled.get(), whole.get()[::-1, 1:] * 2)


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
def test_cupys_negative_strides(cupy, dtype):
    array, key = ramp(5, 6, dtype=dtype), np.s_[::-2, ::-1]
    ours = mg.asarray(cupy.asarray(array)[key])
    assert ours.strides == array[key].strides
    assert_same(ours, array[key])


def test_memory_that_the_interface_marks_as_read_only(cupy):
    theirs = OnlyInterface(cupy.asarray(ramp(4)))
    theirs.__cuda_array_interface__["data"] = theirs.array.data.ptr, True
    ours = mg.asarray(theirs)
    assert (ours._address, ours.tolist()) == (theirs.array.data.ptr, [0, 1, 2, 3])
    with pytest.raises(ValueError, match="read-only"):
        ours[0] = 1


def test_a_product_over_a_reversed_batch_of_one():
    def first_reversed(x):
        return x[::-1][:1]

    x, y = ramp(2, 3, 4), ramp(5, 4, 3)
    assert min(cupy_view(first_reversed(tensor(x))).strides) > 0
    assert_same(first_reversed(tensor(x)) @ tensor(y), first_reversed(x) @ y)


def test_cupys_functions_get_cupys_arrays_inside_a_compiled_function(cupy):
    @mg.compile
    def function(x):
        return cupy.get_array_module(x * 2), cupy.zeros_like(x + 1)

    module, zeros = function(cupy.asarray(ramp(3)))
    assert module is cupy
    assert_same(zeros.get(), np.zeros(3))


@pytest.mark.parametrize("dtype", ["f8", BFLOAT16], ids=str)
def test_a_reversed_view_reaches_cupy_without_a_copy(cupy, dtype):
    x, reversed_view = cupy.asarray(ramp(4, dtype=dtype)), mg.compile(lambda x: x[::-1])
    for view in (reversed_view(x), mg.compile(lambda x: cupy.transpose(x[::-1]))(x)):
        assert (view.data.ptr, view.strides) == (x[::-1].data.ptr, x[::-1].strides)
        assert view.dtype == dtype


def double_in_place(x):
    x *= 2


def double_and_raise(x):
    x *= 2
    raise KeyError


def call_that_raises(x, y):
    with pytest.raises(KeyError):
        mg.compile(double_and_raise)(y)


def doubling_program():
    return mg.trace(lambda x: x * 2, mg.Spec((None,), np.float64, "cuda")).compile()


def call_that_steps_aside(x, y):
    compiled = CompiledFunction(lambda x: x * 2, policy="auto")
    for _ in range(5):
        compiled(ramp(64), out=y)


CALLS_THAT_DOUBLE = {
    "out": lambda x, y: mg.compile(lambda x: x * 2)(x, out=y),
    "nested out": lambda x, y: mg.compile(lambda x: {"y": [x * 2]})(x, out={"y": [y]}),
    "from the host": lambda x, y: mg.compile(lambda x: x * 2)(ramp(64), out=y),
    "another stream": lambda x, y: mg.compile(lambda x: x.to_device("cuda:0:1") * 2)(x, out=y),
    "in place": lambda x, y: mg.compile(double_in_place)(y),
    "raising": call_that_raises,
    "stepping aside": call_that_steps_aside,
    "program": lambda x, y: doubling_program()(x, out=y),
}


@pytest.mark.parametrize("name", CALLS_THAT_DOUBLE)
def test_the_callers_stream_waits_for_the_arrays_that_it_passed(cupy, name):
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.asarray(ramp(64)), cupy.asarray(ramp(64))
        CALLS_THAT_DOUBLE[name](x, y)
        x.data.memset_async(0, x.nbytes)
        assert_same(y.get(), ramp(64) * 2)


def test_pytorch_both_ways_from_a_stream_of_its_own(real_gpu):
    torch = pytest.importorskip("torch")
    compiled = mg.compile(lambda x: x.to_device("cuda:0:1") * 2 + 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(LONG, dtype=torch.int64, device="cuda")
        for _ in range(10):
            x = compiled(x + 1) - 1
            gc.collect(0)
        assert isinstance(x, torch.Tensor)
        assert (x.min().item(), x.max().item()) == (2046, 2046)
        compiled(x, out=(y := torch.zeros_like(x)))
        assert y.min().item() == 4093
    ours = mg.zeros(4, dtype=np.float32, device="cuda")
    torch.from_dlpack(ours).add_(1)
    torch.as_tensor(OnlyInterface(ours), device="cuda").add_(1)
    assert ours.tolist() == [2] * 4


ASK = """
import sys, mgbcore as mg
assert "cupy" not in sys.modules
{}
try:
    mg.ones(3).to_device("cuda")
except RuntimeError as error:
    print(error, mg.synchronize(), mg.empty_cache(), mg.ones(3).sum())
"""


def test_asking_for_cuda_says_what_is_missing():
    assert "needs CuPy" in run_python(ASK.format("sys.modules['cupy'] = None"))
    assert "needs an NVIDIA GPU" in run_python(ASK.format(""), CUDA_VISIBLE_DEVICES="")
