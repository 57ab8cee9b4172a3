"""The producer's side of the DLPack protocol."""

from typing import Any

from mgbcore._ext.dlpack import CPU_DEVICE, export_dlpack
from mgbcore._ext.tensor import Tensor
from mgbcore.ops import copies


def to_dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """A DLPack capsule: versioned if the consumer names a version, and legacy otherwise."""
    if stream is not None:
        raise ValueError(f"__dlpack__: a CPU tensor has no streams, got {stream!r}")
    if dl_device is not None and tuple(dl_device) != CPU_DEVICE:
        raise BufferError(f"__dlpack__: the tensor is on device {CPU_DEVICE}, not {dl_device}")
    versioned = max_version is not None and max_version[0] >= 1
    obstacle = _obstacle(self, versioned)
    if obstacle and copy is False:
        raise BufferError(f"__dlpack__: copy=False cannot be met, as {obstacle}")
    is_copy = bool(obstacle or copy)
    return export_dlpack(copies.copy(self, "K") if is_copy else self, versioned, is_copy)


def _obstacle(tensor: Tensor, versioned: bool) -> str | None:
    """Why the tensor's own memory must not be handed out, if it must not."""
    if tensor.layout.span[0] < 0:
        return "negative strides abort some consumers"
    if not versioned and not tensor._writable:
        return "a legacy capsule cannot mark memory as read-only"
    return None


def dlpack_device(self: Tensor) -> tuple[int, int]:
    return CPU_DEVICE
