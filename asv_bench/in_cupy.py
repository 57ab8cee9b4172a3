"""The workloads as CuPy runs them. Most are the NumPy code itself."""

from functools import cache, partial

import cupy
import numpy as np

from asv_bench.benchmarks import workloads


@cache
def _mean_and_std():
    return cupy.asarray(workloads.MEAN), cupy.asarray(workloads.STD)


def _normalized(crops):
    mean, std = _mean_and_std()
    return (crops.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255 - mean) / std


# NumPy's `ufunc.at` cannot hand a tuple of indices on to CuPy.
INDEXING = {name: in_numpy for name, (_, in_numpy) in workloads.INDEXING.items()} | {
    "scatter_add_rows": workloads.at(cupy.add),
    "scatter_max_rows": workloads.at(cupy.maximum),
    "scatter_add_points": workloads.at(cupy.add),
}
PIPELINES = {name: in_numpy for name, (_, in_numpy) in workloads.PIPELINES.items()} | {
    "normalize": lambda images: _normalized(images[:, 16:-16, 16:-16]),
    "augment": lambda *arrays: _normalized(workloads.cropped(cupy, *arrays)),
    "birds_eye_view": partial(workloads.birds_eye_view, add=cupy.add),
}
