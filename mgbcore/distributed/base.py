"""`Collective`: what the collectives have in common, from a user's arguments to the kernel."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast

import numpy as np

from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore._ext.twins.watcher import call_watched
from mgbcore.dispatch.apply import current_trace
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.distributed import transport
from mgbcore.distributed.agreement import agree
from mgbcore.distributed.communicators import Comm, Subgroup, comm_of, subgroup_of
from mgbcore.distributed.transport import Array
from mgbcore.kernels.descriptions import HostCall
from mgbcore.kernels.device import CPU
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.creation import asarray

Op: TypeAlias = Literal["sum", "max", "min"]
UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}
# The last three are how other libraries refuse to hand over an array.
_ARGUMENT_ERRORS = TypeError, ValueError, OverflowError, BufferError, RuntimeError


@record
class Exchange(HostCall):
    name = "exchange"
    has_effect = True

    @property
    def scratch_bytes(self) -> int:
        size = larger(self.target.layout.size, self.sources[0].layout.size)
        nbytes = size * self.target.dtype.itemsize
        return transport.MOST_STAGED * smaller(nbytes, transport.ROUND_BYTES)


@record
class Collective(Builtin, abstract=True):
    """Its rules never ask MPI, so a program can be loaded and planned where MPI does not run.

    A collective uses only those of `op`, `root` and `axis` that its function takes.
    """

    size: int  # the number of ranks
    subgroup: Subgroup | None = None
    op: Op | None = None
    root: int | None = None
    axis: int | None = None
    is_root: bool | None = None  # set only for a collective that `ends_at_root`

    inputs = ("x",)
    broadcasts = False
    has_effect = is_collective = True
    label: ClassVar[str]  # the name of its function
    arguments: ClassVar[tuple[str, ...]]  # those of `op`, `root` and `axis` that it takes
    splits: ClassVar[bool] = False  # it cuts its input into a part for each rank
    joins: ClassVar[bool] = False  # its result has a part from each rank
    ends_at_root: ClassVar[bool] = False  # the other ranks get an empty result

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        super().__init_subclass__(abstract=abstract)
        cls.label = vars(cls).get("label", cls.name)

    def exchange(self, comm: Comm, x: Array, out: Array) -> None:
        """Fills `out`. All ranks have agreed on the call by now."""
        raise NotImplementedError(f"{self.label} exchanges nothing")

    @classmethod
    def among(cls, subgroup: Subgroup | None, **arguments: Any) -> Self:
        """The operator for this process, as one rank of the subgroup or else of the world."""
        comm = comm_of(cls.label, subgroup)
        is_root = comm.rank == arguments["root"] if cls.ends_at_root else None
        return cls(comm.size, subgroup, is_root=is_root, **arguments)

    @classmethod
    def call(cls, x: ArrayLike, comm: Comm | None, **arguments: Any) -> Tensor:
        """Checks the arguments of a public function, and applies the collective.

        The public functions never run as twins, so a watcher sees only the calls that go through
        `call_watched`, and never a user's communicator.
        """
        subgroup = subgroup_of(cls.label, comm)
        comm = comm_of(cls.label, subgroup)
        try:
            x = x if _is_operand(x) else call_watched(asarray, x)
            collective = cls.among(subgroup, **_normalized(arguments, x.ndim))
            fault = collective._fault_in_parameters(x.ndim) or collective._fault_in_shape(x.shape)
        except _ARGUMENT_ERRORS as error:
            fault = str(error)
        if fault is None:
            return cast(Tensor, call_watched(collective, x))
        if current_trace() is None:
            # The other ranks are waiting. This is foreign code, so earlier collectives run first.
            call_watched(agree, comm, cls.label, f"{cls.label}: {fault}", is_valid=False)
        raise ValueError(f"{cls.label}: {fault}")

    def infer(self, *inputs: Spec) -> Spec:
        """A length that does not divide is refused by the kernel, where the other ranks hear it."""
        (x,) = inputs
        if (fault := self._fault_in_parameters(len(x.shape))) is not None:
            raise ValueError(f"{self.label}: {fault}")
        shape = list(x.shape)
        if self.axis is not None and shape[self.axis] is not None and self.splits != self.joins:
            length = shape[self.axis]
            shape[self.axis] = length * self.size if self.joins else length // self.size
        return Spec((0,) if self.is_root is False else shape, x.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Exchange(result, inputs, self._run)]

    def blocks(self, x: Array) -> Array:
        assert self.axis is not None
        return transport.as_blocks(x, self.axis, self.size)

    def _run(self, target: Tensor, source: Tensor) -> None:
        """A tensor on a GPU goes through the host."""
        comm = comm_of(self.label, self.subgroup)
        if (fault := self._fault_in_ranks(comm) or self._fault_in_shape(source.shape)) is not None:
            agree(comm, self.label, f"{self.label}: {fault}", is_valid=False)
        given = "".join(f", {name}={getattr(self, name)!r}" for name in self.arguments)
        agree(comm, self.label, f"{self.label}({source.dtype} {tuple(source.shape)}{given})")
        if target.device is CPU:
            self.exchange(comm, source.numpy(), target.numpy())
        else:
            self.exchange(comm, source.numpy(), staged := np.empty(target.shape, target.dtype))
            target[...] = staged

    def _fault_in_parameters(self, ndim: int) -> str | None:
        if "op" in self.arguments and not (isinstance(self.op, str) and self.op in UFUNCS):
            return f"op must be 'sum', 'max' or 'min', got {self.op!r}"
        if "root" in self.arguments and self.root not in range(self.size):
            return f"root must be a rank from 0 to {self.size - 1}, got {self.root}"
        if "axis" in self.arguments and self.axis not in range(ndim):
            return f"axis {self.axis} is out of bounds for an array with {ndim} axes"
        unused = [getattr(self, x) for x in ("op", "root", "axis") if x not in self.arguments]
        knows_root = self.is_root is not None
        if self.size < 1 or set(unused) - {None} or knows_root != self.ends_at_root:
            return f"its parameters do not belong together: {self}"
        return None

    def _fault_in_shape(self, shape: Lengths) -> str | None:
        if self.splits and self.axis is not None and (shape[self.axis] or 0) % self.size:
            return (
                f"axis {self.axis} must divide evenly among {self.size} ranks, "
                f"got shape {tuple(shape)}"
            )
        return None

    def _fault_in_ranks(self, comm: Comm) -> str | None:
        """A saved program may be run by other processes than the one that traced it."""
        if comm.size != self.size:
            return f"it was traced for {self.size} ranks, and runs on {comm.size}"
        if self.is_root not in (None, comm.rank == self.root):
            place = "on the root" if self.is_root else "off the root"
            return f"it was traced {place}, which is rank {self.root}, and runs on rank {comm.rank}"
        return None


def _is_operand(x: ArrayLike) -> bool:
    """Whether `x` is an array that needs no conversion, which could fail on one rank alone."""
    is_plain = type(x) is np.ndarray and layout_of(x) is not None
    return is_plain or is_pending(x) or isinstance(x, Tensor)


def _normalized(arguments: dict[str, Any], ndim: int) -> dict[str, Any]:
    """One spelling of each argument, since ranks compare their calls as text."""
    numbers = {name: _integer(name, arguments[name]) for name in arguments.keys() - {"op"}}
    if -ndim <= numbers.get("axis", 0) < 0:
        numbers["axis"] += ndim
    if isinstance(op := arguments.get("op"), str):
        return numbers | {"op": str.__str__(op)}  # `str` of an enum may give its class and name
    return arguments | numbers


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
