"""Times mgbcore beside NumPy, PyTorch, JAX and OpenCV on the same inputs, in one run.

A peer is credited with its fastest spelling, into a preallocated result where it can.
mgbcore allocates its result, and that result must equal NumPy's.
"""

import argparse
import statistics
import time
from functools import partial

import cv2
import jax
import numpy as np
import torch

import mgbcore as mg
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.workloads import random_array

ROUNDS = 7


def jitted(function, *arrays):
    compiled, on_device = jax.jit(function), [jax.numpy.asarray(array) for array in arrays]
    return lambda: jax.block_until_ready(compiled(*on_device))


def copying(x, view):
    """The calls that make `view(x)` contiguous, for views that all three libraries spell alike."""
    ours, out = mg.asarray(x), np.empty(view(x).shape, x.dtype)
    return out, {
        "mgbcore": lambda: mg.ascontiguous(view(ours)),
        "NumPy": lambda: (np.copyto(out, view(x)), out)[1],
        "JAX": jitted(view, x),
    }


def permutation(shape, dtype, axes):
    x = random_array(shape, dtype)
    out, calls = copying(x, lambda array: array.transpose(axes))
    calls["PyTorch"] = partial(torch.from_numpy(out).copy_, torch.from_numpy(x).permute(axes))
    if len(axes) == 2:
        bits = {1: "u1", 2: "u2", 4: "i4"}[x.itemsize]
        calls["OpenCV"] = partial(cv2.transpose, x.view(bits), out.view(bits))
    return calls


def sliced(shape, dtype, key):
    x = random_array(shape, dtype)
    out, calls = copying(x, lambda array: array[key])
    if key == np.s_[:, :, ::-1]:
        calls["PyTorch"] = partial(torch.from_numpy(x).flip, 2)
        calls["OpenCV"] = partial(
            cv2.flip, x.reshape(-1, *shape[2:]), 1, out.reshape(-1, *shape[2:])
        )
    else:
        calls["PyTorch"] = partial(torch.from_numpy(out).copy_, torch.from_numpy(x)[key])
    return calls


def normalize():
    images = random_array(workloads.PHOTOS, "u1")
    mean, std = torch.from_numpy(workloads.MEAN), torch.from_numpy(workloads.STD)
    cropped = torch.from_numpy(images)[:, 16:-16, 16:-16].permute(0, 3, 1, 2)

    def in_jax(x):
        planes = x[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32)
        return (planes / 255 - workloads.MEAN) / workloads.STD

    return {
        "mgbcore": partial(mg.compile(workloads.normalize), images),
        "NumPy": partial(workloads.normalize, images),
        "PyTorch": lambda: (cropped.contiguous().float() / 255 - mean) / std,
        "JAX": jitted(in_jax, images),
    }


GROUPS = {
    "copy": {name: partial(permutation, *case) for name, case in workloads.PERMUTATIONS.items()}
    | {name: partial(sliced, *case) for name, case in workloads.SLICES.items()},
    "pipeline": {"normalize": normalize},
}


def best_times(calls):
    """Milliseconds for each call. They take turns, so that a noisy spell hits all alike."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(0.02)  # the previous library's threads are still spinning
            for _ in range(2):
                start = time.perf_counter()
                call()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best


def compare(name, calls):
    np.testing.assert_array_equal(np.asarray(calls["mgbcore"]()), calls["NumPy"](), strict=True)
    times = best_times(calls)
    ours = times.pop("mgbcore")
    peer = min(times, key=times.get)
    ratio = times[peer] / ours
    print(
        f"| {name} | {times['NumPy']:.1f} | {peer} {times[peer]:.1f} | {ours:.1f} | {ratio:.1f} |"
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=GROUPS, action="append")
    jax.config.update("jax_enable_x64", True)
    mg.show_config()
    for group in parser.parse_args().group or GROUPS:
        print(f"\n| {group} | NumPy, ms | Fastest peer, ms | mgbcore, ms | Ratio |\n{'|---' * 5}|")
        ratios = [compare(name, make()) for name, make in GROUPS[group].items()]
        print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.1f} |")


if __name__ == "__main__":
    main()
