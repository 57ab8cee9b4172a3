"""Slices of a kernel's loop, run one after another, give what the whole kernel gives."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore.runtime import limits
from tests.support import assert_same, rngs

ROWS = np.array([3, 0, 3, 1, 2, 3])
MATRICES = np.tile(np.array([[1, 0.25, -1], [0.5, 1, 0]]), (4, 1, 1))
WEIGHT = np.arange(72.0).reshape(4, 3, 3, 2) % 5


def added_at_rows(x):
    return mg.zeros_like(x).at[ROWS].add(x[ROWS % 2])


CASES = {
    "map": lambda x: x * x[:1, :, ::-1] + x[0, 0, 0],
    "reduce": lambda x: x.sum((1, 3)),
    "gather": lambda x: x[:, :, ROWS],
    "scatter": added_at_rows,
    "matmul": lambda x: x @ x[0].mT,
    "resample": lambda x: mg.nn.max_pool2d(x, 3, 2, 1),
    "sample": lambda x: mg.vision.warp_affine(x, MATRICES, (6, 7)),
    "convolve": lambda x: mg.nn.conv2d(x, WEIGHT, stride=(2, 1), padding=(4, 1), dilation=(1, 2)),
}


def run_with_pass(rewrite, function, x):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "fuse", rewrite)
        patch.setattr(limits, "save_memory", lambda schedule, _: rewrite(schedule) or schedule)
        return mg.trace(function, x).compile()(x)


@pytest.mark.parametrize("name", CASES)
@given(rng=rngs)
def test_slices_add_up_to_the_whole(name, rng):
    cropped = []

    def pieces(kernel):
        shape = kernel.target.layout.shape
        axes = [axis for axis, length in enumerate(shape) if length > 1 and kernel.can_crop(axis)]
        axes = [axis for axis in axes if kernel.updates_target or not kernel.accumulates(axis)]
        if kernel.name != name or not axes:
            return [kernel]
        cropped.append(kernel)
        axis = int(rng.choice(axes))
        cuts = sorted({0, shape[axis], *rng.integers(shape[axis], size=2).tolist()})
        return [kernel.cropped(axis, start, stop) for start, stop in pairwise(cuts)]

    def crop(schedule):
        steps = schedule.steps
        schedule.steps = [x._replace(kernel=part) for x in steps for part in pieces(x.kernel)]

    # Small integers keep every sum exact, in any order.
    x = rng.integers(-4, 5, (4, 3, 9, 8)).astype(float)
    assert_same(run_with_pass(crop, CASES[name], x), np.asarray(CASES[name](mg.asarray(x))))
    assert cropped
