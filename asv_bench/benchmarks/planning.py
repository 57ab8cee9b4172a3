import itertools

import numpy as np

import mgbcore as mg

from .workloads import twenty_operators


class TwentyOperators:
    def setup(self):
        self.images = np.empty((8, 2000, 224, 3), np.uint8)
        self.program = mg.trace(twenty_operators, mg.Spec((8, None, 224, 3), np.uint8)).compile()
        # More heights than the program keeps plans for.
        self.heights = itertools.cycle(range(200, 2000))

    def time_trace_and_plan(self):
        mg.compile(twenty_operators).plan(self.images[:, :224])

    def time_new_shape(self):
        self.program.plan(self.images[:, : next(self.heights)])


class Chain:
    params = (10_000, 100_000)
    param_names = ("operators",)
    number, repeat = 1, 2

    def time_compile(self, operators):
        def chain(x):
            for _ in range(operators // 2):
                x = x * 0.5 + 1
            return x

        mg.compile(chain).plan(np.ones(100))
