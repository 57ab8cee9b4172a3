"""What an operator is, and the registry of the built-in ones."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Flag, auto
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core import axes as rules
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, methods
from mgbcore._ext.core.trees import identity
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.descriptions import HostCall, Kernel
from mgbcore.kernels.device import CPU, Device
from mgbcore.kernels.expression import DType, Region

ArrayLike: TypeAlias = Any  # whatever `asarray` takes
Axes: TypeAlias = int | Sequence[int]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Gradients: TypeAlias = Sequence[Tensor | None]

Input = TypeVar("Input")  # a layout or a node

registry: "dict[str, type[Operator]]" = {}


class DepType(Flag):
    """What an operator needs of an input before it can run."""

    DEV_VALUE = auto()  # its elements
    HOST_VALUE = auto()  # its elements, in the shape rule
    SHAPE = auto()  # its shape alone, so its producer need not run
    DEV_COMP_ORDER = auto()  # that its producer has run
    HOST_VALUE_DYNOUT = auto()  # with HOST_VALUE: a new value may move the result, and plan nothing
    VALUE_ALLOW_EMPTY = auto()  # with a value: it may have no elements


ANY_VALUE = DepType.DEV_VALUE | DepType.VALUE_ALLOW_EMPTY


class Value(Protocol):
    """What a shortcut sees of a graph's node."""

    spec: Spec
    layout: TensorLayout | None
    is_contiguous: bool
    operator: "Operator | None"

    @property
    def inputs(self) -> "Sequence[Value]": ...


# An input that is the result already, or another operator with its inputs.
Shortcut: TypeAlias = "Value | tuple[Operator, Sequence[Value]] | None"


