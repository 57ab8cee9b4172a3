import mgbcore as mg

from .workloads import PERMUTATIONS, SLICES, random_array, scaled


class StridedCopy:
    params = (*PERMUTATIONS, *SLICES)
    param_names = ("case",)

    def setup(self, case):
        shape, dtype, how = (PERMUTATIONS | SLICES)[case]
        x = mg.asarray(random_array(scaled(shape), dtype))
        self.view = x[how] if case in SLICES else x.transpose(how)

    def time_ascontiguous(self, case):
        mg.ascontiguous(self.view)


class Cast:
    params = ("uint8 float32", "float32 float16", "float16 float32", "float64 float32")
    param_names = ("dtypes",)

    def setup(self, dtypes):
        source, self.target = dtypes.split()
        self.x = mg.asarray(random_array(scaled(10_000_000), source))

    def time_astype(self, dtypes):
        self.x.astype(self.target)
