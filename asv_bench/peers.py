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
import jax.numpy as jnp
import numpy as np
import torch

import mgbcore as mg
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.workloads import random_array

ROUNDS = 7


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


MEAN, STD = torch.from_numpy(workloads.MEAN), torch.from_numpy(workloads.STD)


def normalized_in_torch(crops):
    return (crops.permute(0, 3, 1, 2).contiguous().float() / 255 - MEAN) / STD


def normalized_in_jax(crops):
    return (crops.transpose(0, 3, 1, 2).astype(np.float32) / 255 - workloads.MEAN) / workloads.STD


def birds_eye_view_in_torch(points):
    near = points[(points[:, 0].abs() < 40) & (points[:, 1].abs() < 40)]
    cell = ((near[:, :2] + 40) * 6).long()
    flat = cell[:, 0] * 481 + cell[:, 1]
    total = torch.zeros(481 * 481, 4).index_add_(0, flat, near)
    count = torch.bincount(flat, minlength=481 * 481).clamp(min=1)
    return (total / count[:, None]).T.reshape(4, 481, 481).contiguous()


# name: (in PyTorch, in JAX)
PIPELINES = {
    "normalize": (
        lambda x: normalized_in_torch(x[:, 16:-16, 16:-16]),
        lambda x: normalized_in_jax(x[:, 16:-16, 16:-16]),
    ),
    "augment": (
        lambda *xs: normalized_in_torch(workloads.cropped(torch, *xs)),
        lambda *xs: normalized_in_jax(workloads.cropped(jnp, *xs)),
    ),
    "message_passing": (
        lambda x, s, t, w: (torch.zeros_like(x).index_add_(0, t, x[s] * w[:, None]) + x).relu(),
        lambda x, s, t, w: jnp.maximum(jnp.zeros_like(x).at[t].add(x[s] * w[:, None]) + x, 0),
    ),
    "embedding_bag": (
        lambda x, i, w: torch.nn.functional.embedding_bag(i, x, mode="sum", per_sample_weights=w),
        workloads.embedding_bag,
    ),
    "birds_eye_view": (birds_eye_view_in_torch, None),
    "standardize": (workloads.standardize, workloads.standardize),
}


def pipeline(name):
    (make, in_numpy), (in_torch, in_jax) = workloads.PIPELINES[name], PIPELINES[name]
    arrays = make()
    tensors = list(map(torch.from_numpy, arrays))
    calls = {
        "mgbcore": partial(mg.compile(in_numpy), *arrays),
        "NumPy": partial(in_numpy, *arrays),
        "PyTorch": partial(in_torch, *tensors),
        "torch.compile": partial(torch.compile(in_torch), *tensors),
    }
    return calls | ({"JAX": jitted(in_jax, *arrays)} if in_jax else {})


# name: (in PyTorch, which may use `out`; in JAX, whose updates include a copy of the target)
INDEXING = {
    "gather_rows": (lambda out, x, i: torch.index_select(x, 0, i, out=out), lambda x, i: x[i]),
    "gather_points": (lambda out, x, i, j: x[i, j], lambda x, i, j: x[i, j]),
    "gather_columns": (
        lambda out, x, j: torch.index_select(x, 1, j, out=out),
        lambda x, j: x[:, j],
    ),
    "take_along_axis": (
        lambda out, x, j: torch.gather(x, 1, j, out=out),
        lambda x, j: jnp.take_along_axis(x, j, 1),
    ),
    "mesh": (lambda out, x, i, j: x[i, j], lambda x, i, j: x[i, j]),
    "mask_select": (lambda out, x, mask: x[mask], None),
    "scatter_set_rows": (
        lambda out, x, i, v: x.index_copy_(0, i, v),
        lambda x, i, v: x.at[i].set(v),
    ),
    "scatter_add_rows": (
        lambda out, x, i, v: x.index_add_(0, i, v),
        lambda x, i, v: x.at[i].add(v),
    ),
    "scatter_max_rows": (
        lambda out, x, i, v: x.scatter_reduce_(0, i[:, None].expand_as(v), v, "amax"),
        lambda x, i, v: x.at[i].max(v),
    ),
    "scatter_add_points": (
        lambda out, x, i, j, v: x.index_put_((i, j), v, accumulate=True),
        lambda x, i, j, v: x.at[i, j].add(v),
    ),
    "concat_narrow": (lambda out, *xs: torch.cat(xs, 1, out=out), lambda *xs: jnp.hstack(xs)),
    "stack_samples": (lambda out, *xs: torch.stack(xs, out=out), None),
    "pad_reflect": (
        lambda out, x: torch.nn.functional.pad(x, (4, 4, 4, 4), "reflect"),
        lambda x: jnp.pad(x, workloads.PAD_WIDTHS, "reflect"),
    ),
}


def indexing(name):
    (make, in_numpy), (in_torch, in_jax) = workloads.INDEXING[name], INDEXING[name]
    out = torch.from_numpy(np.empty_like(in_numpy(*make())))
    calls = {
        "mgbcore": partial(in_numpy, *map(mg.asarray, make())),
        "NumPy": partial(in_numpy, *make()),
        "PyTorch": partial(in_torch, out, *map(torch.from_numpy, make())),
    }
    if name == "mask_select":
        calls["NumPy"] = partial(np.compress, *make()[::-1])
    if name == "stack_samples":
        calls["NumPy"] = partial(np.stack, make(), out=out.numpy())
    return calls | ({"JAX": jitted(in_jax, *make())} if in_jax else {})


GROUPS = {
    "copy": {name: partial(permutation, *case) for name, case in workloads.PERMUTATIONS.items()}
    | {name: partial(sliced, *case) for name, case in workloads.SLICES.items()},
    "index": {name: partial(indexing, name) for name in INDEXING},
    "pipeline": {name: partial(pipeline, name) for name in PIPELINES},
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
    rounding = 1e-5 * (name in ("embedding_bag", "standardize"))  # they sum floats
    got, want = np.asarray(calls["mgbcore"]()), calls["NumPy"]()
    np.testing.assert_allclose(got, want, rounding, rounding, strict=True)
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
