"""Pickles a tensor as its bytes in memory order, which protocol 5 passes on without a copy.

Stored pickles name the `restore` functions and rely on their arguments, so neither may change.
"""

import copyreg
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core import axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import named_dtype
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.spec import Shape
from mgbcore.ops.copies import ascontiguous


def reduce_tensor(self: Tensor) -> tuple[Any, ...]:
    order = axes.kept_order(self.layout)
    stored = ascontiguous(self.to_device("cpu").transpose(order)).numpy()
    content = stored.reshape(-1).view(np.uint8)
    return restore_tensor, (content, self.dtype.name, stored.shape, order, self.device.name)


def restore_tensor(
    content: NDArray[np.uint8], dtype: str, shape: Shape, order: Shape, device: str
) -> Tensor:
    stored = content.view(named_dtype(dtype)).reshape(shape)
    return as_tensor(stored.transpose(np.argsort(order))).to_device(device)


def restore_layout(shape: Shape, dtype: str, stride: Shape) -> TensorLayout:
    return TensorLayout(shape, named_dtype(dtype), stride)


copyreg.pickle(TensorLayout, lambda x: (restore_layout, (tuple(x.shape), x.dtype.name, x.stride)))
