"""Which results are channels-last, and that a format never changes a value."""

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore._ext.core.axes import CHANNELS_LAST
from tests.support import (
    any_device,
    assert_same,
    moving_strides,
    outcome,
    pick,
    ramp,
    random_key,
    rngs,
    tensor,
)

SHAPES = [(2, 3, 4, 5), (2, 3, 4, 5, 3)]
WAYS = ["eager", "compiled", "traced", "open"]
PAIR = np.array([1, 0, 1])


def stored(array, format="nhwc"):
    """A NumPy array with the same shape and values in this format."""
    order = CHANNELS_LAST[array.ndim] if format == "nhwc" else range(array.ndim)
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def run(way, function, *arrays):
    tensors = list(map(tensor, arrays))
    if way in ("eager", "compiled"):
        return (function if way == "eager" else mg.compile(function))(*tensors)
    first = (None,) if way == "open" else ()
    specs = [mg.Spec(first + x.shape[len(first) :], x.dtype, x.device) for x in tensors]
    return mg.trace(function, *specs).compile()(*tensors)


def assigned(key, value=None):
    def function(x):
        y = x * 1
        y[key] = (x * 2)[key] if value is None else value
        return y

    return function


def mask_of(x, axis):
    return x.sum(tuple(a for a in range(x.ndim) if a != axis)) != x[(0,) * x.ndim]


KEEPING = {
    "elementwise": lambda x: mg.where(x > 9, mg.sqrt(x), -x) + x[0, 0],
    "cast": lambda x: x.astype(np.float32),
    "broadcast": lambda x: mg.broadcast_to(x[..., :1], mg.shape_of(x)),
    "slice": lambda x: x[:, 1:, ::2],
    "index_batch": lambda x: x[PAIR],
    "index_channels": lambda x: x[:, PAIR],
    "index_last": lambda x: x[..., PAIR],
    "index_two": lambda x: x[..., PAIR[:, None], PAIR],
    "mask_batch": lambda x: x[mask_of(x, 0)],
    "mask_channels": lambda x: x[:, mask_of(x, 1)],
    "mask_last": lambda x: x[..., mask_of(x, x.ndim - 1)],
    "take": lambda x: mg.take(x, PAIR, axis=2),
    "take_along_axis": lambda x: mg.take_along_axis(x, mg.argsort(-x, axis=1), axis=1),
    "mesh_index": lambda x: mg.mesh_index(x, {1: PAIR, 3: PAIR}),
    "mesh_nothing": lambda x: mg.mesh_index(x, {}),
    "mesh_set": lambda x: mg.mesh_set(x, {1: PAIR, 3: PAIR}, 7),
    "mesh_add": lambda x: mg.mesh_add(x, {2: PAIR}, x[:, :, :3]),
    "assign_slice": assigned(np.s_[:, :1]),
    "assign_array": assigned(np.s_[:, PAIR]),
    "at_set": lambda x: x.at[:, PAIR].set(x[:, :3]),
    "at_add": lambda x: x.at[..., PAIR, PAIR].add(0.5),
    "at_max": lambda x: x.at[1:].max(70.0),
    "at_mask": lambda x: x.at[:, mask_of(x, 1)].set(x[:, :1]),
    "pad_traced": lambda x: mg.pad(x, mg.shape_of(x, axis=0), constant_values=x[(1,) * x.ndim]),
    **{f"concat_{a}": lambda x, a=a: mg.concat([x, -x], axis=a) for a in (0, 1, 2, -1)},
    **{
        f"pad_{mode}": lambda x, mode=mode: mg.pad(x, (1, 2), mode)
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    },
}
CONVERTING = {
    "copy": lambda x: x.copy(),
    "reshape": lambda x: x.reshape(-1, 3, 2, 5),
    "stack": lambda x: mg.stack([x, x], axis=1),
    "stack_planes": lambda x: mg.stack([x[:, 0], x[:, 1]], axis=1),
    "roll": lambda x: mg.roll(x, 1, axis=1),
    "roll_traced": lambda x: mg.roll(x, mg.shape_of(x, axis=0), axis=1),
    "tile": lambda x: mg.tile(x, 2),
    "repeat": lambda x: mg.repeat(x, [1, 2, 0], axis=1),
    "sort": lambda x: mg.sort(x, axis=1),
    "topk": lambda x: mg.topk(x, 2).values,
    "cumulative_sum": lambda x: mg.cumulative_sum(x, axis=1, include_initial=True),
    "sum": lambda x: x.sum(0, keepdims=True),
    "tril": mg.tril,
    "take_flat": lambda x: mg.take(x, ramp(2, 3, 2, 2, dtype=int)),
    "index_to_another_rank": lambda x: x[:, :, PAIR, PAIR],
    "index_by_channels_last": lambda x: x.reshape(-1)[x.astype(int)],
}


