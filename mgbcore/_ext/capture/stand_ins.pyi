from typing import Any, final

from typing_extensions import disjoint_base

from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.twins.watcher import Watcher

CAN_BECOME_REAL: bool

@disjoint_base
class Keeper(Watcher): ...

@final
class Variable: ...

# To Python a stand-in is the array that it stands for, so its class has no type of its own.
StandIn: Any
TensorStandIn: Any

def view_of(
    viewed: Any, layout: TensorLayout, offset: int = 0, kind: Kind | None = None
) -> Any: ...
def is_pending(value: Any) -> bool: ...
def is_writable(stand_in: Any) -> bool: ...
def kind_of(stand_in: Any) -> Kind: ...
def exposed(value: Any) -> Any: ...
