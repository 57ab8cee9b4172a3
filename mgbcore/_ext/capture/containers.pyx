"""Looks into the tuples, lists and dicts that arguments and results nest in.

Users' containers may hold themselves or be shared, so each is visited once.
"""

import copy

from cpython.dict cimport PyDict_Check
from cpython.list cimport PyList_Check
from cpython.tuple cimport PyTuple_Check

cdef enum:
    MAX_DEPTH = 64


cdef inline bint is_container(value) noexcept:
    return PyTuple_Check(value) or PyList_Check(value) or PyDict_Check(value)


cpdef list leaves(value):
    """Every nested item that is no container, in order. A slice gives its start, stop and step."""
    cdef list found = []
    add_leaves(value, found, set(), 0)
    return found


cdef int add_leaves(value, list found, set visited, int depth) except -1:
    if type(value) is slice:
        found += (value.start, value.stop, value.step)
    elif not is_container(value):
        found.append(value)
    elif depth < MAX_DEPTH and id(value) not in visited:
        visited.add(id(value))
        for item in dict.values(value) if PyDict_Check(value) else value:
            add_leaves(item, found, visited, depth + 1)
    return 0


def mapped(function, value, list copies=None, dict known=None):
    """The value with the function applied to its leaves. Only a container that changes is copied.

    `copies` collects (original, copy) for each list and dict that was copied. `known` maps the ids
    of leaves and containers to replacements that are already decided.
    """
    return replacement(function, value, copies, {} if known is None else known.copy(), 0)


cdef object replacement(function, value, list copies, dict known, int depth):
    if known and id(value) in known:
        return known[id(value)]
    if not is_container(value):
        return function(value)
    if depth >= MAX_DEPTH:
        return value
    known[id(value)] = value  # this ends the recursion if the container holds itself
    cdef list old = list(dict.items(value) if PyDict_Check(value) else enumerate(value))
    cdef list new = [replacement(function, item, copies, known, depth + 1) for _, item in old]
    if all([item is was for item, (_, was) in zip(new, old)]):
        return value
    if PyTuple_Check(value):
        changed = value._make(new) if hasattr(value, "_make") else type(value)(new)
    else:
        changed = copy.copy(value)
        for (key, _), item in zip(old, new):
            changed[key] = item
        if copies is not None:
            copies.append((value, changed))
    known[id(value)] = changed
    return changed
