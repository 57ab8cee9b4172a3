import mgbcore as mg

from .workloads import PHOTOS, normalize, random_array


class Normalize:
    def setup(self):
        self.images = random_array(PHOTOS, "u1")
        self.compiled = mg.compile(normalize)
        self.plan = self.compiled.plan(self.images)

    def time_call(self):
        self.compiled(self.images)

    def time_trace_and_plan(self):
        mg.compile(normalize).plan(self.images)

    def track_arena_bytes(self):
        return self.plan.arena_bytes

    track_arena_bytes.unit = "bytes"

    def track_steps(self):
        return len(self.plan.steps)

    track_steps.unit = "steps"
