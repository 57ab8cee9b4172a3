"""Makes the values that an operator's shape rule reads part of the operator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, DepType
from mgbcore.dispatch.spec import Spec, spec_with_value

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class _Bound(Builtin, abstract=True):
    """Holds the values of the HOST_VALUE inputs of an operator that does not define `bind`."""

    operator: Builtin
    values: dict[int, NDArray[Any]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.operator.name)

    def dependencies(self, count: int) -> list[DepType]:
        return without(self.operator.dependencies(count + len(self.values)), list(self.values))

    def read_positions(self, count: int) -> Sequence[int]:
        return [i for i, need in enumerate(self.dependencies(count)) if DepType.DEV_VALUE in need]

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        return derive(Builtin.result_layout, self, *inputs)

    def infer(self, *inputs: Spec) -> Spec:
        specs = list(inputs)
        for position, value in self.values.items():
            specs.insert(position, spec_with_value(value))
        return self.operator.checked_spec(*specs)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        arrays = list(inputs)
        for position, value in self.values.items():
            arrays.insert(position, value)
        return self.operator.compute(*arrays)


def bound(operator: Builtin, positions: list[int], values: list[NDArray[Any]]) -> Builtin:
    """The operator with these values for its inputs at `positions`, which it no longer takes."""
    frozen = [derive(_frozen, value) for value in values]
    return operator.bind(*frozen) or _Bound(operator, dict(zip(positions, frozen, strict=True)))


def _frozen(value: NDArray[Any]) -> NDArray[Any]:
    copy = value.copy()
    copy.flags.writeable = False
    return copy


def without(items: Sequence[_Item], positions: list[int]) -> list[_Item]:
    return [item for position, item in enumerate(items) if position not in positions]
