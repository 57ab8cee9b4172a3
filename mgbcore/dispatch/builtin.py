"""`Builtin`: an operator with all the rules that tracing, lowering and eager calls ask for.

The package's own operators subclass it. A user's `Operator` is wrapped in one, so that none of the
names here is taken from users.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core import axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive, is_deriving
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ANY_VALUE, ArrayLike, Casting, DepType, Gradients, Operator
from mgbcore.dispatch.spec import Lengths, Spec, channels_last, is_channels_last, may_be_equal
from mgbcore.kernels.descriptions import HostCall
from mgbcore.kernels.device import CPU, Device
from mgbcore.kernels.expression import DType, Region
from mgbcore.kernels.kernel import Kernel

Input = TypeVar("Input")  # a layout or a node

# The package's own operators, by the names that saved programs know them by.
registry: "dict[str, type[Builtin]]" = {}

_USERS_MEMBERS = "name", "inputs", "needs", "compute", "group_sizes", "_identity"
_READS = DepType.DEV_VALUE | DepType.HOST_VALUE
_RUNS_PRODUCER = DepType.DEV_VALUE | DepType.DEV_COMP_ORDER


class Value(Protocol):
    """What an operator's rules may know of a graph's node."""

    spec: Spec
    layout: TensorLayout | None
    is_contiguous: bool
    operator: "Builtin | None"

    @property
    def inputs(self) -> "Sequence[Value]": ...


# An input that is the result already, or another operator with its inputs.
Shortcut: TypeAlias = "Value | tuple[Builtin, Sequence[Value]] | None"


class Builtin(Operator):
    """Most subclasses define `infer`, `kernels` and `gradient`. The other rules have defaults."""

    out_casting: ClassVar[Casting] = "same_kind"  # how the result may be cast to fit `out=`
    casts_into_out: ClassVar[bool] = False  # its kernels can write a result of any dtype
    broadcasts: ClassVar[bool] = True  # so a gradient may be larger than its input
    gives_scalars: ClassVar[bool] = False  # NumPy gives a scalar in place of a 0-d result
    writes_once: ClassVar[bool] = False  # no two of its kernels write the same element
    keeps_format: ClassVar[bool] = False  # an input that is channels-last makes the result so
    has_effect: ClassVar[bool] = False  # it runs on every call, even if nothing reads its result
    is_collective: ClassVar[bool] = False  # other processes take part in it, and in its gradient
    reason = "stores its result"  # what a plan says of a kernel of this operator that only copies
    destination: Device | None = None  # where it runs, if its inputs do not decide that
    may_raise = False  # or warn, for some values, in the routine that it calls
    expands = False  # it defines `expand`
    has_static_kernels: ClassVar[bool] = False  # it has kernels that depend on layouts alone

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        super().__init_subclass__()
        cls.expands = cls.expand is not Operator.expand
        reads_values = any(DepType.HOST_VALUE in need for need in cls.needs.values())
        cls.has_static_kernels = cls.kernels is not Builtin.kernels and not reads_values
        if not abstract:
            registry[cls.name] = cls

    @property
    def label(self) -> str:
        """What plans call it."""
        return self.name

    @property
    def definition(self) -> Operator:
        """The operator as its author wrote it: this one, or the user's that it wraps."""
        return self

    def defines(self, method: str) -> bool:
        """Whether its author overrode this method of `Operator`."""
        return getattr(type(self.definition), method) is not getattr(Operator, method)

    def dependencies(self, count: int) -> list[DepType]:
        """What it needs of each of `count` inputs."""
        sizes, others = iter(self.group_sizes(count)), self.needs.get(..., ANY_VALUE)
        needs = [
            self.needs.get(name.lstrip("*"), others)
            for name in self.inputs
            for _ in range(next(sizes) if name.startswith("*") else 1)
        ]
        if len(needs) != count:
            raise TypeError(f"{self.name}: the inputs are {', '.join(self.inputs)}; got {count}")
        return needs

    def positions(self, need: DepType, count: int) -> list[int]:
        """The positions of the inputs for which `needs` declares this flag."""
        needs = self.dependencies(count) if self.needs else ()
        return [position for position, own in enumerate(needs) if need in own]

    def read_positions(self, count: int) -> Sequence[int]:
        """The positions of the inputs whose elements its kernels read."""
        return self.positions(DepType.DEV_VALUE, count) if self.needs else range(count)

    def coerce(self, *operands: ArrayLike) -> Iterable[Tensor]:
        """Makes tensors of the operands. It is called only if some operand is not one."""
        return map(as_tensor, operands)

    def infer_value(self, *inputs: Spec) -> NDArray[Any] | None:
        """The result, if it follows from the inputs' shapes."""
        return None

    def bind(self, *values: NDArray[Any]) -> "Builtin | None":
        """An operator that holds these values of the HOST_VALUE inputs as parameters, if any."""
        return None

    def plan_key(self, *values: NDArray[Any]) -> Hashable:
        """A key that is equal for values of the HOST_VALUE inputs that one plan should serve."""
        return tuple((value.shape, value.tobytes()) for value in values)

    def shortcut(self, *inputs: Value) -> Shortcut:
        """What a graph may use in place of a new node for this operator."""
        return None

    def shape_source(self, *inputs: Value) -> Value | None:
        """The tensor whose shape it was given as its target, if there is one."""
        return None

    def device_for(self, *inputs: Device) -> Device:
        """Where it runs: with its first operand that is on a GPU, and the others go there."""
        read = (inputs[position] for position in self.read_positions(len(inputs)))
        return self.destination or next((device for device in read if device is not CPU), CPU)

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """The inputs whose format the result follows, if it `keeps_format`."""
        return inputs

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        """The format rule: the dense layout of a new result."""
        ndim = len(result.shape)
        for x in self.format_inputs(inputs) if self.keeps_format else ():
            if x.ndim == ndim and is_channels_last(x):
                return channels_last(result)
        return TensorLayout(result.shape, result.dtype)

    def is_contiguous(self, *inputs: Value) -> bool:
        """Whether the result is sure to be row-major, where the inputs' layouts are not known."""
        return not (
            self.keeps_format and any(map(_may_be_channels_last, self.format_inputs(inputs)))
        )

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        """The kernels that, run in order, write the result. By default they call `compute`."""
        needs = self.dependencies(len(inputs))
        sources = [
            x if DepType.DEV_VALUE in need else x.viewed(TensorLayout(0, x.dtype))
            for x, need in zip(inputs, needs, strict=True)
            if need & _RUNS_PRODUCER
        ]
        function = partial(_compute_into, self, [x.layout for x in inputs])
        return [HostCall(result, tuple(sources), function)]

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        result = self.checked_spec(*[Spec(layout.shape, layout.dtype) for layout in inputs])
        if None in result.shape:
            raise ValueError(f"{self.name}: known inputs must give a known shape, got {result}")
        return self.arrange(result, *inputs)

    def checked_spec(self, *inputs: Spec) -> Spec:
        """Calls `infer`, and holds its inputs to `needs` and its answer to its type."""
        for position, need in enumerate(self.dependencies(len(inputs)) if self.needs else ()):
            shape = inputs[position].shape
            if 0 in shape and need & _READS and DepType.VALUE_ALLOW_EMPTY not in need:
                raise ValueError(f"{self.name}: input {position} must not be empty, got {shape}")
        result = self.infer(*inputs)
        if not isinstance(result, Spec):
            raise TypeError(f"{self.name}: `infer` must return a Spec, got {result!r}")
        return result

    def check_out(self, result: Spec | TensorLayout, out: Spec | TensorLayout) -> None:
        """Raises unless the result may be written to `out`."""
        if not self.fits(result.shape, out.shape):
            raise ValueError(
                f"{self.name}: a result of shape {result.shape} does not fit "
                f"a target of shape {out.shape}"
            )
        check_cast(self.name, result.dtype, out.dtype, self.out_casting)
        if isinstance(out, TensorLayout):
            check_target(self.name, out)

    def fits(self, result: Lengths, out: Lengths) -> bool:
        """Whether a result of the first shape may be written to a target of the second."""
        return may_be_equal(result, out)


