"""The collectives, each beside its public function.

A gradient is that of the sum of all ranks' losses, so each collective's rule is its transpose.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.distributed import transport
from mgbcore.distributed.base import UFUNCS, Collective, Op
from mgbcore.distributed.communicators import Comm, mpi
from mgbcore.distributed.transport import Array
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.base import broadcast_to


class Combining(Collective, abstract=True):
    """Combines the ranks' elements with `op`."""

    @property
    def ufunc(self) -> np.ufunc:
        return UFUNCS[cast(Op, self.op)]

    def spread(self, y: Tensor, x: Tensor) -> Tensor:
        """Brings `y`, which is divided among the ranks as the result is, to the shape of `x`."""
        raise NotImplementedError(f"{self.name} spreads nothing")

    def transposed(self, upstream: Tensor, x: Tensor) -> Tensor:
        """The gradient of the sum."""
        return self.spread(upstream, x)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The ranks that tie for a maximum or a minimum share its gradient equally."""
        (x,) = inputs
        gradient = self.transposed(upstream, x)
        if self.op == "sum":
            return [gradient]
        wins = x == self.spread(result, x)
        winners = AllReduce.among(self.subgroup, op="sum")(wins.astype(np.int32))
        return [where(wins, gradient / winners.astype(x.dtype), 0)]


class AllReduce(Combining):
    arguments = ("op",)

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.reduce(comm, self.ufunc, x, out, None)

    def spread(self, y: Tensor, x: Tensor) -> Tensor:
        return y

    def transposed(self, upstream: Tensor, x: Tensor) -> Tensor:
        return AllReduce.among(self.subgroup, op="sum")(upstream)


def all_reduce(x: ArrayLike, op: Op = "sum", *, comm: Comm | None = None) -> Tensor:
    """The elementwise "sum", "max" or "min" over all ranks, with the same bits on each."""
    return AllReduce.call(x, comm, op=op)


class Reduce(Combining):
    arguments = ("op", "root")
    ends_at_root = True

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.reduce(comm, self.ufunc, x, out if self.is_root else None, self.root)

    def spread(self, y: Tensor, x: Tensor) -> Tensor:
        sent = y if self.is_root else _placeholder(x, lengths_of(x))
        return Broadcast.among(self.subgroup, root=self.root)(sent)


def reduce(
    x: ArrayLike, op: Op = "sum", root: int = 0, *, comm: Comm | None = None
) -> Tensor | None:
    """What `all_reduce` gives, on the root. The other ranks get None."""
    return _for_root(Reduce.call(x, comm, op=op, root=root), root, comm)


class ReduceScatter(Combining):
    arguments = ("op", "axis")
    splits = True

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.reduce_scatter(comm, self.ufunc, self.blocks(x), out)

    def spread(self, y: Tensor, x: Tensor) -> Tensor:
        return AllGather.among(self.subgroup, axis=self.axis)(y)


def reduce_scatter(
    x: ArrayLike, op: Op = "sum", *, axis: int = 0, comm: Comm | None = None
) -> Tensor:
    """This rank's part of what `all_reduce` gives, which is split evenly along `axis`."""
    return ReduceScatter.call(x, comm, op=op, axis=axis)


class Broadcast(Collective):
    arguments = ("root",)

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.broadcast(comm, x if comm.rank == self.root else None, out, cast(int, self.root))

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        transposed = Reduce.among(self.subgroup, op="sum", root=self.root)
        total = transposed(upstream)
        return [total if transposed.is_root else None]


def broadcast(x: ArrayLike, root: int = 0, *, comm: Comm | None = None) -> Tensor:
    """A copy of the root's `x`. On the other ranks, `x` gives only the shape and the dtype."""
    return Broadcast.call(x, comm, root=root)


class AllGather(Collective):
    arguments = ("axis",)
    joins = True

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.gather(comm, x, self.blocks(out), None)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [ReduceScatter.among(self.subgroup, op="sum", axis=self.axis)(upstream)]


def all_gather(x: ArrayLike, *, axis: int = 0, comm: Comm | None = None) -> Tensor:
    """Every rank's `x`, joined along `axis` in the order of the ranks."""
    return AllGather.call(x, comm, axis=axis)


class Gather(Collective):
    name = "gather_to_root"  # saved programs know indexing as `gather`
    label = "gather"
    arguments = ("root", "axis")
    joins = ends_at_root = True

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.gather(comm, x, self.blocks(out) if self.is_root else None, self.root)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        (x,) = inputs
        if not self.is_root:
            shape = [n * self.size if i == self.axis else n for i, n in enumerate(lengths_of(x))]
            upstream = _placeholder(x, shape)
        return [Scatter.among(self.subgroup, root=self.root, axis=self.axis)(upstream)]


def gather(
    x: ArrayLike, root: int = 0, *, axis: int = 0, comm: Comm | None = None
) -> Tensor | None:
    """What `all_gather` gives, on the root. The other ranks get None."""
    return _for_root(Gather.call(x, comm, root=root, axis=axis), root, comm)


class Scatter(Collective):
    arguments = ("root", "axis")
    splits = True

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        blocks = self.blocks(x) if comm.rank == self.root else None
        transport.scatter(comm, blocks, out, cast(int, self.root))

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        transposed = Gather.among(self.subgroup, root=self.root, axis=self.axis)
        joined = transposed(upstream)
        return [joined if transposed.is_root else None]


def scatter(x: ArrayLike, root: int = 0, *, axis: int = 0, comm: Comm | None = None) -> Tensor:
    """This rank's part of the root's `x`, which is split evenly along `axis`.

    On the other ranks, `x` gives only the shape and the dtype.
    """
    return Scatter.call(x, comm, root=root, axis=axis)


class AllToAll(Collective):
    arguments = ("axis",)
    splits = joins = True

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        transport.all_to_all(comm, self.blocks(x), self.blocks(out))

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [self(upstream)]


def all_to_all(x: ArrayLike, *, axis: int = 0, comm: Comm | None = None) -> Tensor:
    """Splits `x` evenly along `axis`, sends part `i` to rank `i`, and joins what arrives."""
    return AllToAll.call(x, comm, axis=axis)


def _placeholder(like: Tensor, shape: Sequence[Any]) -> Tensor:
    """The input of a rank that only receives. It takes no memory."""
    return broadcast_to(np.zeros((), like.dtype), shape)


def _for_root(result: Tensor, root: int, comm: Comm | None) -> Tensor | None:
    return result if (mpi().COMM_WORLD if comm is None else comm).rank == root else None
