"""Ufuncs that the Array API standard lacks, and that are here so that NumPy code traces."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.ops.elementwise.arithmetic import sign, trunc
from mgbcore.ops.elementwise.base import Ufunc
from mgbcore.ops.elementwise.selection import Winner


class Fabs(Ufunc):
    ufunc = np.fabs

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [sign(inputs[0])]


class Fmod(Ufunc):
    ufunc = np.fmod

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        return [1, -trunc(x1 / x2)]


class Fmax(Winner):
    ufunc = np.fmax


class Fmin(Winner):
    ufunc = np.fmin


class Exp2(Ufunc):
    ufunc = np.exp2

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [result * math.log(2)]


class Cbrt(Ufunc):
    ufunc = np.cbrt

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [1 / (3 * result * result)]


class Radians(Ufunc):
    ufunc: ClassVar[np.ufunc] = np.radians

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [math.pi / 180]


class Deg2rad(Radians):
    ufunc = np.deg2rad


class Degrees(Ufunc):
    ufunc: ClassVar[np.ufunc] = np.degrees

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [180 / math.pi]


class Rad2deg(Degrees):
    ufunc = np.rad2deg
