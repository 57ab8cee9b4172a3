"""Standardises the rows of a large array, block by block, on a cluster of worker processes."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import mgbcore as mg


def standardize(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-6)


def main() -> None:
    rows = da.random.default_rng(0).random((100_000, 256), np.float32, chunks=(10_000, -1))
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster):
        ours = rows.map_blocks(mg.compile(standardize))
        difference = abs(ours - rows.map_blocks(standardize)).max().compute()
    print(f"{rows.numblocks[0]} blocks on 2 workers; at most {difference:.0e} from NumPy's result")


if __name__ == "__main__":
    main()
