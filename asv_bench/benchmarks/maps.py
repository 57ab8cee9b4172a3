import mgbcore as mg

from .workloads import random_array, scaled


class Map:
    params = (10, 300, 3000)
    param_names = ("side",)

    def setup(self, side):
        shape = scaled(side), scaled(side)
        self.x, self.y = (mg.asarray(random_array(shape, seed=seed)) for seed in (0, 1))
        self.mask = self.x > self.y

    def time_add(self, side):
        self.x + self.y

    def time_add_transposed(self, side):
        self.x + self.y.T

    def time_relu(self, side):
        mg.maximum(self.x, 0)

    def time_where(self, side):
        mg.where(self.mask, self.x, self.y)
