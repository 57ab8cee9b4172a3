"""Everyday work on shapes that never repeat is planned for a few classes, and then only bound."""

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.dispatch.apply import apply
from mgbcore.runtime import link
from tests.support import assert_same

MEAN = np.float32([0.5, 0.4, 0.3])
MIX = np.arange(12, dtype=np.float32).reshape(3, 4)


def pasted(x):
    height, width, _ = x.shape
    canvas = np.zeros((3, -(-height // 32) * 32 + 1, -(-width // 32) * 32 + 1), x.dtype, like=x)
    canvas[:, :height, :width] = (x - MEAN).transpose(2, 0, 1)
    return canvas


def counted(x):
    cells = (x.reshape(-1, 3)[x.reshape(-1, 3)[:, 0] > 0.5] * 9).astype(np.int64)
    counts = np.zeros((10, 10), np.float32, like=x)
    np.add.at(counts, (cells[:, 0], cells[:, 1]), 1)
    return counts


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


WORK = {
    "standardize": lambda x: (x - x.mean((0, 1))) / x.std((0, 1)),
    "softmax": softmax,
    "stencil": lambda x: ((y := x * x)[2:, 1:-1] + y[:-2, 1:-1] - y[1:-1, 2:]) / 2,
    "join": lambda x: np.concatenate([x[:1], x[1:] - 0.97 * x[:-1]]).transpose(2, 0, 1).copy(),
    "pad": lambda x: np.pad(x + 1, ((2, 2), (3, 3), (0, 0)), "reflect") * 2,
    "pad to a multiple": lambda x: np.pad(x + 1, ((0, 33 - x.shape[0] % 32), (0, 0), (0, 0))),
    "centre crop": lambda x: (x * 2)[x.shape[0] // 2 - 50 : x.shape[0] // 2 + 50] + 1,
    "paste": pasted,
    "mask": counted,
    "product": lambda x: mg.matmul(x * 2, MIX) + 1,
    "resize": lambda x: mg.vision.resize(x[None] * 2, (24, 24), format="NHWC"),
    "sort": lambda x: mg.sort(x + 1, axis=1)[:, :5] * 2,
    "gradient": mg.grad(lambda x: (softmax(x) * x).mean()),
}
WAYS = {
    "compile": mg.compile,
    "program": lambda f: mg.trace(f, mg.Spec((None, None, 3), np.float32)).compile(),
}


def photos(count, low=300, high=480):
    rng = np.random.default_rng(0)
    whole = rng.random((high, high + 40, 3), np.float32)
    shapes = rng.integers(low, high, (count, 2))
    return [np.ascontiguousarray(whole[:height, :width]) for height, width in shapes]


@pytest.fixture
def planned(monkeypatch):
    """Has an entry for each time that the passes and the planner ran."""
    made, plan = [], link.plan_within
    monkeypatch.setattr(link, "plan_within", lambda *args: made.append(None) or plan(*args))
    return made


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", WORK)
def test_most_new_shapes_are_only_bound_and_get_the_plan_that_they_would_alone(way, name, planned):
    function, inputs = WAYS[way](WORK[name]), photos(60)
    for x in inputs[:30]:
        function.plan(x)
    planned.clear()
    plans = [function.plan(x) for x in inputs[30:]]
    assert len(planned) <= 4
    for x, plan in zip(inputs[-3:], plans[-3:], strict=True):
        alone = WAYS[way](WORK[name])
        assert plan == alone.plan(x)
        assert_same(function(x), alone(x))


def test_crops_of_one_size_from_any_width_share_a_class(planned):
    function = mg.compile(lambda x: (x[10:210, 20:220] - MEAN).transpose(2, 0, 1).copy())
    for x in photos(40):
        assert_same(function(x), function.__wrapped__(x))
    assert len(planned) == 2


def test_an_eager_call_asks_its_operator_only_for_the_first_shapes(monkeypatch):
    kind, asked = type(mg.trace(mg.sum, np.ones(3)).operators[0]), []
    kernels = kind.kernels
    monkeypatch.setattr(kind, "kernels", lambda *args: asked.append(None) or kernels(*args))
    apply.cache.clear()
    for length in range(10, 200):
        assert mg.sum(np.ones((length, 3), int), axis=0).tolist() == [length] * 3
    assert len(asked) == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_shape_that_a_template_cannot_take_raises_as_it_would_alone(way):
    function = WAYS[way](lambda x: mg.sum(x * 2, axis=2).reshape(-1, 2) + mg.max(x, axis=(0, 1))[0])
    for rows in (2, 4, 6, 8):
        function(np.ones((rows, 3, 3), np.float32))
    with pytest.raises(ValueError, match=r"(?s)reshape.*test_changing_shapes|cannot reshape|make"):
        function(np.ones((5, 3, 3), np.float32))
    assert function(np.ones((10, 3, 3), np.float32)).shape == (15, 2)


def test_a_users_rules_see_only_real_integers():
    seen = set()

    class Doubled(mg.Operator):
        def infer(self, x):
            seen.update(map(type, x.shape))
            return x

        def compute(self, x):
            return x * 2

    class Averaged(mg.Operator):
        def expand(self, x):
            seen.update(map(type, x.shape))
            return x / x.shape[0]

    for operator, factor in ((Doubled(), lambda n: 2), (Averaged(), lambda n: 1 / np.float32(n))):
        function = mg.compile(lambda x, operator=operator: operator(x + 0))
        for length in range(2, 12):
            assert_same(function(np.ones(length, "f4")), np.full(length, factor(length), "f4"))
    assert seen == {int}
