import mgbcore as mg

from .workloads import INDEXING, random_array, scaled


class Indexing:
    params = tuple(INDEXING)
    param_names = ("case",)

    def setup(self, case):
        make, self.function = INDEXING[case]
        self.tensors = list(map(mg.asarray, make()))

    def time_call(self, case):
        self.function(*self.tensors)


class Nonzero:
    def setup(self):
        self.mask = mg.asarray(random_array((scaled(2000), 2000)) < 128)

    def time_nonzero(self):
        mg.nonzero(self.mask)
