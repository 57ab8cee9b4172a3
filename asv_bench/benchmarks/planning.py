import itertools

import numpy as np

import mgbcore as mg

from .workloads import twenty_operators


class TwentyOperators:
    # The wider images are large enough for bands.
    params = (16, 224)
    param_names = ("width",)

    def setup(self, width):
        self.images = np.empty((8, 600, width, 3), np.uint8)
        self.program = mg.trace(twenty_operators, mg.Spec((8, None, width, 3), np.uint8)).compile()
        # More heights than the program keeps plans for.
        self.heights = itertools.cycle(range(200, 600))

    def time_trace_and_plan(self, width):
        mg.compile(twenty_operators).plan(self.images[:, :224])

    def time_new_shape(self, width):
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
