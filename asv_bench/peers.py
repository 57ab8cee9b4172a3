"""Times mgbcore beside NumPy, PyTorch, JAX, OpenCV and Pillow on the same inputs, in one run.

A peer is credited with its fastest spelling, into a preallocated result where it can.
mgbcore allocates its result, and that result must equal NumPy's, or be close to the peer's where
NumPy lacks the operator. A run of all the groups also draws the chart.
"""

import argparse
import statistics
import time
import timeit
from functools import partial
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import torch

import mgbcore as mg
from asv_bench import chart, in_torch, peers_on_flow, peers_on_images
from asv_bench.benchmarks import libraries, products, short_axes, stencils, workloads
from asv_bench.benchmarks.workloads import random_array

ROUNDS = 7
# The seconds for which the previous library's threads may go on spinning. BLAS's spin the longest.
SPIN, SPIN_OF_BLAS, GROUPS_ON_BLAS = 0.02, 0.12, ("product", "library")
COLUMNS = "NumPy", "PyTorch"  # shown even where another peer is faster
CHART = Path(__file__).parent.parent / "docs/peers.svg"
# A small call is too short for the clock. group: (calls in one timing, unit, units in a second)
SCALES = {"small": (2000, "µs", 1e6)}
ONE_CALL = 1, "ms", 1e3


def jitted(function, *arrays):
    compiled, on_device = jax.jit(function), [jnp.asarray(array) for array in arrays]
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


def normalized_in_jax(crops):
    return (crops.transpose(0, 3, 1, 2).astype(np.float32) / 255 - workloads.MEAN) / workloads.STD


PIPELINES_IN_JAX = {
    "normalize": lambda x: normalized_in_jax(x[:, 16:-16, 16:-16]),
    "augment": lambda *xs: normalized_in_jax(workloads.cropped(jnp, *xs)),
    "message_passing": lambda x, s, t, w: jnp.maximum(
        jnp.zeros_like(x).at[t].add(x[s] * w[:, None]) + x, 0
    ),
    "embedding_bag": workloads.embedding_bag,
    "standardize": workloads.standardize,
}


def pipeline(name):
    (make, in_numpy), in_jax = workloads.PIPELINES[name], PIPELINES_IN_JAX.get(name)
    arrays = make()
    tensors = list(map(torch.from_numpy, arrays))
    calls = {
        "mgbcore": partial(mg.compile(in_numpy), *arrays),
        "NumPy": partial(in_numpy, *arrays),
        "PyTorch": partial(in_torch.PIPELINES[name], *tensors),
        "torch.compile": partial(torch.compile(in_torch.PIPELINES[name]), *tensors),
    }
    return calls | ({"JAX": jitted(in_jax, *arrays)} if in_jax else {})


# Its updates include a copy of the target.
INDEXING_IN_JAX = {
    "gather_rows": lambda x, i: x[i],
    "gather_points": lambda x, i, j: x[i, j],
    "gather_columns": lambda x, j: x[:, j],
    "take_along_axis": lambda x, j: jnp.take_along_axis(x, j, 1),
    "mesh": lambda x, i, j: x[i, j],
    "scatter_set_rows": lambda x, i, v: x.at[i].set(v),
    "scatter_add_rows": lambda x, i, v: x.at[i].add(v),
    "scatter_max_rows": lambda x, i, v: x.at[i].max(v),
    "scatter_add_points": lambda x, i, j, v: x.at[i, j].add(v),
    "concat_narrow": lambda *xs: jnp.hstack(xs),
    "pad_reflect": lambda x: jnp.pad(x, workloads.PAD_WIDTHS, "reflect"),
}


def indexing(name):
    (make, in_numpy), in_jax = workloads.INDEXING[name], INDEXING_IN_JAX.get(name)
    out = torch.from_numpy(np.empty_like(in_numpy(*make())))
    calls = {
        "mgbcore": partial(in_numpy, *map(mg.asarray, make())),
        "NumPy": partial(in_numpy, *make()),
        "PyTorch": partial(in_torch.INDEXING[name], out, *map(torch.from_numpy, make())),
    }
    if name == "mask_select":
        calls["NumPy"] = partial(np.compress, *make()[::-1])
    if name == "stack_samples":
        calls["NumPy"] = partial(np.stack, make(), out=out.numpy())
    return calls | ({"JAX": jitted(in_jax, *make())} if in_jax else {})


def small_call(function):
    arrays = workloads.small_arrays()
    return {
        "mgbcore": partial(function, *map(mg.asarray, arrays)),
        "NumPy": partial(function, *arrays),
        "PyTorch": partial(function, *map(torch.from_numpy, arrays)),
    }


def small_function(function, is_traced=False):
    arrays = workloads.small_arrays()
    ours = mg.trace(function, *arrays).compile() if is_traced else mg.compile(function)
    return {"mgbcore": partial(ours, *arrays), "NumPy": partial(function, *arrays)}


def beside_numpy(function, *arrays):
    return {"mgbcore": partial(mg.compile(function), *arrays), "NumPy": partial(function, *arrays)}


def library_call(name):
    function, make = libraries.CASES[name]
    return beside_numpy(function, make())


