"""Exact nearest neighbours of 100,000 points, in three lines of NumPy and a few megabytes.

NumPy would store every distance. Compiled, they exist only a few rows at a time.
"""

import argparse
import time
import tracemalloc

import numpy as np

import mgbcore as mg


def nearest(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    offsets = queries[:, None] - points
    distances = (offsets**2).sum(axis=-1)
    return distances.argmin(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=100_000)
    count = parser.parse_args().points
    if count < 1:
        parser.error(f"--points must be positive, got {count}")
    queries, points = np.random.default_rng(0).random((2, count, 3), np.float32)

    compiled = mg.compile(nearest, memory_limit="64MB")
    tracemalloc.start()
    start = time.perf_counter()
    neighbours = compiled(queries, points)
    seconds, (_, peak) = time.perf_counter() - start, tracemalloc.get_traced_memory()
    tracemalloc.stop()

    if not np.array_equal(neighbours[:100], nearest(queries[:100], points)):
        raise SystemExit("The result differs from NumPy's.")
    print(f"{count:,} queries and points took {seconds:.1f} s; the first 100 equal NumPy's.")
    print(f"Peak memory {peak / 1e6:.1f} MB.")
    print(f"NumPy would need {4 * count**2 / 1e9:,.1f} GB for the distances alone.")


if __name__ == "__main__":
    main()
