"""NumPy's functions that are one of ours as it stands, or with its parameters renamed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore.numpy_api.registry import FUNCTIONS
from mgbcore.ops import copies, creation, products, sets, sorting
from mgbcore.ops.elementwise.complex_parts import imag, real
from mgbcore.ops.indexing.counting import bincount, nonzero
from mgbcore.ops.indexing.subscripts import add_at, max_at, min_at
from mgbcore.ops.movement.joining import split
from mgbcore.ops.movement.rearranging import repeat, roll, sliding_window_view, tile
from mgbcore.ops.reductions.prod import cumulative_prod
from mgbcore.ops.reductions.scans import cumulative_sum
from mgbcore.ops.views.axes import expand_dims, flip, matrix_transpose, moveaxis, squeeze, swapaxes
from mgbcore.ops.views.base import broadcast_arrays, broadcast_to

# Each group is named after the module of this package that holds the rest of its family.
FORWARDED: dict[str, dict[Callable[..., Any], Callable[..., Any]]] = {
    "creation": {
        np.astype: copies.astype,
        np.copy: lambda a, order="K": copies.copy(a, order),
        np.meshgrid: creation.meshgrid,
    },
    "elementwise": {
        np.imag: imag,
        np.iscomplexobj: lambda x: x.dtype.kind == "c",
        np.isrealobj: lambda x: x.dtype.kind != "c",
        np.real: real,
    },
    "indexing": {
        np.add.at: add_at,
        np.bincount: bincount,
        np.maximum.at: max_at,
        np.minimum.at: min_at,
        np.nonzero: lambda a: nonzero(a),
    },
    "movement": {
        np.array_split: lambda ary, indices_or_sections, axis=0: split(
            ary, indices_or_sections, axis
        ),
        np.lib.stride_tricks.sliding_window_view: lambda x, window_shape, axis=None: (
            sliding_window_view(x, window_shape, axis)
        ),
        np.repeat: lambda a, repeats, axis=None: repeat(a, repeats, axis=axis),
        np.roll: lambda a, shift, axis=None: roll(a, shift, axis=axis),
        np.tile: lambda A, reps: tile(A, reps),
    },
    "products": {
        np.matmul: products.matmul_into,
        np.tensordot: lambda a, b, axes=2: products.tensordot(a, b, axes=axes),
        np.vecdot: products.vecdot,
    },
    "reductions": {np.cumulative_prod: cumulative_prod, np.cumulative_sum: cumulative_sum},
    "sorting": {
        np.isin: lambda element, test_elements, assume_unique=False, invert=False: sets.isin(
            element, test_elements, invert=invert
        ),
        np.searchsorted: lambda a, v, side="left", sorter=None: sorting.searchsorted(
            a, v, side=side, sorter=sorter
        ),
        np.unique_all: sets.unique_all,
        np.unique_counts: sets.unique_counts,
        np.unique_inverse: sets.unique_inverse,
        np.unique_values: sets.unique_values,
    },
    "views": {
        np.broadcast_arrays: broadcast_arrays,
        np.broadcast_to: lambda array, shape: broadcast_to(array, shape),
        np.expand_dims: lambda a, axis: expand_dims(a, axis),
        np.flip: lambda m, axis=None: flip(m, axis=axis),
        np.matrix_transpose: matrix_transpose,
        np.moveaxis: lambda a, source, destination: moveaxis(a, source, destination),
        np.ndim: lambda a: a.ndim,
        np.ravel: lambda a, order="C": copies.ravel(a, order),
        np.shape: lambda a: a.shape,
        np.squeeze: lambda a, axis=None: squeeze(a, axis),
        np.swapaxes: lambda a, axis1, axis2: swapaxes(a, axis1, axis2),
    },
}
for _family in FORWARDED.values():
    FUNCTIONS.update(_family)
