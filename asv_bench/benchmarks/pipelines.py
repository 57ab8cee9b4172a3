import mgbcore as mg

from .workloads import PIPELINES


class _Compiled:
    """What is tracked of each pipeline. asv skips a class whose name starts with an underscore."""

    param_names = ("pipeline",)

    def prepare(self, function, arrays):
        self.function, self.arrays, self.compiled = function, arrays, mg.compile(function)
        self.plan = self.compiled.plan(*arrays)

    def time_call(self, pipeline):
        self.compiled(*self.arrays)

    def track_arena_bytes(self, pipeline):
        return self.plan.arena_bytes

    track_arena_bytes.unit = "bytes"

    def track_steps(self, pipeline):
        return len(self.plan.steps)

    track_steps.unit = "steps"


class Pipeline(_Compiled):
    params = tuple(PIPELINES)

    def setup(self, pipeline):
        make, function = PIPELINES[pipeline]
        self.prepare(function, make())

    def time_trace_and_plan(self, pipeline):
        mg.compile(self.function).plan(*self.arrays)
