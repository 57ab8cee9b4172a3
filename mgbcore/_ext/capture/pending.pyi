from enum import IntFlag
from typing import Any, Self, final

from mgbcore._errors import Site
from mgbcore._ext.capture.signatures import Signature
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.kernels.device import Device

class Kind(IntFlag):
    ARRAY = 0
    MEMMAP = 1
    SCALAR = 2
    NUMBER = 3
    TENSOR = 4
    TENSOR_SCALAR = 5

@final
class Value: ...

@final
class DeferredCall: ...

@final
class Operand:
    @property
    def layout(self) -> TensorLayout: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def is_writable(self) -> bool: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def is_small(self) -> bool: ...
    @property
    def tensor(self) -> Tensor | None: ...

@final
class Result:
    def __new__(
        cls,
        kind: Kind,
        layout: TensorLayout,
        device: Device | None,
        is_writable: bool = True,
        viewed: int = -1,
        offset: int = 0,
        is_operand: bool = False,
    ) -> Self: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def layout(self) -> TensorLayout: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def viewed(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def is_writable(self) -> bool: ...
    @property
    def is_operand(self) -> bool: ...

@final
class Description:
    refusal: Exception | None
    doubt: str | None
    structure: tuple[Any, ...]
    written: tuple[int, ...]
    writes_all: bool
    flows: tuple[tuple[int, ...], ...]
    draws: tuple[Any, ...]
    operator_count: int
    may_fail: bool
    has_effect: bool
    is_inexact: bool
    calls_numpy: bool
    is_by_vector: bool
    suits_bands: bool
    is_product: bool
    would_wake_blas: bool
    outgrows_operands: bool
    is_costly: bool
    is_blank: bool
    def __new__(cls, signature: Signature) -> Self: ...
    def find_form(self, results: list[Any], has_shapes: bool) -> None: ...
    def for_shapes(
        self,
        layouts: tuple[TensorLayout, ...],
        lengths: Any,
        sizes: Any,
        results: tuple[Result, ...],
        size: int,
        saving: float,
    ) -> Description: ...
    @property
    def results(self) -> tuple[Result, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def saving(self) -> float: ...
    @property
    def sizes(self) -> Any: ...
    @property
    def signature(self) -> Signature: ...
    @property
    def layouts(self) -> tuple[TensorLayout, ...]: ...
    @property
    def lengths(self) -> Any: ...

@final
class Walk:
    @property
    def inputs(self) -> list[Operand]: ...
    def tensors(self) -> list[Tensor]: ...
    def form_key(self) -> bytes: ...
    def shapes(self) -> Any: ...
    def saving(self) -> float: ...
    def end_bytes(self) -> tuple[int, int]: ...
    def listing(
        self,
    ) -> tuple[list[tuple[Description, Site]], list[tuple[int, int, bool, int]]]: ...
