"""CuPy accepts the calls in its column of the GPU benchmark."""

import pytest

from asv_bench import in_cupy
from asv_bench.benchmarks import workloads

WORKLOADS = workloads.INDEXING | workloads.PIPELINES


@pytest.fixture(autouse=True)
def zeroed_memory(cupy):
    """The stand-in does not run the kernel that counts a mask's entries, so CuPy then finds 0."""
    allocate = cupy.cuda.get_allocator()

    def zeroed(nbytes):
        pointer = allocate(nbytes)
        pointer.memset_async(0, nbytes)
        return pointer

    with cupy.cuda.using_allocator(zeroed):
        yield


@pytest.mark.parametrize("name", WORKLOADS)
def test_cupy_runs_the_workload(cupy, name, monkeypatch):
    monkeypatch.setattr(workloads, "DIVISOR", 1000)
    make, in_numpy = WORKLOADS[name]
    got = (in_cupy.INDEXING | in_cupy.PIPELINES)[name](*map(cupy.asarray, make()))
    assert isinstance(got, cupy.ndarray)
    assert got.dtype == in_numpy(*make()).dtype