@any_device
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", KEEPING)
def test_operators_with_a_rule_keep_the_format(name, way):
    for shape in SHAPES:
        plain = run(way, KEEPING[name], ramp(*shape))
        last = run(way, KEEPING[name], stored(ramp(*shape)))
        assert (plain.format, last.format) == ("nchw", "nhwc")
        assert_same(last, plain)


@any_device
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CONVERTING)
def test_other_operators_give_row_major_results(name, way):
    got = run(way, CONVERTING[name], stored(ramp(2, 3, 4, 5)))
    assert got.layout.is_contiguous
    assert_same(got, CONVERTING[name](tensor(ramp(2, 3, 4, 5))))


@any_device
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shape", SHAPES)
def test_mixed_inputs_are_unified_in_either_order(shape, way):
    a, b = stored(ramp(*shape)), -2 * ramp(*shape)
    for function in (np.subtract, lambda *xs: np.concatenate(xs, axis=1)):
        for pair in ((a, b), (b, a)):
            got = run(way, function, *pair)
            assert got.format == "nhwc"
            assert got.physical().layout.is_contiguous
            assert_same(got, function(*pair))


def test_without_a_channels_last_rival_the_order_is_numpys():
    x, last = ramp(2, 3, 4, 5), stored(ramp(2, 3, 4, 5))
    planes = np.broadcast_to(x[:, :1].copy(), x.shape)
    others = [np.asfortranarray(x), last[:, :1], last[0], planes, ramp(3, 1, 1)]
    for other in others:
        assert moving_strides(mg.asarray(x) - other) == moving_strides(x - other)
    assert mg.asarray(planes).format == "nchw"
    assert mg.concat([planes, x]).layout.is_contiguous


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("target", ["nchw", "nhwc"])
@pytest.mark.parametrize("formats", [("nhwc", "nhwc"), ("nchw", "nhwc"), ("nchw", "nchw")])
def test_concat_into_either_format(formats, target, axis):
    pieces = [stored(ramp(2, 3, 4, 5) + 200 * n, format) for n, format in enumerate(formats)]
    want = np.concatenate(pieces, axis)
    out = mg.asarray(stored(np.zeros_like(want), target))
    assert mg.concat(pieces, axis=axis, out=out) is out
    assert_same(out, want)


@any_device
@given(rngs)
def test_any_key_reads_and_updates_as_in_numpy(rng):
    """The loops run in another order, in which repeated updates must still keep theirs."""
    array = stored(rng.normal(size=pick(rng, SHAPES)))
    key = random_key(rng, array.shape)
    selected, error = outcome(array.__getitem__, key)
    if error is None:
        values, replaced, added = rng.normal(size=selected.shape), array.copy(), array.copy()
        positions = ramp(*array.shape, dtype=int)[key].ravel()
        replaced.reshape(-1)[positions] = values.ravel()
        np.add.at(added.reshape(-1), positions, values.ravel())
        x = tensor(array)
        assert_same(x[key], selected)
        assert_same(x.at[key].set(values), replaced)
        assert_same(x.at[key].add(values), added)


def test_large_pipelines_in_bands():
    def function(x, rows):
        padded = np.pad(x[:, :, rows] * 2, ((0, 0), (0, 0), (2, 2), (1, 1)), "reflect")
        return np.concatenate([padded, padded + 1], axis=1)[..., ::2] - 1

    x, rows = stored(ramp(4, 8, 96, 96)), np.random.default_rng(0).integers(0, 96, 80)
    got = mg.compile(function)(mg.asarray(x), rows)
    assert got.format == "nhwc"
    assert_same(got, function(x, rows))


@pytest.mark.parametrize("way", ["compiled", "traced"])
def test_readers_share_one_conversion(way):
    def function(x):
        copies = x.reshape(6, 20), x.reshape(2, 60), mg.ascontiguous(x), x.to_format("nchw")
        return [mg.sort(copy) for copy in copies]

    x = stored(ramp(2, 3, 4, 5))
    spec = mg.Spec(x.shape, x.dtype)
    program = mg.compile(function) if way == "compiled" else mg.trace(function, spec).compile()
    assert [step.kernel for step in program.plan(x).steps].count("copy") == 1
    for got in program(x):
        assert_same(got.ravel(), x.ravel())


