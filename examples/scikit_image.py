"""Runs scikit-image's functions, unchanged, with and without `mg.compile`.

Uses the photographs that come with scikit-image, or those in a folder.
"""

from functools import partial
from itertools import cycle, islice

import numpy as np
import photographs
from PIL import ImageOps
from skimage import color, exposure, metrics, transform, util

import mgbcore as mg

SIDE = 512


def main() -> None:
    photos = photographs.from_command_line(__doc__, most=4)
    tiles = [np.asarray(ImageOps.fit(x, (SIDE, SIDE))) for x in islice(cycle(photos), 4)]
    photo = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
    floats = util.img_as_float32(photo)
    calls = [
        (color.rgb2gray, photo),
        (color.rgb2hsv, photo),
        (color.rgb2lab, photo),
        (exposure.adjust_gamma, photo, 0.8),
        (exposure.rescale_intensity, photo, (20, 200)),
        (transform.downscale_local_mean, floats, (2, 2, 1)),
        (metrics.peak_signal_noise_ratio, floats, floats**2),
        (util.img_as_ubyte, floats),
    ]
    print(f"{len(photos)} photographs in one: {photo.dtype} {photo.shape}")
    print(f"mgbcore runs on {mg.get_num_threads()} threads.\n")
    print(f"{'':24}{'time, ms':>18}{'':8}{'peak memory, MB':>18}")
    print(f"{'':24}{'plain':>8}{'compiled':>10}{'':8}{'plain':>8}{'compiled':>10}  result")
    for function, *args in calls:
        compiled = mg.compile(function)
        want, got = function(*args), compiled(*args)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
        verdict = "the same bits" if np.array_equal(got, want) else "equal within rounding"
        plain_time, plain_peak = photographs.measure(partial(function, *args), repeat=5)
        our_time, our_peak = photographs.measure(partial(compiled, *args), repeat=5)
        times = f"{plain_time:8.1f}{our_time:10.1f}{plain_time / our_time:7.1f}x"
        print(f"{function.__name__:24}{times}{plain_peak:8.1f}{our_peak:10.1f}  {verdict}")
    print(f"\n{mg.compile(exposure.rescale_intensity).explain(photo, (20, 200))}")


if __name__ == "__main__":
    main()
