from mgbcore._ext.expression import Region
from mgbcore._ext.layout import TensorLayout

def compose(
    view: TensorLayout, offset: int, stored: TensorLayout, source: TensorLayout
) -> tuple[TensorLayout, int] | None: ...
def seen_through(
    read: Region, stored: TensorLayout, sources: tuple[Region, ...]
) -> dict[Region, Region] | None: ...