@pytest.mark.parametrize("make", [lambda x: mg.pad(x, 1), lambda x: x[PAIR], KEEPING["concat_1"]])
def test_a_write_through_a_reshape_is_traced_faithfully(make):
    def function(x):
        y = make(x)
        y.reshape(-1)[0] = -1
        return y

    assert run("compiled", function, ramp(2, 3, 4, 5))[0, 0, 0, 0] == -1
    assert run("traced", function, ramp(2, 3, 4))[0, 0, 0] == -1
    with pytest.raises(mg.TraceError, match="depends on strides"):
        run("traced", function, ramp(2, 3, 4, 5))


LOSSES = {
    "sum": lambda x: x.sum(),
    "channel_sums": lambda x: (x.sum(1) ** 2).sum(),
    "flat": lambda x: (x.reshape(-1)[::2] ** 2).sum(),
    "unused": lambda x: mg.stop_gradient(x).sum(),
    "slice": lambda x: (x[:, 1:] ** 2).sum(),
    "gather": lambda x: (x[:, PAIR] ** 2).sum(),
    "pad": lambda x: (mg.pad(x, 1, "reflect") ** 2).sum(),
    "mixed": lambda x: (x * stored(ramp(*x.shape[1:])[None])).sum(),
    "second": lambda x: mg.grad(lambda y: (y[:, PAIR] ** 3).sum())(x).sum(),
}


@any_device
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", LOSSES)
def test_a_gradient_has_its_tensors_format(name, way):
    for shape in SHAPES:
        plain = run(way, mg.grad(LOSSES[name]), ramp(*shape))
        _, last = run(way, mg.value_and_grad(LOSSES[name]), stored(ramp(*shape)))
        assert (plain.format, last.format) == ("nchw", "nhwc")
        assert_same(last, plain)


@any_device
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("own", "other"), [("nchw", "nhwc"), ("nhwc", "nchw")])
def test_a_cotangents_format_does_not_count(own, other, way):
    def pulled(x, upstream):
        return mg.vjp(lambda x: x * 2, x)[1](upstream)[0]

    array = ramp(2, 3, 4, 5)
    got = run(way, pulled, stored(array, own), stored(array, other))
    assert got.format == own
    assert_same(got, array * 2)
    assert pulled(mg.broadcast_to(array[:, :1], array.shape), array).format == "nchw"


def _assign_channel(a):
    b = a * 1
    b[:, 0:1] = a[:, 1:2]
    return b


# MegEngine 1.13 gets each of these wrong for a channels-last tensor.
FAULTS = {
    "reshape": (lambda a: a.reshape(1, 1, 2, 4), (1, 1, 2, 4), range(8)),
    "reshape_open": (lambda a: a.reshape(1, 2, -1, 1), (1, 2, 4, 1), range(8)),
    "dimshuffle": (lambda a: mg.dimshuffle(a, (3, 1, 2)), (2, 2, 2), [0, 2, 4, 6, 1, 3, 5, 7]),
    "concat": (
        lambda a: mg.concat([a, a], axis=-1),
        (1, 2, 2, 4),
        [0, 1, 0, 1, 2, 3, 2, 3, 4, 5, 4, 5, 6, 7, 6, 7],
    ),
    "channel": (lambda a: a[:, 1], (1, 2, 2), [4, 5, 6, 7]),
    "image": (lambda a: a[0], (2, 2, 2), range(8)),
    "assignment": (_assign_channel, (1, 2, 2, 2), [4, 5, 6, 7] * 2),
    "lower_rank": (lambda a: a + [10, 20], (1, 2, 2, 2), [10, 21, 12, 23, 14, 25, 16, 27]),  # noqa: RUF005
    "param_pack": (lambda a: mg.param_pack_concat([a], [0, 8]), (8,), range(8)),
}


@any_device
@pytest.mark.parametrize("way", WAYS[:3])
@pytest.mark.parametrize("name", FAULTS)
def test_the_faults_of_megengines_format_layer(name, way):
    function, shape, values = FAULTS[name]
    assert_same(run(way, function, stored(ramp(1, 2, 2, 2))), np.float64(values).reshape(shape))
