"""What an operator is, and the registry of all of them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore._ext.trees import identity
from mgbcore.device.expression import DType, Region
from mgbcore.device.kernels import Kernel

ArrayLike: TypeAlias = Any  # whatever `asarray` takes
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Sequence[int]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

registry: "dict[str, type[Operator]]" = {}


class Spec(NamedTuple):
    """What a shape rule knows of a tensor. It leaves out strides, which never change a result."""

    shape: Shape
    dtype: DType


class Operator:
    """The one definition of an operator, used by eager calls and by graphs alike.

    An instance holds the parameters and never changes. Tensors are passed to the rules.
    A class that only serves as a base is declared with `abstract=True`.
    """

    name: ClassVar[str]
    out_casting: ClassVar[Casting] = "same_kind"
    casts_into_out: ClassVar[bool] = False  # its kernels take a result of any dtype

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        if not abstract:
            registry[cls.name] = cls

    @cached_property
    def identity(self) -> Hashable:
        """Equal for two operators exactly when they compute the same thing."""
        parts: tuple[object, ...] = (type(self), *map(identity, vars(self).values()))
        return parts

    def coerce(self, *operands: ArrayLike) -> Iterable[Tensor]:
        """Makes tensors of the operands, where some are not."""
        return map(as_tensor, operands)

    def infer(self, *inputs: Spec) -> Spec:
        """The shape and dtype rule. All validation happens here."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        """The format rule: the dense layout of a new result."""
        return TensorLayout(result.shape, result.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        """The kernels that, run in order, write the result."""
        raise NotImplementedError(f"{self.name} has no kernel")

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        result = self.infer(*(Spec(layout.shape, layout.dtype) for layout in inputs))
        return self.arrange(result, *inputs)

    def check_out(self, result: TensorLayout, out: TensorLayout) -> None:
        """Raises unless the result may be written to `out`."""
        if not self.fits(result.shape, out.shape):
            raise ValueError(
                f"{self.name}: a result of shape {result.shape} does not fit "
                f"a target of shape {out.shape}"
            )
        check_cast(self.name, result.dtype, out.dtype, self.out_casting)
        check_target(self.name, out)

    def fits(self, result: Shape, out: Shape) -> bool:
        return result == out


def check_cast(name: str, source: DType, target: DType, casting: Casting) -> None:
    if casting != "unsafe" and not np.can_cast(source, target, casting):
        raise TypeError(f"{name}: the rule '{casting}' does not allow casting {source} to {target}")


def check_target(name: str, target: TensorLayout) -> None:
    if not target.is_non_overlapping:
        raise ValueError(f"{name}: a target's elements must not share memory, got {target}")


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    lengths = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(lengths) - len(shape)):
            if lengths[axis] == 1:
                lengths[axis] = length
            elif length not in (1, lengths[axis]):
                listed = " and ".join(map(str, shapes))
                raise ValueError(f"{name}: shapes {listed} do not broadcast together")
    return tuple(lengths)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(length in (1, goal) for length, goal in pairs)
