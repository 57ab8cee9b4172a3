"""Gives tensors back in the kind of array that the caller passed."""

import sys

import numpy as np

cimport numpy as cnp

from mgbcore._ext.core.tensor cimport Tensor

cnp.import_array()

cdef type NumpyScalar = np.generic


cpdef list in_callers_kind(list results, list arguments):
    """Converts results to the array type of the first array argument, where that is possible."""
    cdef Tensor x
    first = None
    for first in arguments:
        if not isinstance(first, NumpyScalar):
            break
    if isinstance(first, Tensor):
        return results
    if isinstance(first, cnp.ndarray) or isinstance(first, NumpyScalar):
        return [x.to_numpy() if x.gpu_device is None else x for x in results]
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(first, torch.Tensor):
        return [torch.from_dlpack(x) for x in results]
    if cupy is not None and isinstance(first, cupy.ndarray):
        return [x if x.gpu_device is None else in_cupy(cupy, x) for x in results]
    return results


cdef object in_cupy(cupy, x):
    """Avoids DLPack for a negative stride: our export would copy, and writes would be lost."""
    return cupy.asarray(x).view(x.dtype) if x.layout.span[0] < 0 else cupy.from_dlpack(x)
