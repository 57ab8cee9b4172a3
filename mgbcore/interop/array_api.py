"""What the Array API standard asks of a namespace, beyond its functions."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from mgbcore._ext.core.dtypes import DTYPE_NAMES
from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.backend import available_devices
from mgbcore.kernels.device import CPU, Device, as_device
from mgbcore.kernels.expression import DType

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_MAX_AXES = 32
_STANDARD_DTYPES = [name for name in DTYPE_NAMES if name not in ("float16", "bfloat16")]


def namespace_of(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(f"__array_namespace__: the versions are {VERSIONS}, got {api_version!r}")
    return sys.modules["mgbcore"]


class NamespaceInfo:
    """The standard's inspection functions. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _MAX_AXES,
        }

    def default_device(self) -> Device:
        return CPU

    def devices(self) -> tuple[Device, ...]:
        """The CPU, and the default stream of each GPU."""
        return available_devices()

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        as_device(device)
        kinds = "real floating", "complex floating", "integral", "indexing"
        return dict(
            zip(kinds, map(np.dtype, ("float64", "complex128", "int64", "int64")), strict=True)
        )

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        as_device(device)
        dtypes = map(np.dtype, _STANDARD_DTYPES)
        return {x.name: x for x in dtypes if kind is None or np.isdtype(x, kind)}
