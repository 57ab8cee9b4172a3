"""Sharing a GPU's memory with other libraries."""

import gc

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.device.cuda.streams import DEFAULT, queue_of
from tests.support import assert_same, ramp, run_python, tensor

LONG = 50_000_000  # kernels on this many elements are still running when the next line starts


def test_dlpack_makes_the_consumers_stream_wait(stand_in):
    x, theirs = mg.ones(64, dtype=np.int64, device="cuda:0:1"), stand_in.Stream(non_blocking=True)
    assert x.__dlpack_device__() == (2, 0)
    x.__dlpack__(stream=theirs.ptr, max_version=(1, 0))
    theirs.submit("their kernel", [], [x._address])
    del x
    mg.ones(64, dtype=np.int64, device="cuda:0:1")  # may take the same block


@pytest.mark.parametrize("export", [mg.Tensor.__dlpack__, lambda x: x.__cuda_array_interface__])
def test_the_default_stream_may_use_what_was_lent_at_any_time(stand_in, export):
    x, default = mg.ones(64, dtype=np.int64, device="cuda:0:1"), queue_of(0, DEFAULT).stream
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


def test_cupy_both_ways(real_gpu, cupy):
    theirs = cupy.arange(12.0).reshape(3, 4)[::-1, 1:]
    for ours in (mg.asarray(theirs), mg.asarray(OnlyInterface(theirs))):
        ours += 1
        assert (ours._address, ours.strides) == (theirs.data.ptr, theirs.strides)
    assert_same(theirs.get(), ramp(3, 4)[::-1, 1:] + 2)
    x = tensor(ramp(3, 4)).T
    for back in (cupy.from_dlpack(x), cupy.asarray(OnlyInterface(x))):
        assert (back.data.ptr, back.strides) == (x._address, x.strides)
    doubled = mg.compile(lambda x: x * 2)(theirs)
    assert isinstance(doubled, cupy.ndarray)
    assert_same(doubled.get(), theirs.get() * 2)


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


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
