"""What the two image examples share: their photographs, and how they measure a call."""

import argparse
import sys
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from PIL import Image

import mgbcore as mg


def from_command_line(description: str | None, most: int) -> list[Image.Image]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of photographs")
    folder = parser.parse_args().folder
    try:
        return _in_folder(folder, most) if folder else _bundled()
    except OSError as error:
        parser.error(str(error))


def _bundled() -> list[Image.Image]:
    from skimage import data

    arrays = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    return [Image.fromarray(array) for array in arrays]


def _in_folder(folder: Path, most: int) -> list[Image.Image]:
    photos: list[Image.Image] = []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in Image.registered_extensions() and len(photos) < most:
            try:
                with Image.open(path) as photo:
                    photos.append(photo.convert("RGB"))
            except OSError as error:
                print(f"Skipping {path.name}: {error}", file=sys.stderr)
    if not photos:
        raise FileNotFoundError(f"there are no photographs in {folder}")
    return photos


def measure(call: Callable[[], object], repeat: int) -> tuple[float, float]:
    """The best time of a call in milliseconds, and its peak memory in megabytes."""
    seconds = min(timeit.repeat(call, number=1, repeat=repeat))
    mg.empty_cache()  # so that a compiled function's arena counts too
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds * 1e3, peak / 1e6
