from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.regions import Region

def compose(
    view: TensorLayout, offset: int, stored: TensorLayout, source: TensorLayout
) -> tuple[TensorLayout, int] | None: ...
def seen_through(
    read: Region, stored: TensorLayout, sources: tuple[Region, ...]
) -> dict[Region, Region] | None: ...
