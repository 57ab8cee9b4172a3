"""Takes apart the commonest keys, which Python would take far longer to read."""

cimport numpy as cnp

from mgbcore._ext.core.convert cimport as_tensor
from mgbcore._ext.core.dtypes cimport MGB_INT8, MGB_UINT64
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, is_plain_entry

cdef slice WHOLE = slice(None)


def split_key(Tensor x not None, key):
    """(pattern, the view that the basic entries make, the arrays), or None for any other key.

    Any arrays hold integers and have axes, and nothing is traced. The pattern is the rank of `x`,
    then for each entry the rank of an array, 0 for an integer, -1 for a slice, None or Ellipsis.
    """
    cdef list pattern = [x.layout.ndim], basic = [], arrays = []
    cdef Tensor array
    cdef bint is_whole = True
    if x.storage is None:
        return None
    for entry in <tuple>key if type(key) is tuple else (key,):
        if type(entry) is cnp.ndarray or isinstance(entry, Tensor):
            if type(entry) is cnp.ndarray and not cnp.PyArray_ISINTEGER(entry):
                return None
            array = as_tensor(entry)
            if array.storage is None or not array.layout.ndim:
                return None
            if not MGB_INT8 <= array.layout.code <= MGB_UINT64:
                return None
            pattern.append(array.layout.ndim)
            arrays.append(array)
            basic.append(WHOLE)
        elif is_plain_entry(entry):
            is_marker = entry is None or entry is Ellipsis
            pattern.append(entry if is_marker else -1 if type(entry) is slice else 0)
            basic.append(entry)
            is_whole = False
        else:
            return None
    if is_whole and 0 < len(arrays) <= x.layout.ndim:
        return tuple(pattern), x, arrays
    cdef Py_ssize_t offset = 0
    cdef TensorLayout layout = x.layout.select(tuple(basic), &offset)
    return tuple(pattern), x.view(layout, offset), arrays
