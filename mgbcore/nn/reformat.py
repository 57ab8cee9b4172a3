"""Gives the result of an expansion the format of the images that it was made from."""

from collections.abc import Sequence
from typing import ClassVar

from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Kernel, Map
from mgbcore.ops.apply import apply
from mgbcore.ops.operator import DepType, Gradients, Operator
from mgbcore.ops.spec import Spec


class InFormatOf(Operator):
    inputs = ("x", "like")
    needs: ClassVar = {"like": DepType.SHAPE}
    keeps_format = True
    broadcasts = False
    reason = "keeps the images' format"

    def infer(self, *inputs: Spec) -> Spec:
        return inputs[0]

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        return super().arrange(result, inputs[1])

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, inputs[0])]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


def in_format_of(x: Tensor, like: Tensor) -> Tensor:
    if (
        x._has_layout
        and like._has_layout
        and x.layout == InFormatOf().result_layout(x.layout, like.layout)
    ):
        return x
    return apply(InFormatOf(), x, like)
