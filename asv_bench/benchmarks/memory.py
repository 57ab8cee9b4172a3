"""Functions whose temporaries are far larger than their arguments and results."""

import numpy as np

import mgbcore as mg

from .workloads import scaled


def attention(q, k, v):
    scores = q @ k.mT / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def cross_entropy(weight, features):
    logits = features @ weight
    logits = logits - logits.max(1, keepdims=True)
    return (np.log(np.exp(logits).sum(1)) - logits[:, 0]).sum()


def deep_loss(weights, x):
    for weight in weights:
        x = np.tanh(x @ weight)
    return (x * x).sum()


def squared_distances(x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def chamfer(x, y):
    distances = squared_distances(x, y)
    return distances.min(0).mean() + distances.min(1).mean()


def column_softmax(x, y):
    kernel = np.exp(x @ y.T / 16)
    return (kernel / kernel.sum(0)).max(1)


def corners(image):
    def blurred(x):
        x = x[:-2] + x[1:-1] + x[2:]
        return x[:, :-2] + x[:, 1:-1] + x[:, 2:]

    down, across = np.diff(image, axis=0)[:, 1:], np.diff(image, axis=1)[1:]
    return blurred(down**2) * blurred(across**2) - blurred(down * across) ** 2


def neighbourhoods(x):
    padded = np.pad(np.tanh(x), 1, "reflect")
    return sum(np.roll(padded, shift, axis) for shift in (-1, 1) for axis in (0, 1)).max(0)


def polynomial(x):
    total = x
    for power in range(150):
        total = total * x + 1 / (power + 1)
    return total


def _normal(*shape, scale=0.1):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32) * np.float32(scale)


def _rows(*shape):
    return _normal(*scaled(shape))


# name: (function, its arguments)
CASES = {
    "attention": (attention, lambda: [_rows(8, 2048, 64)] * 3),
    "cross_entropy": (cross_entropy, lambda: (_normal(128, 32_000), _rows(2048, 128))),
    "cross_entropy_gradient": (
        mg.grad(cross_entropy),
        lambda: (_normal(128, 32_000), _rows(2048, 128)),
    ),
    "deep_gradient": (
        mg.grad(deep_loss),
        lambda: ([_normal(128, 128) for _ in range(32)], _rows(16_384, 128)),
    ),
    "k_means": (
        lambda x, y: squared_distances(x, y).argmin(1),
        lambda: (_rows(40_000, 16), _normal(256, 16)),
    ),
    "ten_nearest": (
        lambda x, y: mg.topk(-squared_distances(x, y), 10).indices,
        lambda: (_rows(4000, 3), _normal(8000, 3)),
    ),
    "chamfer": (chamfer, lambda: (_rows(8000, 3), _normal(8000, 3))),
    "column_softmax": (column_softmax, lambda: (_rows(20_000, 16), _normal(2000, 16))),
    "corners": (corners, lambda: (_rows(4100, 4100),)),
    "neighbourhoods": (neighbourhoods, lambda: (_rows(4000, 3000),)),
    "polynomial": (polynomial, lambda: (_rows(4_000_000),)),
}


class Memory:
    params = (list(CASES), ["none", "4MB"])
    param_names = ("case", "limit")

    def setup(self, case, limit):
        self.function, make = CASES[case]
        self.arrays, self.limit = make(), None if limit == "none" else limit
        self.compiled = mg.compile(self.function, memory_limit=self.limit)

    def time_call(self, case, limit):
        self.compiled(*self.arrays)

    def time_trace_and_plan(self, case, limit):
        mg.compile(self.function, memory_limit=self.limit).plan(*self.arrays)

    def track_bytes(self, case, limit):
        plan = self.compiled.plan(*self.arrays)
        return plan.arena_bytes + plan.workspace_bytes

    track_bytes.unit = "bytes"
