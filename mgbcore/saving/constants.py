"""Packs a graph's constants into one block of bytes, and finds them there again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.dispatch.apply import copy_to_device
from mgbcore.dispatch.spec import distinct_part
from mgbcore.graph.inference import evaluate
from mgbcore.kernels.device import CPU, Device
from mgbcore.ops.copies import Copy
from mgbcore.saving.encoding import dtype_named

_ALIGNMENT = 16  # bytes, the largest item size
_PADDING = np.zeros(_ALIGNMENT, np.uint8)


class ConstantWriter:
    def __init__(self) -> None:
        self.blocks: list[NDArray[np.uint8]] = []  # mostly views of the constants themselves
        self.nbytes = 0
        self._added: dict[int, Tensor] = {}  # by the identity of the entry

    def add(self, constant: Tensor) -> dict[str, Any]:
        """Appends the constant's bytes, and returns the entry that says where they lie."""
        x = _without_gaps(constant if constant.device is CPU else copy_to_device(constant, CPU))
        low, high = (end * x.itemsize for end in x.layout.span)
        entry = {
            "dtype": x.dtype.name,
            "shape": list(x.shape),
            "stride": list(x.layout.stride),
            "offset": self.nbytes - low,
            "device": constant.device.name,
        }
        span = at_address(x._storage, x._address + low, TensorLayout(high - low, "u1"), False, CPU)
        padding = _PADDING[: (low - high) % _ALIGNMENT]
        self.blocks += [span.numpy(), padding]
        self.nbytes += high - low + len(padding)
        self._added[id(entry)] = constant
        return entry

    def written(self, entry: dict[str, Any]) -> Tensor:
        return self._added[id(entry)]

    def joined(self) -> NDArray[np.uint8]:
        return np.concatenate(self.blocks or [_PADDING[:0]])


def _without_gaps(x: Tensor) -> Tensor:
    """Compacts a strided view, so that saving it does not save the rest of its array."""
    distinct = distinct_part(x.layout)
    low, high = distinct.span
    if high - low <= distinct.size:
        return x
    dense = evaluate(Copy(order="K"), [at_address(x._storage, x._address, distinct, False, CPU)])
    return at_address(dense._storage, dense._address, dense.layout.broadcast(x.shape), False, CPU)


class ConstantReader:
    def __init__(self, block: NDArray[np.uint8]) -> None:
        # A pickle's out-of-band buffer may be misaligned.
        self._block = as_tensor(block.copy() if block.ctypes.data % _ALIGNMENT else block)

    def read(self, entry: dict[str, Any]) -> Tensor:
        block, offset, device = self._block, entry["offset"], Device(entry["device"])
        layout = TensorLayout(entry["shape"], dtype_named(entry["dtype"]), entry["stride"])
        item = layout.dtype.itemsize
        low, high = (end * item for end in layout.span)
        if type(offset) is not int or offset % item or not -low <= offset <= block.size - high:
            raise ValueError(
                f"a constant must be aligned, and lie within the {block.size} bytes of constants; "
                f"got {layout} at offset {offset!r}"
            )
        x = at_address(block._storage, block._address + offset, layout, False, CPU)
        if device is CPU:
            return x
        x = copy_to_device(x, device)
        return at_address(x._storage, x._address, x.layout, False, device)
