from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, final

from mgbcore._ext.call.steps import HostStep, KernelRun
from mgbcore._ext.core.cache import BoundedCache
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor

active_trace: ContextVar[Any]

@final
class PreparedCall:
    def __new__(
        cls, result: TensorLayout, segments: list[KernelRun | HostStep], overwritable: int
    ) -> Self: ...

@final
class Dispatcher:
    def __new__(
        cls,
        prepare: Callable[..., PreparedCall],
        interpret: Callable[..., Tensor],
        settle: Callable[..., object],
        maxsize: int,
    ) -> Self: ...
    @property
    def cache(self) -> BoundedCache: ...
    def __call__(self, operator: object, /, *inputs: object, out: object = None) -> Tensor: ...
    def run_kernels(
        self, operator: object, inputs: tuple[Tensor, ...], out: Tensor | None
    ) -> Tensor: ...
