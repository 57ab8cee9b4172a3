"""The inputs and the NumPy code that asv and the peer comparison both time."""

import numpy as np

# name: (shape, dtype, axes)
PERMUTATIONS = {
    "transpose_f32": ((4096, 4096), "f4", (1, 0)),
    "transpose_f32_odd": ((4001, 3999), "f4", (1, 0)),
    "transpose_u8": ((6000, 8000), "u1", (1, 0)),
    "transpose_f16": ((4096, 6144), "f2", (1, 0)),
    "nchw_to_nhwc_f32": ((32, 64, 56, 56), "f4", (0, 2, 3, 1)),
    "hwc_to_chw_u8": ((256, 224, 224, 3), "u1", (0, 3, 1, 2)),
    "chw_to_hwc_f32": ((64, 3, 224, 224), "f4", (0, 2, 3, 1)),
    "split_heads": ((32, 512, 12, 64), "f4", (0, 2, 1, 3)),
    "patchify_6d": ((64, 3, 14, 16, 14, 16), "f4", (0, 2, 4, 3, 5, 1)),
    "reverse_5d_f64": ((24, 20, 28, 22, 26), "f8", (4, 3, 2, 1, 0)),
}
# name: (shape, dtype, key)
SLICES = {
    "mirror_rgb_u8": ((256, 224, 224, 3), "u1", np.s_[:, :, ::-1]),
    "subsample_f32": ((128, 512, 512), "f4", np.s_[:, ::2, ::2]),
}

PHOTOS = (64, 256, 256, 3)
MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]


def random_array(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).astype(dtype)


def normalize(images):
    planes = images[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return (planes / 255 - MEAN) / STD
