"""Splits nested arguments into their arrays and a hashable structure, and joins them again.

A structure is a flat tuple in prefix order. ARRAY stands for an array. A container is its type,
its length or keys, then its items. Any other value is STATIC, its identity, then itself.
"""

import struct
from collections import OrderedDict
from itertools import repeat

import numpy as np

cimport cython
cimport numpy as cnp

from mgbcore._ext.core.symbols cimport Symbol
from mgbcore._ext.core.tensor cimport Tensor

cnp.import_array()

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except -1
    void Py_LeaveRecursiveCall()

cdef object ARRAY = object(), STATIC = object()
cdef tuple NUMPY_SCALARS = (np.number, np.bool_)


@cython.final
@cython.internal
cdef class Unkeyed:
    """Carries a static value inside a structure without taking part in comparisons."""

    cdef object value

    def __eq__(self, other):
        return isinstance(other, Unkeyed)

    def __hash__(self):
        return 0


cdef bint is_array(value) except -1:
    if isinstance(value, (cnp.ndarray, Tensor)) or isinstance(value, NUMPY_SCALARS):
        return True
    if value is None or isinstance(value, (int, float, str, tuple, list, dict, type)):
        return False
    return (
        hasattr(value, "__dlpack__")
        or hasattr(value, "__array__")
        or hasattr(value, "__cuda_array_interface__")
    )


@cython.internal
cdef class SymbolIdentity:
    """Makes a symbol hashable. All have one hash, so that a dict compares, and notes, each pair."""

    cdef Symbol symbol

    def __cinit__(self, Symbol symbol):
        self.symbol = symbol

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return type(other) is SymbolIdentity and self.symbol == (<SymbolIdentity>other).symbol


cpdef object identity(value):
    """A key that tells static values apart. Equality alone would confuse 1, 1.0 and True."""
    if isinstance(value, (float, complex)):
        return type(value), struct.pack("dd", value.real, value.imag)
    if isinstance(value, slice):
        return slice, identity(value.start), identity(value.stop), identity(value.step)
    if isinstance(value, tuple):
        return type(value), tuple([identity(item) for item in value])
    if isinstance(value, (set, frozenset)):
        return type(value), frozenset([identity(item) for item in value])
    if isinstance(value, Symbol):
        return SymbolIdentity(value)
    if hasattr(type(value), "bit_generator"):
        return type(value)  # a trace never reads a Generator, so any one will do
    return type(value), value


cdef int flatten_into(value, list structure, list arrays) except -1:
    kind = type(value)
    if is_array(value):
        structure.append(ARRAY)
        arrays.append(value)
    elif kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        structure.append(kind)
        structure.append(len(value))
        flatten_items(value, structure, arrays)
    elif kind is dict or kind is OrderedDict:
        structure.append(kind)
        flatten_static(tuple(value), structure)
        flatten_items(value.values(), structure, arrays)
    else:
        structure.append(STATIC)
        flatten_static(value, structure)
    return 0


cdef int flatten_items(items, list structure, list arrays) except -1:
    Py_EnterRecursiveCall(" while flattening nested arguments")
    try:
        for item in items:
            flatten_into(item, structure, arrays)
    finally:
        Py_LeaveRecursiveCall()
    return 0


cdef int flatten_static(value, list structure) except -1:
    cdef Unkeyed carried = Unkeyed.__new__(Unkeyed)
    carried.value = value
    structure.append(identity(value))
    structure.append(carried)
    return 0


def flatten(value):
    """(structure, arrays) of a value that may nest in tuples, lists and dicts."""
    cdef list structure = [], arrays = []
    flatten_into(value, structure, arrays)
    return tuple(structure), arrays


cpdef object unflatten(tuple structure, list arrays):
    if len(structure) == 1:
        return arrays[0]
    return rebuild(iter(structure), iter(arrays))


def keyed_like(tuple structure not None, given):
    """Reorders the dicts in `given` to match the structure's, so that their arrays pair up."""
    if not any([token is dict or token is OrderedDict for token in structure]):
        return given
    return reordered(rebuild(iter(structure), repeat(None)), given)


cdef object reordered(model, given):
    if isinstance(model, dict) and isinstance(given, dict):
        if not given.keys() <= model.keys():
            raise ValueError(f"the keys must be among {list(model)}, got {list(given)}")
        return {key: reordered(model[key], given[key]) for key in model if key in given}
    if isinstance(model, (tuple, list)) and isinstance(given, (tuple, list)):
        if len(model) == len(given):
            return [reordered(own, item) for own, item in zip(model, given)]
    return given


def replace_statics(tuple structure not None, replace):
    """The structure with each static value passed through `replace`."""
    cdef list replaced = list(structure)
    cdef Unkeyed carried
    for index, token in enumerate(structure):
        if token is STATIC:
            carried = replaced[index + 2] = Unkeyed.__new__(Unkeyed)
            carried.value = replace((<Unkeyed?>structure[index + 2]).value)
    return tuple(replaced)


cdef object rebuild(tokens, arrays):
    kind = next(tokens)
    if kind is ARRAY:
        return next(arrays)
    if kind is STATIC:
        return next_static(tokens)
    if kind is dict or kind is OrderedDict:
        return kind([(key, rebuild(tokens, arrays)) for key in next_static(tokens)])
    items = [rebuild(tokens, arrays) for _ in range(next(tokens))]
    return kind(items) if kind is tuple or kind is list else kind._make(items)


cdef object next_static(tokens):
    next(tokens)
    return (<Unkeyed?>next(tokens)).value
