"""The fixed cost of a call, which is all that per-sample code pays."""

import os
from unittest import mock

import numpy as np

import mgbcore as mg

from .workloads import SMALL_CALLS, small_arrays, ten_operators


class Eager:
    params = tuple(SMALL_CALLS)
    param_names = ("call",)

    def setup(self, call):
        self.function = SMALL_CALLS[call]
        self.tensors = list(map(mg.asarray, small_arrays()))

    def time_call(self, call):
        self.function(*self.tensors)


class Compiled:
    def setup(self):
        self.compiled, self.arrays = mg.compile(ten_operators), small_arrays()
        self.program = mg.trace(ten_operators, *self.arrays).compile()
        self.compiled(*self.arrays)
        self.program(*self.arrays)

    def time_ten_operators(self):
        self.compiled(*self.arrays)

    def time_ten_operators_as_a_program(self):
        self.program(*self.arrays)


def chain_of(steps, x):
    for _ in range(steps):
        x = x * x
    return x


class Recording:
    """The cost of recording a step is the slope between the two lengths."""

    params = (1, 101)
    param_names = ("steps",)

    def setup(self, steps):
        with mock.patch.dict(os.environ, MGBCORE_RECORD="always"):
            self.compiled = mg.compile(chain_of)
        self.x = np.ones(16, np.float32)
        for _ in range(3):
            self.compiled(steps, self.x)

    def time_call(self, steps):
        self.compiled(steps, self.x)
