"""Resizing, warping and comparing images."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.vision.correlation import correlation
from mgbcore.vision.flow import optical_flow
from mgbcore.vision.resizing import resize
from mgbcore.vision.roi import roi_align, roi_pooling
from mgbcore.vision.warps import remap, warp_affine, warp_perspective

__all__ = [
    "correlation", "optical_flow", "remap", "resize", "roi_align", "roi_pooling", "warp_affine",
    "warp_perspective",
]  # fmt: skip
_publish(__name__, __all__)
