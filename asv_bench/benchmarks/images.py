"""Resizing, warping, pooling and convolving batches, in both axis orders; and optical flow."""

import numpy as np

import mgbcore as mg

from .workloads import random_array, scaled

SIZE = 224, 224


def batch(shape, dtype, format):
    """`shape` is logical."""
    return mg.asarray(random_array(shape, dtype)).to_format(format)


def turning_matrices(count):
    """Turns of up to 30 degrees about the middle of a 256-pixel square, with some perspective."""
    rng = np.random.default_rng(0)
    turns = np.exp(1j * rng.uniform(-0.5, 0.5, count)) * rng.uniform(0.8, 1.2, count)
    shifts = (128 + 128j) - turns * (112 + 112j)
    columns = np.stack([turns, turns * 1j, shifts], axis=1)
    tilts = rng.uniform(-3e-4, 3e-4, (count, 3)) + np.array([0, 0, 1])
    return np.stack([columns.real, columns.imag, tilts], axis=1).astype(np.float32)


def maps_of(matrices):
    y, x = np.indices(SIZE)
    points = np.einsum("nij,jyx->nyxi", matrices, np.stack([x, y, np.ones(SIZE)]))
    return np.ascontiguousarray(points[..., :2] / points[..., 2:], np.float32)


# name -> (the second argument from the matrices, the call)
SAMPLING = {
    "resize": (lambda _: SIZE, lambda x, size: mg.vision.resize(x, size)),
    "warp_affine": (lambda m: m[:, :2].copy(), lambda x, m: mg.vision.warp_affine(x, m, SIZE)),
    "warp_perspective": (lambda m: m, lambda x, m: mg.vision.warp_perspective(x, m, SIZE)),
    "remap": (maps_of, lambda x, maps: mg.vision.remap(x, maps)),
}

# name -> (the photographs' count, height and width; the size that they shrink to)
SHRINKS = {
    "to_224": ((16, 375, 500), (224, 224)),
    "hd_to_720": ((1, 1080, 1920), (720, 1280)),
    "hd_to_256": ((2, 1080, 1920), (256, 455)),
    "thumbnail": ((1, 3000, 4000), (240, 320)),
}
FILTERS = ("linear", "cubic", "lanczos")

# name -> (the shape, the call with mg.nn or torch.nn.functional)
POOLING = {
    "max_pool_3x3": ((8, 64, 112, 112), lambda nn, x: nn.max_pool2d(x, 3, 2, 1)),
    "max_pool_2x2": ((8, 128, 56, 56), lambda nn, x: nn.max_pool2d(x, 2)),
    "avg_pool_2x2": ((8, 128, 56, 56), lambda nn, x: nn.avg_pool2d(x, 2)),
    "avg_pool_3x3": ((8, 256, 35, 35), lambda nn, x: nn.avg_pool2d(x, 3, 1)),
    "adaptive_avg_pool_1": ((32, 512, 7, 7), lambda nn, x: nn.adaptive_avg_pool2d(x, 1)),
    "adaptive_avg_pool_6": ((32, 256, 13, 13), lambda nn, x: nn.adaptive_avg_pool2d(x, 6)),
    "adaptive_max_pool_7": ((8, 256, 38, 50), lambda nn, x: nn.adaptive_max_pool2d(x, 7)),
}

# name -> (the shapes of the images and the weight, stride, groups)
CONVOLUTIONS = {
    "conv_7x7": ((8, 3, 224, 224), (64, 3, 7, 7), 2, 1),
    "conv_3x3": ((8, 64, 56, 56), (64, 64, 3, 3), 1, 1),
    "conv_3x3_deep": ((8, 512, 7, 7), (512, 512, 3, 3), 1, 1),
    "conv_1x1": ((8, 256, 28, 28), (128, 256, 1, 1), 1, 1),
    "conv_depthwise": ((8, 144, 56, 56), (144, 1, 3, 3), 1, 144),
}
FORMATS = ("nchw", "nhwc")


class Sampling:
    params = (tuple(SAMPLING), ("uint8", "float32"), FORMATS)
    param_names = ("operator", "dtype", "format")

    def setup(self, name, dtype, format):
        placement, self.call = SAMPLING[name]
        images = batch((scaled(32), 3, 256, 256), dtype, format)
        self.arguments = images, placement(turning_matrices(len(images)))

    def time_call(self, *_):
        self.call(*self.arguments)


class Antialiasing:
    params = (tuple(SHRINKS), FILTERS, ("uint8", "float32"), FORMATS)
    param_names = ("shrink", "filter", "dtype", "format")

    def setup(self, name, mode, dtype, format):
        (count, *sides), self.size = SHRINKS[name]
        self.images, self.mode = batch((count, 3, *scaled(tuple(sides))), dtype, format), mode

    def call(self):
        return mg.vision.resize(self.images, self.size, self.mode, antialias=True)

    def time_call(self, *_):
        self.call()


class OpticalFlow:
    params = (0, 1, 2)
    param_names = ("precision",)

    def setup(self, precision):
        """The second frame has moved by a few pixels. The first call, which plans, is not timed."""
        scene = mg.vision.resize(random_array((3, 120, 160), "u1"), (scaled(480) + 3, 645), "cubic")
        pair = mg.stack([scene[:, 3:, 5:], scene[:, :-3, :-5]]).transpose(0, 2, 3, 1)
        self.frames = mg.ascontiguous(pair)[None]
        self.time_call(precision)

    def time_call(self, precision):
        mg.vision.optical_flow(self.frames, precision)


class Pooling:
    params = (tuple(POOLING), FORMATS)
    param_names = ("operator", "format")

    def setup(self, name, format):
        shape, self.call = POOLING[name]
        self.images = batch(scaled(shape), "float32", format)

    def time_call(self, *_):
        self.call(mg.nn, self.images)


class Convolution:
    params = (tuple(CONVOLUTIONS), FORMATS)
    param_names = ("layer", "format")

    def setup(self, name, format):
        images, weight, stride, groups = CONVOLUTIONS[name]
        tensors = [batch(shape, "float32", format) for shape in (scaled(images), weight)]
        self.arguments = *tensors, None, stride, weight[-1] // 2, 1, groups

    def time_call(self, *_):
        mg.nn.conv2d(*self.arguments)
