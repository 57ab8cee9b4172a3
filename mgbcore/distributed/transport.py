"""Moves NumPy arrays of any layout and size between ranks, in *rounds* of bounded size.

A round takes one slab of the array, in row-major order. So no count nears 2^31, a strided array is
never copied whole, and ranks may differ in their layouts. *Blocks* are an array with a first axis
that has one position for each rank.

MPI carries only bytes, and NumPy combines them in the order of the ranks. MPI's own reductions
lack half floats, may drop NaNs, and choose their order by the size of the message.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mgbcore.distributed.communicators import Comm

Array: TypeAlias = NDArray[Any]
_Key: TypeAlias = tuple[Any, ...]

ROUND_BYTES = 1 << 20
MOST_STAGED = 4  # arrays of a round's size that exist at once


def as_blocks(x: Array, axis: int, count: int) -> Array:
    """A view with the `count` equal parts of `axis` along a new first axis."""
    shape = *x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :]
    return np.moveaxis(x.reshape(shape, copy=False), axis, 0)


def broadcast(comm: Comm, x: Array | None, out: Array, root: int) -> None:
    for key in _slabs(out):
        with _unpacked(out[key]) as buffer:
            if x is not None:
                buffer[...] = _packed(x[key])
            comm.Bcast(buffer, root)


def gather(comm: Comm, x: Array, blocks: Array | None, root: int | None) -> None:
    """With no root, every rank gets the blocks."""
    for key in _slabs(x, comm.size):
        if blocks is None:
            comm.Gather(_packed(x[key]), None, root)
            continue
        with _unpacked(blocks[:, *key]) as buffer:
            if root is None:
                comm.Allgather(_packed(x[key]), buffer)
            else:
                comm.Gather(_packed(x[key]), buffer, root)


def scatter(comm: Comm, blocks: Array | None, out: Array, root: int) -> None:
    for key in _slabs(out, comm.size):
        with _unpacked(out[key]) as buffer:
            comm.Scatter(None if blocks is None else _packed(blocks[:, *key]), buffer, root)


def all_to_all(comm: Comm, blocks: Array, out_blocks: Array) -> None:
    for key in _slabs(blocks[0], comm.size):
        with _unpacked(out_blocks[:, *key]) as buffer:
            comm.Alltoall(_packed(blocks[:, *key]), buffer)


def reduce_scatter(comm: Comm, ufunc: np.ufunc, blocks: Array, out: Array) -> None:
    for key in _slabs(out, comm.size):
        terms = np.empty(blocks[:, *key].shape, out.dtype)
        comm.Alltoall(_packed(blocks[:, *key]), _packed(terms))
        out[key] = _folded(ufunc, terms)


def reduce(comm: Comm, ufunc: np.ufunc, x: Array, out: Array | None, root: int | None) -> None:
    """Each rank combines one share of a slab. With no root, every rank gets the result."""
    for key in _slabs(x):
        edges = [x[key].size * rank // comm.size for rank in range(comm.size + 1)]
        counts = [(stop - start) * x.itemsize for start, stop in pairwise(edges)]
        own = counts[comm.rank]
        terms = np.empty((comm.size, own // x.itemsize), x.dtype)
        comm.Alltoallv([_packed(x[key]), counts], [_packed(terms), [own] * comm.size])
        share = _packed(_folded(ufunc, terms))
        if out is None:
            comm.Gatherv(share, None, root)
            continue
        with _unpacked(out[key]) as buffer:
            if root is None:
                comm.Allgatherv(share, [buffer, counts])
            else:
                comm.Gatherv(share, [buffer, counts], root)


@np.errstate(all="ignore")
def _folded(ufunc: np.ufunc, terms: Array) -> Array:
    """`ufunc.reduce` would pair the terms up for some shapes, and so round them differently."""
    result: Array = terms[0]
    for term in terms[1:]:
        ufunc(result, term, out=result)
    return result


def _slabs(x: Array, copies: int = 1) -> Iterator[_Key]:
    """Keys that cut `x` into slabs, of which `copies` fit in a round. No slab is empty."""
    most = max(ROUND_BYTES // (copies * x.itemsize), 1)
    if x.size <= most:
        yield from [(...,)] if x.size else []
        return
    axis = next(axis for axis in range(x.ndim) if math.prod(x.shape[axis + 1 :]) <= most)
    step = most // math.prod(x.shape[axis + 1 :])
    for outer in np.ndindex(x.shape[:axis]):
        for start in range(0, x.shape[axis], step):
            yield *outer, slice(start, start + step)


def _packed(x: Array) -> Array:
    """The bytes in row-major order, which are those of `x` itself if it is contiguous."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)


@contextmanager
def _unpacked(out: Array) -> Iterator[Array]:
    """Bytes to receive into. When the `with` ends, `out` holds them as its elements."""
    if out.flags.c_contiguous:
        yield _packed(out)
        return
    staged = np.empty(out.shape, out.dtype)
    yield _packed(staged)
    out[...] = staged