def stencil(name):
    function, shape = stencils.CASES[name]

    def last_grid(grids):
        function(*grids)
        return grids[0]

    ours, numpys = (random_array((2, *shape), "f8") for _ in range(2))
    return {"mgbcore": partial(mg.compile(last_grid), ours), "NumPy": partial(last_grid, numpys)}


def short_axis(name):
    function, shape = short_axes.CASES[name]
    return beside_numpy(function, random_array(shape))


def product(name, dtype):
    operands = (random_array(shape, dtype) % 4 for shape in products.SHAPES[name])
    return beside_numpy(np.matmul, *operands)


GROUPS = {
    "copy": {name: partial(permutation, *case) for name, case in workloads.PERMUTATIONS.items()}
    | {name: partial(sliced, *case) for name, case in workloads.SLICES.items()},
    "index": {name: partial(indexing, name) for name in workloads.INDEXING},
    "pipeline": {name: partial(pipeline, name) for name in workloads.PIPELINES},
    "stencil": {name: partial(stencil, name) for name in stencils.CASES},
    "short_axes": {name: partial(short_axis, name) for name in short_axes.CASES},
    "product": {
        f"{name} {dtype}": partial(product, name, dtype)
        for name in products.SHAPES
        for dtype in ("float32", "float64")
        if name != "tiny"
    },
    "library": {name: partial(library_call, name) for name in libraries.CASES},
    "small": {name: partial(small_call, call) for name, call in workloads.SMALL_CALLS.items()}
    | {"ten_operators_compiled": partial(small_function, workloads.ten_operators)}
    | {"ten_operators_traced": partial(small_function, workloads.ten_operators, is_traced=True)},
} | peers_on_images.GROUPS


def best_times(calls, burst, spin=SPIN):
    """Seconds for each call. They take turns, so that a noisy spell hits all alike."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(spin)
            best[name] = min(best[name], min(timeit.repeat(call, repeat=2, number=burst)) / burst)
    return best


def check(name, calls):
    """Against NumPy, or else against the last peer, which rounds in its own way.

    A case gives that peer's result as "want" if it is not an array by itself.
    """
    got, want = np.asarray(calls["mgbcore"]()), calls.pop("want", None)
    if want is None:
        want = np.asarray(calls["NumPy" if "NumPy" in calls else [*calls][-1]]())
    if "NumPy" in calls:
        sums_floats = name in ("embedding_bag", "standardize", *libraries.CASES)
        rounding = 1e-5 if sums_floats else 0
        np.testing.assert_allclose(got, want, rounding, rounding, strict=True)
    else:
        rounding = 1 if got.dtype == np.uint8 else 1e-4 * abs(want).max()
        np.testing.assert_allclose(got, want, 0, rounding, strict=True)


def compare(name, calls, burst, per_second, spin):
    """Prints a row, and returns the ratio to the fastest peer."""
    note = calls.pop("note", None)
    check(name, calls)
    times = {who: seconds * per_second for who, seconds in best_times(calls, burst, spin).items()}
    ours = times.pop("mgbcore")
    peer = min(times, key=times.get)
    ratio = times[peer] / ours
    in_numpy, in_pytorch = (f"{times[who]:.2f}" if who in times else "" for who in COLUMNS)
    label = f"{name} ({note})" if note else name
    print_row(
        label, in_numpy, in_pytorch, f"{peer} {times[peer]:.2f}", f"{ours:.2f}", f"{ratio:.2f}"
    )
    return ratio


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare_group(group):
    burst, unit, per_second = SCALES.get(group, ONE_CALL)
    print()
    print_row(group, *(f"{who}, {unit}" for who in (*COLUMNS, "Fastest peer", "mgbcore")), "Ratio")
    print_row(*["---"] * 6)
    cases, spin = GROUPS[group].items(), SPIN_OF_BLAS if group in GROUPS_ON_BLAS else SPIN
    ratios = {name: compare(name, make(), burst, per_second, spin) for name, make in cases}
    print_row("geometric mean", *[""] * 4, f"{statistics.geometric_mean(ratios.values()):.1f}")
    return ratios


def compare_flow():
    """It has a table of its own, and no place in the chart, since accuracy differs too."""
    calls, errors = peers_on_flow.methods()
    print()
    print_row("flow", "Median error, pixels", "Over 3 pixels", "Time, ms")
    print_row(*["---"] * 4)
    for name, seconds in best_times(calls, 1).items():
        median, outliers = np.median(errors[name]), np.mean(errors[name] > 3)
        print_row(name, f"{median:.2f}", f"{outliers:.1%}", f"{seconds * 1e3:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=[*GROUPS, "flow"], action="append")
    groups = parser.parse_args().group or [*GROUPS, "flow"]
    jax.config.update("jax_enable_x64", True)
    mg.show_config()
    ratios = {group: compare_group(group) for group in groups if group in GROUPS}
    if "flow" in groups:
        compare_flow()
    if ratios.keys() == GROUPS.keys():
        chart.draw(ratios, CHART)
        print(f"\nThe chart is in {CHART}.")


if __name__ == "__main__":
    main()
