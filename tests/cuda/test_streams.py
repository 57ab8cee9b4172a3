"""Work on several streams gives the values that one would. The stand-in also checks its order."""

import gc
import pickle
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.backends.cuda import memory, streams, transfer
from tests.support import assert_same, moving_strides, ramp, random_bits, run_python, strided

STREAMS = ["cuda", "cuda:0:1", "cuda:0:2"]


def shuffle_between(devices, seed, size):
    """Reads, overwrites and frees tensors from random streams, beside a model in NumPy."""
    rng = np.random.default_rng(seed)
    model = [rng.integers(0, 99, size) for _ in range(4)]
    tensors = [mg.asarray(x, device=devices[0]) for x in model]
    for _ in range(120):
        a, b, device = *rng.choice(4, 2, replace=False), devices[rng.integers(len(devices))]
        match rng.integers(5):
            case 0:
                tensors[a], model[a] = (
                    tensors[a].to_device(device) + tensors[b],
                    model[a] + model[b],
                )
            case 1:
                tensors[a] = tensors[a].to_device(device)
                tensors[a] += tensors[b]
                model[a] = model[a] + model[b]
            case 2:
                model[a] = rng.integers(0, 99, size)
                tensors[a] = mg.asarray(model[a], device=device)
            case 3:
                tensors[a], model[a] = tensors[b].to_device(device).copy(), model[b]
            case _ if rng.random() < 0.2:
                assert_same(tensors[a], model[a])
    for got, want in zip(tensors, model, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("seed", range(8))
def test_reads_writes_and_reuse_across_streams(seed, pytestconfig):
    # On a GPU the kernels must be long enough to overlap.
    shuffle_between(STREAMS, seed, 3_000_000 if pytestconfig.option.device == "cuda" else 64)


@pytest.mark.parametrize("seed", range(4))
def test_the_same_across_gpus(stand_in, seed):
    shuffle_between([*STREAMS, "cuda:1", "cuda:1:1"], seed, 64)


def test_threads_share_the_streams():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: shuffle_between(STREAMS, seed, 64), range(8)))


def test_the_stand_in_notices_a_missing_wait(stand_in, monkeypatch):
    x = mg.ones(64, dtype=np.int64, device="cuda")
    monkeypatch.setattr(streams.Queue, "follow", lambda self, mark: None)
    with pytest.raises(stand_in.HazardError):
        x.to_device("cuda:0:1").copy()


def test_the_stand_in_notices_an_early_reuse(stand_in, monkeypatch):
    monkeypatch.setattr(memory.Memory, "__del__", lambda self: None)
    x = mg.ones(6400, dtype=np.int64, device="cuda")
    kept = x.to_device("cuda:0:1").copy()
    del x
    with pytest.raises(stand_in.HazardError):
        mg.ones(6400, dtype=np.int64, device="cuda")
    mg.synchronize()
    assert int(kept.sum()) == 6400


def test_an_upload_waits_for_no_kernel_and_a_kernel_only_for_its_own_upload(stand_in):
    batch = mg.asarray(ramp(64), device="cuda")
    batch = batch + batch
    mg.synchronize()
    stand_in.log.clear()
    default, uploads = (
        stand_in.stream_at(streams.queue_of(0, number).stream.ptr)
        for number in (streams.DEFAULT, streams.UPLOADS)
    )
    batch = mg.asarray(ramp(64), device="cuda")
    for _ in range(5):
        following = mg.asarray(ramp(64), device="cuda")
        batch + batch
        assert default.clock[uploads] < uploads.clock[uploads]
        batch = following
    assert ("wait", uploads) not in stand_in.log
    assert "synchronize" not in dict(stand_in.log)


def test_one_stream_needs_no_event(stand_in):
    x = mg.empty(64, device="cuda:0:1")
    for _ in range(3):
        x = x + x
    assert {what for what, _ in stand_in.log} == {"mgbcore_map_packs"}


def test_blocks_that_other_streams_used_do_not_pile_up():
    for _ in range(200):
        mg.asarray(ramp(64), device="cuda").copy()
    assert len(memory._held) <= 33
    gc.collect()
    mg.empty_cache()
    assert len(memory._held) == len(memory._released) == 0


def test_a_tensor_that_dies_in_a_cycle_with_its_events():
    cycle = [mg.ones(64, dtype=np.int64, device="cuda")]
    cycle.append(cycle)
    assert_same(cycle[0], np.ones(64, np.int64))
    transfer.empty_cache()
    del cycle
    gc.collect()
    mg.empty_cache()
    assert not memory._held


def test_a_transfer_in_many_pieces(monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 1000)
    monkeypatch.setattr(transfer, "_stagings", defaultdict(transfer._Staging))
    array = random_bits(np.random.default_rng(0), (77, 101), "f4")
    want, x = array.copy(), mg.asarray(array, device="cuda")
    array[...] = 0  # the source is the caller's again at once
    assert_same(x.to_device("cpu"), want)
    mg.empty_cache()
    assert not any(staging._pieces for staging in transfer._stagings.values())


def test_the_users_current_stream_stays_current(cupy):
    theirs = cupy.cuda.Stream(non_blocking=True)
    theirs.use()
    try:
        assert mg.ones(2, dtype=np.int64, device="cuda:0:1").tolist() == [1, 1]
        assert cupy.cuda.get_current_stream() is theirs
    finally:
        cupy.cuda.Stream.null.use()


PER_THREAD = """
from tests.cuda import stand_in
cupy = stand_in.start({folder!r}, compiles_for_gpus=False)
assert cupy.cuda.get_current_stream() is cupy.cuda.Stream.ptds
from concurrent.futures import ThreadPoolExecutor
import mgbcore as mg, numpy as np
x = mg.ones(64, dtype=np.int64, device="cuda")
with ThreadPoolExecutor(1) as pool:
    print(pool.submit(lambda: (x + x).tolist()[0]).result())
"""


def test_threads_share_stream_zero_though_cupy_gives_each_its_own(stand_in, tmp_path):
    code = PER_THREAD.format(folder=str(tmp_path))
    assert run_python(code, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1") == "2"


def test_any_layout_makes_the_round_trip():
    rng = np.random.default_rng(0)
    for shape in [(), (0, 3), (5, 1, 7), (5, 1, 7), (5, 1, 7)]:
        array = strided(rng, shape, "i8")
        x = mg.asarray(array).to_device("cuda:0:1")
        assert (x.device, x.device.name) == (mg.Device("cuda:0:1"), "cuda:0:1")
        assert moving_strides(x) == moving_strides(array.copy("K"))
        assert_same(x, array)
        assert pickle.loads(pickle.dumps(x)).device is x.device
        assert_same(pickle.loads(pickle.dumps(x)), array)


def test_a_copy_on_the_host_cannot_pass_for_the_tensor():
    x = mg.arange(3, device="cuda")
    assert repr(x) == "Tensor([0, 1, 2], dtype=int64, device='cuda:0')"
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 1
    with pytest.raises(ValueError, match="only through a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(ValueError, match="needs a copy"):
        mg.asarray(x, device="cpu", copy=False)
    with pytest.raises(BufferError):
        memoryview(x)
    assert x.to_device("cpu").numpy().flags.writeable


def test_what_cannot_be_had():
    with pytest.raises(RuntimeError, match="cuda:63 does not exist"):
        mg.zeros(3, device="cuda:63")
    with pytest.raises(MemoryError):
        mg.empty(2**45, device="cuda")
    assert mg.ones(2, dtype=np.int64, device="cuda").tolist() == [1, 1]
