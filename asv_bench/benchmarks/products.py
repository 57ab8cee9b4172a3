import mgbcore as mg

from .workloads import random_array, scaled

# name: (the left shape, the right shape)
SHAPES = {
    "tiny": ((4, 4), (4, 4)),
    "middling": ((256, 256), (256, 256)),
    "large": ((1536, 1536), (1536, 1536)),
    "thin": ((1_000_000, 3), (3, 3)),
    "vector": ((4096, 4096), (4096,)),
    "row": ((4096,), (4096, 4096)),
    "rows": ((3600, 1, 128), (128, 128)),
    "few_rows": ((8, 8000), (8000, 2000)),
    "tiny_batch": ((100_000, 3, 3), (100_000, 3, 3)),
    "batch": ((96, 128, 64), (96, 64, 128)),
}


class Matmul:
    params = (tuple(SHAPES), ("float32", "float64"))
    param_names = ("case", "dtype")

    def setup(self, case, dtype):
        shapes = [tuple(map(scaled, shape)) for shape in SHAPES[case]]
        self.left, self.right = (mg.asarray(random_array(shape, dtype)) for shape in shapes)
        self.left @ self.right  # the first product imports SciPy

    def time_matmul(self, case, dtype):
        self.left @ self.right
