"""`Operator`: the class that users subclass to add an operator."""

import re
from collections.abc import Hashable, Mapping, Sequence
from enum import Flag, auto
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias, cast

from numpy.typing import NDArray

from mgbcore._ext.core.tensor import Tensor, methods
from mgbcore._ext.core.trees import identity
from mgbcore.dispatch.spec import Spec

ArrayLike: TypeAlias = Any  # whatever `asarray` takes
Axes: TypeAlias = int | Sequence[int]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Gradients: TypeAlias = Sequence[Tensor | None]


class DepType(Flag):
    """What an operator needs of an input before it can run."""

    DEV_VALUE = auto()  # its elements
    HOST_VALUE = auto()  # its elements, in the shape rule
    SHAPE = auto()  # its shape alone, so its producer need not run
    DEV_COMP_ORDER = auto()  # that its producer has run
    HOST_VALUE_DYNOUT = auto()  # with HOST_VALUE: a new value may move the result, and plan nothing
    VALUE_ALLOW_EMPTY = auto()  # with a value: it may have no elements


ANY_VALUE = DepType.DEV_VALUE | DepType.VALUE_ALLOW_EMPTY


class Operator:
    """The one definition of an operator, for eager calls, compiled ones and gradients.

    A subclass defines `expand`, or `infer` and `compute`, and may define `gradient`. An instance
    holds the parameters, never changes, and is called with the input tensors.
    """

    name: ClassVar[str]
    inputs: ClassVar[tuple[str, ...]] = ("*inputs",)  # a star marks a group of any size
    needs: ClassVar[Mapping[Any, DepType]] = {}  # by input name, or `...` for all the others

    def __call__(self, *inputs: ArrayLike) -> Tensor:
        result: Tensor = methods["_call_operator"](self, *inputs)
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

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        if unknown := set(cls.needs) - {..., *(name.lstrip("*") for name in cls.inputs)}:
            raise TypeError(f"{cls.name}: `needs` names {unknown}, which are not in {cls.inputs}")

    @cached_property
    def _identity(self) -> Hashable:
        """A cache key that is equal for two operators only if they compute the same thing."""
        state = object.__getstate__(self)  # its dict, and any slots
        own: Any = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
        parts: Any = type(self), *own, *map(identity, own.values())
        try:
            hash(parts)
        except TypeError:
            return object()
        return cast(Hashable, parts)
