import mgbcore as mg

from .workloads import random_array


class Views:
    def setup(self):
        self.array = random_array((4, 5, 6))
        self.x = mg.asarray(self.array)

    def time_asarray(self):
        mg.asarray(self.array)

    def time_slice(self):
        self.x[1:3, ::2]

    def time_reshape(self):
        self.x.reshape(20, 6)

    def time_permute_dims(self):
        mg.permute_dims(self.x, (2, 0, 1))
