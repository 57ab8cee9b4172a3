import mgbcore as mg

from .workloads import PIPELINES


class Pipeline:
    params = tuple(PIPELINES)
    param_names = ("pipeline",)

    def setup(self, pipeline):
        make, self.function = PIPELINES[pipeline]
        self.arrays, self.compiled = make(), mg.compile(self.function)
        self.plan = self.compiled.plan(*self.arrays)

    def time_call(self, pipeline):
        self.compiled(*self.arrays)

    def time_trace_and_plan(self, pipeline):
        mg.compile(self.function).plan(*self.arrays)

    def track_arena_bytes(self, pipeline):
        return self.plan.arena_bytes

    track_arena_bytes.unit = "bytes"

    def track_steps(self, pipeline):
        return len(self.plan.steps)

    track_steps.unit = "steps"
