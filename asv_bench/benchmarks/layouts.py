import mgbcore as mg

from .workloads import random_array


class Layout:
    def setup(self):
        self.layout = mg.TensorLayout((8, 1, 32, 32, 3), "float32")

    def time_create(self):
        mg.TensorLayout((8, 1, 32, 32, 3), "float32")

    def time_broadcast(self):
        self.layout.broadcast((8, 4, 32, 32, 3))

    def time_collapse_contiguous(self):
        self.layout.collapse_contiguous()

    def time_try_reshape(self):
        self.layout.try_reshape((8, 1024, 3))

    def time_subtensor(self):
        self.layout.subtensor((slice(1, 5), 0, slice(None, None, -2)))


class Views:
    def setup(self):
        self.array = random_array((4, 5, 6))
        self.x = mg.asarray(self.array)

    def time_asarray(self):
        mg.asarray(self.array)

    def time_numpy(self):
        self.x.numpy()

    def time_permute_dims(self):
        mg.permute_dims(self.x, (2, 0, 1))
