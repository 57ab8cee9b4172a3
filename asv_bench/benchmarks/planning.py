import itertools

import numpy as np

import mgbcore as mg

from .workloads import scaled, twenty_operators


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

    def time_trace(self, width):
        mg.trace(twenty_operators, mg.Spec((8, None, width, 3), np.uint8))

    def time_new_shape(self, width):
        self.program.plan(self.images[:, : next(self.heights)])

    def track_arena_bytes(self, width):
        return self.program.plan(self.images).arena_bytes

    track_arena_bytes.unit = "bytes"

    def track_steps(self, width):
        return len(self.program.plan(self.images).steps)

    track_steps.unit = "steps"


class Chain:
    params = (10_000, 100_000)
    param_names = ("operators",)
    number, repeat = 1, 2

    def time_compile(self, operators):
        def chain(x):
            for _ in range(scaled(operators) // 2):
                x = x * 0.5 + 1
            return x

        x = np.ones(100)
        mg.trace(chain, x).compile().plan(x)
