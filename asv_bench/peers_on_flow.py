"""Optical flow beside OpenCV's Dense Inverse Search, on the Middlebury pair in scikit-image.

The methods give different results, so each is scored against the measured disparities.
"""

from functools import partial

import cv2
import numpy as np
from skimage import data

import mgbcore as mg

PRESETS = {
    "ultrafast": cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST,
    "fast": cv2.DISOPTICAL_FLOW_PRESET_FAST,
    "medium": cv2.DISOPTICAL_FLOW_PRESET_MEDIUM,
}


def methods():
    """The call of each, and its errors in pixels. OpenCV is not charged for making gray images."""
    left, right, disparity = data.stereo_motorcycle()
    frames, truth = np.stack([left, right])[None], disparity[2::4, 2::4]
    gray = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (left, right)]

    def errors_of(flow):
        x, y = np.moveaxis(flow[:, : truth.shape[1]], -1, 0)
        return np.hypot(x + truth, y)[np.isfinite(truth)]

    calls, errors = {}, {}
    for precision in (2, 1, 0):
        name = f"mgbcore, precision {precision}"
        calls[name] = partial(mg.vision.optical_flow, frames, precision)
        errors[name] = errors_of(calls[name]().numpy()[0, 0] / 32)
    for preset, number in PRESETS.items():
        name = f"OpenCV, {preset}"
        calls[name] = partial(cv2.DISOpticalFlow_create(number).calc, *gray, None)
        errors[name] = errors_of(calls[name]()[2::4, 2::4])
    return calls, errors