class _UsersOperator(Builtin, abstract=True):
    """Takes the members of `Operator` from a user's subclass, and the rest from the defaults."""

    def __init__(self, operator: Operator) -> None:
        vars(self).update({member: getattr(operator, member) for member in _USERS_MEMBERS})
        self._operator = operator
        self.expands = self.defines("expand")

    @property
    def definition(self) -> Operator:
        return self._operator

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        return derive(Builtin.result_layout, self, *inputs)

    def infer(self, *inputs: Spec) -> Spec:
        refuse_symbols(self.name)
        return self._operator.infer(*inputs)

    def expand(self, *inputs: Tensor) -> Tensor:
        refuse_symbols(self.name)
        return self._operator.expand(*inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Only a built-in rule may leave off the zeros at the end."""
        refuse_symbols(self.name)
        parts = self._operator.gradient(upstream, result, *inputs)
        if not isinstance(parts, list | tuple) or len(parts) != len(inputs):
            raise TypeError(
                f"{self.name}: `gradient` must return a list of {len(inputs)}, one for each input; "
                f"got {parts!r}"
            )
        return parts


def refuse_symbols(name: str) -> None:
    """Users' code must see real numbers, so what calls it is planned for each shape apart."""
    if is_deriving():
        raise TypeError(f"{name}: a user's rule is not run on symbolic lengths")


def as_builtin(operator: Operator) -> Builtin:
    return operator if isinstance(operator, Builtin) else _UsersOperator(operator)


def _compute_into(
    operator: Builtin, layouts: list[TensorLayout], target: Tensor, *sources: Tensor
) -> None:
    arrays, given = [], iter(sources)
    for layout, need in zip(layouts, operator.dependencies(len(layouts)), strict=True):
        source = next(given) if need & _RUNS_PRODUCER else None
        is_read = source is not None and DepType.DEV_VALUE in need
        array = source.numpy() if source is not None and is_read else np.zeros((), layout.dtype)
        arrays.append(np.broadcast_to(array, layout.shape))
    result = np.asarray(operator.compute(*arrays))
    if (result.shape, result.dtype) != (target.shape, target.dtype):
        raise ValueError(
            f"{operator.name}: `compute` must return what `infer` gives, which is "
            f"{target.dtype} {target.shape}; got {result.dtype} {result.shape}"
        )
    target[...] = result


def _may_be_channels_last(x: Value) -> bool:
    if x.layout is not None:
        return is_channels_last(x.layout)
    return not x.is_contiguous and len(x.spec.shape) in axes.CHANNELS_LAST


def check_cast(name: str, source: DType, target: DType, casting: Casting) -> None:
    if casting != "unsafe" and not np.can_cast(source, target, casting):
        raise TypeError(f"{name}: the rule '{casting}' does not allow casting {source} to {target}")


def check_target(name: str, target: TensorLayout) -> None:
    if not target.is_non_overlapping:
        raise ValueError(f"{name}: a target's elements must not share memory, got {target}")
