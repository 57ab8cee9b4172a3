"""Trains a small network on several processes, with one `all_reduce` for each step.

    mpiexec -n 3 python -m mpi4py examples/data_parallel.py

Each rank has a share of the samples. Any number of ranks reaches the same weights, within rounding.
"""

import argparse
from itertools import accumulate, pairwise

import numpy as np
from mpi4py import MPI

import mgbcore as mg

SAMPLES, FEATURES, HIDDEN, RATE = 1000, 8, 32, 0.1
SHAPES = [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN,)]
# Where each gradient, and then the loss, begins and ends in the one vector that is exchanged.
SIZES = [*(int(np.prod(shape)) for shape in SHAPES), 1]
OFFSETS = [edge for span in pairwise(accumulate(SIZES, initial=0)) for edge in span]


def share_of_loss(weights: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """It divides by the samples of all ranks, so the shares add up even if they differ in size."""
    first, bias, second = weights
    return ((np.tanh(x @ first + bias) @ second - y) ** 2).sum() / SAMPLES


@mg.compile
def step(weights: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> tuple[list, np.ndarray]:
    loss, gradients = mg.value_and_grad(share_of_loss)(weights, x, y)
    total = mg.distributed.all_reduce(mg.param_pack_concat([*gradients, loss], OFFSETS))
    *gradients, loss = mg.param_pack_split(total, OFFSETS, [*SHAPES, ()])
    return [w - RATE * gradient for w, gradient in zip(weights, gradients, strict=True)], loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save", help="a .npy file for the trained weights, as one vector")
    arguments = parser.parse_args()
    rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size

    rng = np.random.default_rng(0)  # one seed gives every rank the same data and the same start
    x = rng.normal(size=(SAMPLES, FEATURES))
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1] - 0.2 * x[:, 2] * x[:, 3]
    weights = [rng.normal(scale=0.2, size=shape) for shape in SHAPES]

    for number in range(arguments.steps):
        weights, loss = step(weights, x[rank::size], y[rank::size])
        if rank == 0 and (number % 20 == 0 or number == arguments.steps - 1):
            print(f"step {number}: loss {loss:.6f}")
    if rank == 0 and arguments.save:
        np.save(arguments.save, np.concatenate(weights, axis=None))


if __name__ == "__main__":
    main()
