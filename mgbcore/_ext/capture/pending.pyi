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
    results: tuple[Result, ...]
    written: tuple[int, ...]
    writes_all: bool
    flows: tuple[tuple[int, ...], ...]
    draws: tuple[Any, ...]
    size: int
    operator_count: int
    saving: float
    may_fail: bool
    is_inexact: bool
    calls_numpy: bool
    is_by_vector: bool
    is_costly: bool
    is_blank: bool
    def __new__(
        cls, signature: Signature, layouts: tuple[TensorLayout, ...], lengths: Any
    ) -> Self: ...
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
    @property
    def offsets(self) -> list[int]: ...
    def tensors(self) -> list[Tensor]: ...
    def listing(
        self,
    ) -> tuple[
        list[tuple[Description, Site]], list[tuple[int, int, bool, int]], list[TensorLayout]
    ]: ...
