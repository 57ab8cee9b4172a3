from typing_extensions import disjoint_base

from mgbcore._ext.call.executable import Executable

@disjoint_base
class Repeatable:
    def __init__(
        self, recording: int, is_inexact: bool, saving: float, losses: tuple[float, float]
    ) -> None: ...
    @property
    def recording(self) -> int: ...
    @property
    def is_inexact(self) -> bool: ...
    @property
    def saving(self) -> float: ...
    def repeat_with(
        self,
        executable: Executable,
        hazards: list[dict[int, bool]],
        result_count: int,
        target_count: int,
    ) -> None: ...