class Operator:
    """The one definition of an operator, for eager calls, compiled ones and gradients.

    A subclass defines `expand`, or `infer` and `compute`, and may define `gradient`. An instance
    holds the parameters, never changes, and is called with the input tensors.
    """

    name: ClassVar[str]
    inputs: ClassVar[tuple[str, ...]] = ("*inputs",)  # a star marks a group of any size
    needs: ClassVar[Mapping[Any, DepType]] = {}  # by input name, or `...` for all the others

    def __call__(self, *inputs: ArrayLike) -> Tensor:
        if registry.get(self.name) is not type(self):
            _check_attributes(self.name, vars(self))
        result: Tensor = methods["_apply"](self, *inputs)
        return result

    def infer(self, *inputs: Spec) -> Spec:
        """The shape and dtype rule. All validation happens here."""
        raise NotImplementedError(f"{self.name} defines neither `expand` nor `infer`")

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        """The result, from read-only NumPy arrays."""
        raise NotImplementedError(f"{self.name} defines neither `expand` nor `compute`")

    def expand(self, *inputs: Tensor) -> Tensor:
        """The result, from other operators."""
        raise NotImplementedError(f"{self.name} has no expansion")

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """A gradient for each input, or None for zero. Broadcasting and casts are undone later."""
        raise TypeError(f"{self.name} has no gradient. Define one, or use mg.stop_gradient")

    def group_sizes(self, count: int) -> Sequence[int]:
        """How many of `count` inputs each starred name takes. By default one takes the rest."""
        starred = sum(name.startswith("*") for name in self.inputs)
        return [count - len(self.inputs) + 1] * starred

    # The rest is for built-in operators.

    out_casting: ClassVar[Casting] = "same_kind"
    casts_into_out: ClassVar[bool] = False  # its kernels take a result of any dtype
    broadcasts: ClassVar[bool] = True  # so a gradient may be larger than its input
    gives_scalars: ClassVar[bool] = False  # NumPy would, in place of a 0-d result
    writes_once: ClassVar[bool] = False  # its kernels write parts that do not meet
    keeps_format: ClassVar[bool] = False  # an input that is channels-last makes the result so
    has_effect: ClassVar[bool] = False  # so each use runs on each call, read or not
    reason = "stores its result"  # why a kernel of it that only copies is needed
    destination: Device | None = None  # where it runs, if its inputs do not decide that
    expands: ClassVar[bool] = False
    has_static_kernels: ClassVar[bool] = (
        False  # its kernels run as they are, whatever the inputs hold
    )

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.expands = cls.expand is not Operator.expand
        reads_values = any(DepType.HOST_VALUE in need for need in cls.needs.values())
        cls.has_static_kernels = cls.kernels is not Operator.kernels and not reads_values
        if unknown := set(cls.needs) - {..., *(name.lstrip("*") for name in cls.inputs)}:
            raise TypeError(f"{cls.name}: `needs` names {unknown}, which are not in {cls.inputs}")
        if not cls.__module__.startswith("mgbcore."):
            values = {name for name, value in vars(cls).items() if not callable(value)}
            _check_attributes(cls.name, values - {"expands", "has_static_kernels"})
        elif not abstract:
            registry[cls.name] = cls

    @cached_property
    def _identity(self) -> Hashable:
        """Equal for two operators only if they compute the same thing."""
        state = object.__getstate__(self)  # its dict, and any slots
        own: Any = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
        parts: Any = type(self), *own, *map(identity, own.values())
        try:
            hash(parts)
        except TypeError:
            return object()
        return cast(Hashable, parts)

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
        """Those of the inputs that have this need, which the default ones do not."""
        needs = self.dependencies(count) if self.needs else ()
        return [position for position, own in enumerate(needs) if need in own]

    def coerce(self, *operands: ArrayLike) -> Iterable[Tensor]:
        """Makes tensors of the operands, where some are not."""
        return map(as_tensor, operands)

    def infer_value(self, *inputs: Spec) -> NDArray[Any] | None:
        """The result, if it follows from the inputs' shapes."""
        return None

    def bind(self, *values: NDArray[Any]) -> "Operator | None":
        """The operator with the values of its HOST_VALUE inputs as parameters, if it has a form."""
        return None

    def plan_key(self, *values: NDArray[Any]) -> Hashable:
        """Equal for values of the HOST_VALUE inputs that one plan should serve."""
        return tuple((value.shape, value.tobytes()) for value in values)

    def shortcut(self, *inputs: Value) -> Shortcut:
        return None

    def shape_source(self, *inputs: Value) -> Value | None:
        """The tensor whose shape it was given as its target, if there is one."""
        return None

    def device_for(self, *inputs: Device) -> Device:
        """The device rule. It runs beside the first operand on a GPU, and the others go there."""
        read = (inputs[position] for position in self.read_positions(len(inputs)))
        return self.destination or next((device for device in read if device is not CPU), CPU)

    def read_positions(self, count: int) -> Sequence[int]:
        """Those of the inputs whose elements its kernels read."""
        return self.positions(DepType.DEV_VALUE, count) if self.needs else range(count)

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """Those whose format counts, if it `keeps_format`."""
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
        return may_be_equal(result, out)


_READS = DepType.DEV_VALUE | DepType.HOST_VALUE
_RUNS_PRODUCER = DepType.DEV_VALUE | DepType.DEV_COMP_ORDER
_OVERRIDABLE = {"name", "inputs", "needs", "reason"}
_RESERVED = {name for name in vars(Operator) if name[0] != "_"} - _OVERRIDABLE | {"view_of"}


def _check_attributes(name: str, attributes: Iterable[str]) -> None:
    if taken := _RESERVED.intersection(attributes):
        raise TypeError(f"{name}: Operator uses the names {sorted(taken)}; choose others")


def _compute_into(
    operator: Operator, layouts: list[TensorLayout], target: Tensor, *sources: Tensor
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


is_channels_last = rules.is_channels_last


def _may_be_channels_last(x: Value) -> bool:
    if x.layout is not None:
        return is_channels_last(x.layout)
    return not x.is_contiguous and len(x.spec.shape) in rules.CHANNELS_LAST


def channels_last(spec: Spec) -> TensorLayout:
    return rules.dense(spec.shape, spec.dtype, rules.CHANNELS_LAST[len(spec.shape)])


def check_cast(name: str, source: DType, target: DType, casting: Casting) -> None:
    if casting != "unsafe" and not np.can_cast(source, target, casting):
        raise TypeError(f"{name}: the rule '{casting}' does not allow casting {source} to {target}")


def check_target(name: str, target: TensorLayout) -> None:
    if not target.is_non_overlapping:
        raise ValueError(f"{name}: a target's elements must not share memory, got {target}")
