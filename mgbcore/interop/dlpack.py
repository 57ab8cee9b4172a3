"""The producer's side of DLPack, and the CUDA array interface."""

from typing import Any

from mgbcore._ext.core.dlpack import dlpack_device, export_dlpack
from mgbcore._ext.core.tensor import Tensor
from mgbcore.kernels.device import CPU
from mgbcore.ops import copies

_HOST = (1, 0)


def to_dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """A DLPack capsule: versioned if the consumer names a version, and legacy otherwise."""
    is_moved = dl_device is not None and tuple(dl_device) != dlpack_device(self)
    if is_moved and (tuple(dl_device or ()) != _HOST or copy is False):
        raise BufferError(f"__dlpack__: the tensor is on {dlpack_device(self)}, not {dl_device}")
    if is_moved:
        self, copy = self.to_device(CPU), False
    _check_stream(self, stream)
    versioned = max_version is not None and max_version[0] >= 1
    obstacle = _obstacle(self, versioned)
    if obstacle and copy is False:
        raise BufferError(f"__dlpack__: copy=False cannot be met, as {obstacle}")
    exported = copies.copy(self, "K") if obstacle or copy else self
    if exported.device is not CPU:
        from mgbcore.backends.cuda import exchange

        exchange.lend(exported, exchange.LEGACY_STREAM if stream is None else stream)
    return export_dlpack(exported, versioned, is_moved or exported is not self)


def _check_stream(tensor: Tensor, stream: Any) -> None:
    if stream is not None and tensor.device is CPU:
        raise ValueError(f"__dlpack__: a CPU tensor has no streams, got {stream!r}")
    if stream is not None and not (isinstance(stream, int) and (stream == -1 or stream > 0)):
        raise ValueError(f"__dlpack__: a CUDA stream is -1, 1, 2 or a handle; got {stream!r}")


def _obstacle(tensor: Tensor, versioned: bool) -> str | None:
    """Why the tensor's own memory must not be handed out, if it must not."""
    if tensor.layout.span[0] < 0:
        return "negative strides abort some consumers"
    if not versioned and not tensor._writable:
        return "a legacy capsule cannot mark memory as read-only"
    return None


def cuda_array_interface(self: Tensor) -> dict[str, Any]:
    if self.device is CPU or self._is_traced:
        raise AttributeError("only a tensor in a GPU's memory has a __cuda_array_interface__")
    from mgbcore.backends.cuda import exchange

    exchange.lend(self, None)
    return {
        "version": 3,
        "shape": self.shape,
        "typestr": self.dtype.str,
        "strides": None if self.layout.is_contiguous else self.strides,
        "data": (self._address if self.size else 0, not self._writable),
        "stream": exchange.LEGACY_STREAM,
    }
