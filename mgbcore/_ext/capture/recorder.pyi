from typing import Any

from typing_extensions import disjoint_base

from mgbcore._ext.capture.ledger import Ledger

@disjoint_base
class Recorder(Ledger):
    records_all: bool
    insists: bool
    may_round: bool
    refusal: Any
    @property
    def smallest(self) -> int: ...
    @property
    def calls_recorded(self) -> int: ...
    @property
    def writes_to_out(self) -> bool: ...
    def defer_only_large_work(self) -> None: ...
    def hold_writes(self) -> None: ...
    def make_held_writes(self, reason: Any) -> None: ...
