"""Turns decoded photographs into a network's input: crop, HWC to CHW, cast, normalise.

Uses the photographs that come with scikit-image, or those in a folder.
"""

from itertools import cycle, islice

import numpy as np
import photographs
from PIL import ImageOps

import mgbcore as mg

MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]
BATCH, SIDE = 64, 256


def prepare(images: np.ndarray) -> np.ndarray:
    planes = images[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return (planes / 255 - MEAN) / STD


def main() -> None:
    photos = photographs.from_command_line(__doc__, most=BATCH)
    squares = [np.asarray(ImageOps.fit(photo, (SIDE, SIDE))) for photo in photos]
    images = np.stack(list(islice(cycle(squares), BATCH)))

    compiled = mg.compile(prepare)
    batch = compiled(images)
    np.testing.assert_array_equal(batch, prepare(images), strict=True)
    print(
        f"{len(photos)} photographs: {images.dtype} {images.shape} -> {batch.dtype} {batch.shape}"
    )
    print("The result equals NumPy's, bit for bit.\n")

    numpy_time, numpy_peak = photographs.measure(lambda: prepare(images), repeat=20)
    our_time, our_peak = photographs.measure(lambda: compiled(images), repeat=20)
    print(f"NumPy   {numpy_time:7.2f} ms, peak memory {numpy_peak:6.1f} MB")
    print(f"mgbcore {our_time:7.2f} ms, peak memory {our_peak:6.1f} MB")
    print(f"{numpy_time / our_time:.1f} times as fast on {mg.get_num_threads()} threads\n")
    print(compiled.plan(images))


if __name__ == "__main__":
    main()
