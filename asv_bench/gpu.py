"""Times mgbcore beside CuPy and PyTorch on one GPU, on the same memory, in one run.

A time is the wall clock over a burst of calls and the wait for them, so it includes what the host
does for each call. Each result of mgbcore's is checked first.
"""

import argparse
import time
from functools import partial

import cupy
import numpy as np
import torch

import mgbcore as mg
from asv_bench import in_cupy, in_torch
from asv_bench.benchmarks import workloads

ROUNDS, BURST = 5, 10
COPY_SCALE = 9  # of the first axis, so that nothing stays in the GPU's cache and odd stays odd


def best_times(calls):
    """Microseconds for each call."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            cupy.cuda.Device().synchronize()
            start = time.perf_counter()
            for _ in range(BURST):
                call()
            cupy.cuda.Device().synchronize()
            best[name] = min(best[name], (time.perf_counter() - start) / BURST * 1e6)
    return best


def print_row(*cells):
    print(
        "|", " | ".join(f"{x:.0f}" if isinstance(x, float) else x for x in cells), "|", flush=True
    )


def print_header(*cells):
    print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")


def copies():
    print_header("copy", "Plain copy, µs", "CuPy", "PyTorch", "mgbcore", "Of a plain copy's speed")
    for name, (shape, dtype, change) in (workloads.PERMUTATIONS | workloads.SLICES).items():
        x = cupy.asarray(workloads.random_array((COPY_SCALE * shape[0], *shape[1:]), "u1"))
        x = x.astype(dtype)
        view = x.transpose(change) if name in workloads.PERMUTATIONS else x[change]
        out, ours = cupy.ascontiguousarray(view), mg.asarray(view)
        assert cupy.array_equal(cupy.from_dlpack(mg.ascontiguous(ours)), out)
        is_mirrored = min(view.strides) < 0
        calls = {
            "plain": partial(cupy.copyto, out, out.copy()),
            "CuPy": partial(cupy.copyto, out, view),
            "PyTorch": partial(torch.from_dlpack(x).flip, 2)
            if is_mirrored
            else partial(torch.from_dlpack(out).copy_, torch.from_dlpack(view)),
            "mgbcore": partial(mg.ascontiguous, ours),
        }
        times = best_times(calls)
        print_row(name, *times.values(), f"{times['plain'] / times['mgbcore']:.0%}")


def deterministic(function, *args):
    torch.use_deterministic_algorithms(True)
    try:
        return function(*args)
    finally:
        torch.use_deterministic_algorithms(False)


def indexing():
    print_header("index", "CuPy, µs", "PyTorch", "mgbcore", "Ratio to PyTorch")
    torch.utils.deterministic.fill_uninitialized_memory = False
    for name, (make, in_numpy) in workloads.INDEXING.items():
        arrays = make()
        on_gpu = list(map(cupy.asarray, arrays))
        ours, want = [mg.asarray(x.copy()) for x in on_gpu], in_numpy(*arrays)
        np.testing.assert_array_equal(in_numpy(*ours), want, strict=True)
        theirs = partial(
            in_torch.INDEXING[name], *map(torch.from_dlpack, [cupy.asarray(want), *on_gpu])
        )
        times = best_times({
            "CuPy": partial(in_cupy.INDEXING[name], *on_gpu),
            "PyTorch": partial(deterministic, theirs) if "scatter" in name else theirs,
            "mgbcore": partial(in_numpy, *ours),
        })  # fmt: skip
        print_row(name, *times.values(), f"{times['PyTorch'] / times['mgbcore']:.2f}")


def pipelines():
    print_header("pipeline", "CuPy, µs", "PyTorch", "mgbcore", "Ratio to CuPy")
    for name, (make, in_numpy) in workloads.PIPELINES.items():
        arrays = make()
        on_gpu = list(map(cupy.asarray, arrays))
        ours = partial(mg.compile(in_numpy), *map(mg.asarray, on_gpu))
        rounding = 1e-5 * (name in ("embedding_bag", "standardize"))  # they sum floats
        np.testing.assert_allclose(ours(), in_numpy(*arrays), rounding, rounding, strict=True)
        with torch.device("cuda"):
            times = best_times({
                "CuPy": partial(in_cupy.PIPELINES[name], *on_gpu),
                "PyTorch": partial(in_torch.PIPELINES[name], *map(torch.from_dlpack, on_gpu)),
                "mgbcore": ours,
            })  # fmt: skip
        print_row(name, *times.values(), f"{times['CuPy'] / times['mgbcore']:.1f}")


def transfers():
    print_header("transfer", "CuPy, µs", "PyTorch", "mgbcore")
    for megabytes in (1, 12, 256):
        array = workloads.random_array(megabytes << 20, "u1")
        on_gpu = cupy.asarray(array)
        up = [
            cupy.asarray,
            lambda x: torch.from_numpy(x).cuda(),
            partial(mg.asarray, device="cuda"),
        ]
        down = [on_gpu.get, torch.from_dlpack(on_gpu).cpu, mg.asarray(on_gpu).numpy]
        for name, calls in (("up", [partial(call, array) for call in up]), ("down", down)):
            print_row(f"{megabytes} MiB {name}", *best_times(dict(enumerate(calls))).values())


GROUPS = {"copy": copies, "index": indexing, "pipeline": pipelines, "transfer": transfers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=GROUPS, action="append")
    groups = parser.parse_args().group or GROUPS
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    for group in groups:
        GROUPS[group]()


if __name__ == "__main__":
    main()
