"""Three rounds of message passing over a graph with a few hubs, in plain NumPy code.

In each round NumPy makes two arrays with a row for each edge. Compiled, they never exist.
"""

import argparse
import timeit
import tracemalloc
from pathlib import Path

import numpy as np

import mgbcore as mg

NODES, EDGES, FEATURES = 100_000, 600_000, 64


def pooled_features(
    features: np.ndarray, source: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    for _ in range(3):
        total = np.zeros_like(features)
        np.add.at(total, target, features[source] * weight[:, None])
        features = np.maximum(total + features, 0)
    return features.max(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--svg", type=Path, help="where to save a picture of the plan")
    picture = parser.parse_args().svg
    rng = np.random.default_rng(0)
    arguments = (
        rng.standard_normal((NODES, FEATURES), np.float32),
        rng.integers(NODES, size=EDGES),
        (rng.random(EDGES) ** 3 * NODES).astype(np.int64),
        rng.random(EDGES, np.float32),
    )
    compiled, results = mg.compile(pooled_features), []
    for name, function in (("NumPy", pooled_features), ("mgbcore", compiled)):
        tracemalloc.start()
        results.append(function(*arguments))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = min(timeit.repeat(lambda f=function: f(*arguments), number=1, repeat=2))
        print(f"{name:8}{seconds * 1e3:7.1f} ms, peak memory {peak / 1e6:6.1f} MB")
    np.testing.assert_array_equal(*results, strict=True)
    print(f"The result equals NumPy's.\n\n{compiled.plan(*arguments)}")
    if picture:
        picture.write_text(compiled.plan(*arguments).to_svg())


if __name__ == "__main__":
    main()
