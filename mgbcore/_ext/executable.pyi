from collections.abc import Callable
from typing import Self, final

from mgbcore._errors import Site
from mgbcore._ext.arenas import Arenas
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.steps import KernelRun
from mgbcore._ext.tensor import Tensor

@final
class HostStep:
    def __new__(
        cls,
        function: Callable[..., object],
        operands: list[tuple[int, int, TensorLayout]],
        binds: int | None,
        site: Site,
    ) -> Self: ...

@final
class Executable:
    def __new__(
        cls,
        inputs: list[TensorLayout],
        constants: list[Tensor],
        results: list[TensorLayout],
        arena_bytes: int,
        bound_slots: int,
        stages: list[KernelRun | HostStep],
        arenas: Arenas,
    ) -> Self: ...
    def run(self, inputs: list[Tensor], outs: list[Tensor] | None) -> list[Tensor]: ...
