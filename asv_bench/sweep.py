"""NumPy's time over mgbcore's for eager calls from 1 KB to 1 GB, to show any cliff between."""

import argparse
import math
import time
from functools import partial

import numpy as np

import mgbcore as mg

SIZES = [1 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 128 << 20, 1 << 30]


def floats(*shape):
    return np.resize(np.random.default_rng(0).random(10_007, np.float32), shape)


def vectors(nbytes, count=1):
    return [floats(nbytes // 4 + 1) for _ in range(count)]


def matrix(nbytes):
    side = math.isqrt(nbytes // 4) | 1
    return [floats(side, side + 2)]


def pixels(nbytes):
    side = math.isqrt(nbytes // 3) | 1
    return [np.resize(np.arange(251, dtype=np.uint8), (side, side + 2, 3))]


def table_and_index(nbytes, row):
    count = nbytes // 4 // math.prod(row) + 1
    return [floats(count, *row), np.random.default_rng(0).integers(count, size=count)]


def with_picks(x):
    return [x, np.random.default_rng(0).integers(x.shape[1], size=x.shape[1])]


# name -> (the arrays for a result of about so many bytes, the call with either library)
CALLS = {
    "copy": (vectors, lambda xp, x: x.copy()),
    "reverse": (vectors, lambda xp, x: x[::-1].copy()),
    "crop": (matrix, lambda xp, x: x[1:, 1:-1].copy()),
    "transpose": (matrix, lambda xp, x: x.T.copy()),
    "planes": (pixels, lambda xp, x: x.transpose(2, 0, 1).copy()),
    "concat": (lambda n: vectors(n // 2, 2), lambda xp, x, y: xp.concat([x, y])),
    "cast": (lambda n: pixels(n // 4), lambda xp, x: x.astype(np.float32)),
    "add": (partial(vectors, count=2), lambda xp, x, y: x + y),
    "scale": (vectors, lambda xp, x: x * 2),
    "add a row": (matrix, lambda xp, x: x + x[0]),
    "compare": (partial(vectors, count=2), lambda xp, x, y: x < y),
    "maximum": (vectors, lambda xp, x: xp.maximum(x, 0.5)),
    "exp": (vectors, lambda xp, x: xp.exp(x)),
    "gather rows": (partial(table_and_index, row=(31,)), lambda xp, x, i: x[i]),
    "gather items": (partial(table_and_index, row=()), lambda xp, x, i: x[i]),
    "take columns": (lambda n: with_picks(*matrix(n)), lambda xp, x, i: xp.take(x, i, axis=1)),
}


def ratio(call, arrays, nbytes):
    """The two take turns, and each is credited with its best round."""
    calls = partial(call, np, *arrays), partial(call, mg, *map(mg.asarray, arrays))
    best, repeats = [math.inf, math.inf], min((4 << 20) // nbytes + 1, 300)
    for _ in range(9 if nbytes < 100 << 20 else 2):
        for side, run in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            best[side] = min(best[side], time.perf_counter() - start)
    return best[0] / best[1]


def label(nbytes):
    power = (nbytes.bit_length() - 1) // 10
    return f"{nbytes >> 10 * power} {' KMG'[power]}B"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="call", help=f"of: {', '.join(CALLS)}")
    parser.add_argument("--threads", type=int, default=mg.get_num_threads())
    parser.add_argument("--largest", type=int, default=1024, metavar="MB")
    args = parser.parse_args()
    mg.set_num_threads(args.threads)
    sizes = [nbytes for nbytes in SIZES if nbytes <= args.largest << 20]
    print(f"| | {' | '.join(map(label, sizes))} |\n{'|---' * (len(sizes) + 1)}|")
    for name in args.names or CALLS:
        make, call = CALLS[name]
        ratios = [f"{ratio(call, make(nbytes), nbytes):.2f}" for nbytes in sizes]
        print(f"| {name} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
