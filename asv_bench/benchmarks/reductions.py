import mgbcore as mg

from .workloads import random_array, scaled

# name: (shape, axis)
AXES = {
    "all": ((4096, 4096), None),
    "rows": ((4096, 4096), 1),
    "columns": ((4096, 4096), 0),
    "short rows": ((4_000_000, 3), 1),
    "few columns": ((4_000_000, 3), 0),
}


class Reduce:
    params = (("sum", "max", "argmax", "var"), tuple(AXES))
    param_names = ("function", "axes")

    def setup(self, function, axes):
        shape, self.axis = AXES[axes]
        self.x = mg.asarray(random_array(scaled(shape)))

    def time_reduce(self, function, axes):
        getattr(mg, function)(self.x, axis=self.axis)
