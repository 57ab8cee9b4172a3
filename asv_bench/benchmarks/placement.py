import numpy as np

from mgbcore.planner import place

from .workloads import scaled


def chain(rng, count):
    starts = np.arange(count)
    return starts, starts + 2, rng.integers(1, 10_000, count)


def nested(rng, count):
    """As in training: each activation waits for its gradient, beside a chain of temporaries."""
    layers = np.arange(count // 3)
    steps = np.arange(2 * len(layers))
    starts, ends = np.r_[layers, steps], np.r_[len(steps) - layers, steps + 2]
    return starts, ends, rng.integers(1, 10_000, len(starts))


def tight(rng, count):
    """At each step two buffers hand their bytes to two new ones, so any hole costs space."""
    starts, ends, sizes = np.zeros(count, int), np.full(count, count), rng.integers(1, 1000, count)
    alive = np.arange(10)
    for new in range(10, count, 2):
        pair = rng.choice(10, 2, replace=False)
        freed = sizes[alive[pair]].sum()
        ends[alive[pair]] = starts[new : new + 2] = new
        sizes[new] = rng.integers(1, freed)
        sizes[new + 1] = freed - sizes[new]
        alive[pair] = new, new + 1
    return starts, ends, sizes


CASES = {
    "chain of 8": (chain, 8),
    "chain of 100,000": (chain, 100_000),
    "nested 6,000": (nested, 6_000),
    "tight 200": (tight, 200),
}


class Place:
    params = (tuple(CASES), ("fast", "thorough"))
    param_names = ("case", "effort")

    def setup(self, case, effort):
        make, count = CASES[case]
        columns = make(np.random.default_rng(0), 2 * scaled(count // 2))  # `tight` makes pairs
        self.buffers = [column.tolist() for column in columns]

    def time_place(self, case, effort):
        place(*self.buffers, effort=effort)

    def track_size_over_lower_bound(self, case, effort):
        _, size, lower_bound = place(*self.buffers, effort=effort)
        return size / lower_bound

    track_size_over_lower_bound.unit = "ratio"
