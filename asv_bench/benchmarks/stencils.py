"""Time steps that update a grid from slices of another."""

import numpy as np

import mgbcore as mg

from .workloads import scaled


def diffuse_plane(old, new):
    for _ in range(10):
        neighbours = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]
        new[1:-1, 1:-1] = old[1:-1, 1:-1] * 0.5 + neighbours * 0.125
        old, new = new, old


def diffuse_volume(old, new):
    for _ in range(10):
        middle = old[1:-1, 1:-1, 1:-1]
        across = old[1:-1, 1:-1, 2:] + old[1:-1, 1:-1, :-2]
        down = old[1:-1, 2:, 1:-1] + old[1:-1, :-2, 1:-1]
        deep = old[2:, 1:-1, 1:-1] + old[:-2, 1:-1, 1:-1]
        new[1:-1, 1:-1, 1:-1] = middle + (across + down + deep - 6 * middle) * 0.1
        old, new = new, old


# name: (function, the grid's shape)
CASES = {
    "small_plane": (diffuse_plane, (150, 150)),
    "plane": (diffuse_plane, (700, 700)),
    "large_plane": (diffuse_plane, (2500, 2500)),
    "volume": (diffuse_volume, (120, 120, 120)),
}


class Stencils:
    params = (list(CASES), ["compiled", "plain"])
    param_names = ("case", "form")

    def setup(self, case, form):
        function, shape = CASES[case]
        self.function = mg.compile(function) if form == "compiled" else function
        self.grids = np.random.default_rng(0).random((2, *scaled(shape)))
        self.function(*self.grids)

    def time_steps(self, case, form):
        self.function(*self.grids)
