import os
import statistics
import time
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


def extra_microseconds(function, arguments):
    """How much longer the first call with each argument takes than the second, as a median."""
    for x in arguments:  # there are more of them than a function keeps plans for
        function(x)
    extras = []
    for x in arguments:
        start = time.perf_counter()
        function(x)
        middle = time.perf_counter()
        function(x)
        extras.append((middle - start) - (time.perf_counter() - middle))
    return 1e6 * statistics.median(extras)


class NewShape:
    params = ("compile", "program")
    param_names = ("through",)
    unit = "microseconds"

    def built(self, through, function, spec):
        if through == "compile":
            with mock.patch.dict(os.environ, MGBCORE_RECORD="always"):  # or it might step aside
                return mg.compile(function)
        return mg.trace(function, spec).compile()

    def images(self, through, width):
        images = np.zeros((8, 1100, width, 3), np.uint8)
        function = self.built(through, twenty_operators, mg.Spec((8, None, width, 3), np.uint8))
        return function, [images[:, :height] for height in range(200, 200 + scaled(900))]

    def track_small(self, through):
        return extra_microseconds(*self.images(through, 16))

    def track_large(self, through):
        """Running would take so long that its noise would hide the planning."""
        function, arguments = self.images(through, 224)
        return extra_microseconds(function.plan, arguments)

    def track_count_after_a_mask(self, through):
        counts = range(5000, 5000 + 7 * scaled(600), 7)
        flags = [np.arange(12_000)[:, None] < count for count in counts]
        function = self.built(through, centred_rows, mg.Spec((None, 4), np.float32))
        return extra_microseconds(function, [x * np.ones(4, np.float32) for x in flags])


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
