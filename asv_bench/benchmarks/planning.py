import itertools
import os
from unittest import mock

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

    def time_trace_and_plan(self, width):
        mg.compile(twenty_operators).plan(self.images[:, :224])

    def time_trace(self, width):
        mg.trace(twenty_operators, mg.Spec((8, None, width, 3), np.uint8))

    def track_arena_bytes(self, width):
        return self.program.plan(self.images).arena_bytes

    track_arena_bytes.unit = "bytes"

    def track_steps(self, width):
        return len(self.program.plan(self.images).steps)

    track_steps.unit = "steps"


def centred_rows(x):
    kept = x[x[:, 0] > 0.5]
    return ((kept - kept.mean(0)) * 2).T.copy()


class NewShape:
    """The cost of a new shape is the difference between `time_new` and `time_same`."""

    params = (["small", "large", "count after a mask"], ["compile", "program"])
    param_names = ("case", "through")

    def setup(self, case, through):
        # There are more shapes than a function keeps plans for.
        if case == "count after a mask":
            function, spec = centred_rows, mg.Spec((None, 4), np.float32)
            rows = np.arange(12_000, dtype=np.float32)[:, None] * np.ones(4, np.float32)
            arguments = [count - rows for count in range(5000, 5000 + scaled(600))]
        else:
            width = 16 if case == "small" else 224
            function, spec = twenty_operators, mg.Spec((8, None, width, 3), np.uint8)
            images = np.zeros((8, 1100, width, 3), np.uint8)
            arguments = [images[:, :height] for height in range(200, 200 + scaled(900))]
        with mock.patch.dict(os.environ, MGBCORE_RECORD="always"):  # or it might step aside
            compiled = mg.compile(function)
        built = compiled if through == "compile" else mg.trace(function, spec).compile()
        # To run the images would take so long that the noise would hide the planning.
        self.call = built if function is centred_rows else built.plan
        for x in arguments:
            self.call(x)
        self.same, self.changing = arguments[len(arguments) // 2], itertools.cycle(arguments)

    def time_new(self, case, through):
        self.call(next(self.changing))

    def time_same(self, case, through):
        self.call(self.same)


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
