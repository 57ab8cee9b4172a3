"""Turns decoded photographs into a network's input: crop, HWC to CHW, cast, normalise.

Uses the photographs that come with scikit-image, or those in a folder.
"""

import argparse
import timeit
import tracemalloc
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import mgbcore as mg

MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]
BATCH, SIDE = 64, 256


def prepare(images: np.ndarray) -> np.ndarray:
    planes = images[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return (planes / 255 - MEAN) / STD


def bundled_photos() -> list[Image.Image]:
    from skimage import data

    arrays = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    return [Image.fromarray(array) for array in arrays]


def photos_in(folder: Path) -> list[Image.Image]:
    photos = []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in Image.registered_extensions() and len(photos) < BATCH:
            with Image.open(path) as photo:
                photos.append(photo.convert("RGB"))
    if not photos:
        raise FileNotFoundError(f"there are no photographs in {folder}")
    return photos


def measure(call: Callable[[], object]) -> tuple[float, float]:
    """The best time of a call in milliseconds, and its peak memory in megabytes."""
    seconds = min(timeit.repeat(call, number=1, repeat=20))
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds * 1e3, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of photographs")
    folder = parser.parse_args().folder
    try:
        photos = photos_in(folder) if folder else bundled_photos()
    except OSError as error:
        parser.error(str(error))
    squares = [np.asarray(ImageOps.fit(photo, (SIDE, SIDE))) for photo in photos]
    images = np.stack(list(islice(cycle(squares), BATCH)))

    compiled = mg.compile(prepare)
    batch = compiled(images)
    np.testing.assert_array_equal(batch, prepare(images), strict=True)
    print(
        f"{len(photos)} photographs: {images.dtype} {images.shape} -> {batch.dtype} {batch.shape}"
    )
    print("The result equals NumPy's, bit for bit.\n")

    numpy_time, numpy_peak = measure(lambda: prepare(images))
    our_time, our_peak = measure(lambda: compiled(images))
    print(f"NumPy   {numpy_time:7.2f} ms, peak memory {numpy_peak:6.1f} MB")
    print(f"mgbcore {our_time:7.2f} ms, peak memory {our_peak:6.1f} MB")
    print(f"{numpy_time / our_time:.1f} times as fast on {mg.get_num_threads()} threads\n")
    print(compiled.plan(images))


if __name__ == "__main__":
    main()
