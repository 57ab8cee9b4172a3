"""The operators on images beside OpenCV, Pillow and PyTorch."""

from functools import partial
from itertools import product

import cv2
import numpy as np
import torch
from PIL import Image

import mgbcore as mg
from asv_bench import in_torch
from asv_bench.benchmarks import images
from asv_bench.benchmarks.libraries import peak_bytes
from examples import resnet18

_OPTIONS = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
IN_OPENCV = {
    "resize": lambda x, size, out: cv2.resize(x, size, out),
    "warp_affine": lambda x, m, out: cv2.warpAffine(x, m, images.SIZE, out, **_OPTIONS),
    "warp_perspective": lambda x, m, out: cv2.warpPerspective(x, m, images.SIZE, out, **_OPTIONS),
    "remap": lambda x, m, out: cv2.remap(x, m, None, cv2.INTER_LINEAR, out, cv2.BORDER_REPLICATE),
}


def sampling(name, dtype, format):
    """OpenCV loops over the images, or over their planes."""
    benchmark = images.Sampling()
    benchmark.setup(name, dtype, format)
    x, placement = benchmark.arguments
    out = np.empty_like(benchmark.call(x, placement).numpy())
    given, made = (mg.asarray(array).physical().numpy() for array in (x, out))
    jobs = zip(given, [placement] * len(x) if name == "resize" else placement, made, strict=True)
    if format == "nchw":
        jobs = ((a, own, b) for image, own, to in jobs for a, b in zip(image, to, strict=True))
    jobs = list(jobs)

    def in_opencv():
        for job in jobs:
            IN_OPENCV[name](*job)
        return out

    return {"mgbcore": partial(benchmark.call, x, placement), "OpenCV": in_opencv}


# The filter of each mode, in PyTorch and in Pillow.
FILTERS = {
    "linear": ("bilinear", Image.Resampling.BILINEAR),
    "cubic": ("bicubic", Image.Resampling.BICUBIC),
    "lanczos": ("lanczos", Image.Resampling.LANCZOS),
}


def antialiasing(name, mode, dtype, format):
    """Pillow is given images of its own, and is not charged for converting them or its results.

    It loops over the photographs, or over their planes where it has no mode for the pixels.
    """
    benchmark = images.Antialiasing()
    benchmark.setup(name, mode, dtype, format)
    (torch_mode, pillow_filter), x, size = FILTERS[mode], benchmark.images, benchmark.size
    is_rgb = (dtype, format) == ("uint8", "nhwc")
    arrays = x.physical().numpy() if is_rgb else x.numpy().reshape(-1, *x.shape[2:])
    pictures = list(map(Image.fromarray, arrays))

    def pillow():
        return [picture.resize(size[::-1], pillow_filter) for picture in pictures]

    made = np.stack(pillow())
    interpolate = partial(torch.nn.functional.interpolate, mode=torch_mode, antialias=True)
    return {
        "mgbcore": benchmark.call,
        "PyTorch": partial(interpolate, torch.from_dlpack(x), size),
        "Pillow": pillow,
        "want": made.transpose(0, 3, 1, 2) if is_rgb else made.reshape(*x.shape[:2], *size),
    }


def pooling(name, format):
    shape, call = images.POOLING[name]
    x = images.batch(shape, "float32", format)
    theirs = partial(call, torch.nn.functional, torch.from_dlpack(x))
    return {"mgbcore": partial(call, mg.nn, x), "PyTorch": theirs}


def convolution(name, format):
    benchmark = images.Convolution()
    benchmark.setup(name, format)
    x, weight, *others = benchmark.arguments
    theirs = partial(torch.conv2d, torch.from_dlpack(x), torch.from_dlpack(weight), *others)
    return {"mgbcore": partial(mg.nn.conv2d, x, weight, *others), "PyTorch": theirs}


def network(format):
    """Its peak is that of the activations. The weights and the images count for neither side."""
    weights = resnet18.in_format(resnet18.load_weights(), format)
    x = images.batch((8, 3, 224, 224), "float32", format)
    ours = mg.compile(partial(resnet18.network, weights))
    shared = {name: torch.from_dlpack(weight) for name, weight in weights.items()}
    theirs = torch.inference_mode()(partial(in_torch.resnet18, shared, torch.from_dlpack(x)))
    peaks = peak_bytes(partial(ours, x)), in_torch.peak_bytes(theirs)
    note = "peak {:.1f} MB, against {:.1f} MB".format(*np.divide(peaks, 1e6))
    return {"mgbcore": partial(ours, x), "PyTorch": theirs, "note": note}


def _in_both_formats(make, *cases):
    return {
        " ".join((*case, format)): partial(make, *case, format)
        for case in cases
        for format in images.FORMATS
    }


GROUPS = {
    "vision": _in_both_formats(
        sampling, *((name, dtype) for name in images.SAMPLING for dtype in ("uint8", "float32"))
    ),
    "antialias": _in_both_formats(antialiasing, *product(images.SHRINKS, FILTERS, ["uint8"]))
    | _in_both_formats(antialiasing, *product(images.SHRINKS, ["linear"], ["float32"])),
    "pooling": _in_both_formats(pooling, *zip(images.POOLING)),
    "network": _in_both_formats(convolution, *zip(images.CONVOLUTIONS))
    | {f"resnet18 {format}": partial(network, format) for format in images.FORMATS},
}
