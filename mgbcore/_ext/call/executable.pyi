from collections.abc import Sequence
from typing import Self, final

from mgbcore._ext.call.arenas import Arenas
from mgbcore._ext.call.steps import HostStep, KernelRun
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor

@final
class Executable:
    def __new__(
        cls,
        inputs: list[TensorLayout],
        constants: list[Tensor],
        results: Sequence[tuple[TensorLayout, object]],
        arena_sizes: Sequence[tuple[int, object, bool]],
        bound_slots: int,
        segments: list[KernelRun | HostStep],
        arenas: Arenas,
    ) -> Self: ...
    def run(self, inputs: list[Tensor], outs: list[Tensor] | None) -> list[Tensor]: ...
    def indirect_results(self, inputs: list[Tensor], outs: list[Tensor]) -> tuple[int, ...]: ...
    def run_into(
        self, inputs: list[Tensor], targets: list[Tensor], hazards: list[dict[int, bool]]
    ) -> list[Tensor] | None: ...
