from mgbcore._ext.layout import TensorLayout

def compose(
    view: TensorLayout, offset: int, stored: TensorLayout, source: TensorLayout
) -> tuple[TensorLayout, int] | None: ...
