"""Pixels and points as they really come: with a last axis of a few items."""

import numpy as np

import mgbcore as mg

from .workloads import random_array, scaled

LUMA = np.float32([0.299, 0.587, 0.114])
ROTATION = np.float32([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
IMAGE, POINTS = (1080, 1920, 3), (2_000_000, 3)

# name: (function, its argument's shape)
CASES = {
    "by_channel": (lambda x: (x - LUMA) / LUMA, IMAGE),
    "by_pixel": (lambda x: x * x[..., :1], IMAGE),
    "brightest": (lambda x: x.max(-1), IMAGE),
    "brightest_channel": (lambda x: x.argmax(-1), IMAGE),
    "mean_colour": (lambda x: x.mean((0, 1), np.float64), IMAGE),
    "lengths": (lambda x: np.sqrt(np.einsum("ij,ij->i", x, x)), POINTS),
    "moved": (lambda x: x @ ROTATION.T + LUMA, POINTS),
}


class ShortAxes:
    params = (list(CASES), ["compiled", "plain"])
    param_names = ("case", "form")

    def setup(self, case, form):
        function, shape = CASES[case]
        self.function = mg.compile(function) if form == "compiled" else function
        self.x = random_array(scaled(shape))
        self.function(self.x)

    def time_call(self, case, form):
        self.function(self.x)
