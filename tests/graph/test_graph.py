"""Graphs over open shapes: inference, dependencies, shortcuts and programs."""

import zlib
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.dispatch.builtin import Builtin, as_builtin
from mgbcore.graph import DepType, InferType
from mgbcore.runtime import runner
from tests.support import any_device, assert_like_numpy, assert_same, ramp, tensor

CAPTURED = np.zeros((4, 3))
ROWS, INDEX = mg.Spec((None, 3), float), mg.Spec((), np.int64)


class Spy(mg.Operator):
    """Doubles its input, and counts the calls of its rules."""

    def __init__(self):
        self.calls = []

    def infer(self, x):
        self.calls.append("infer")
        return x

    def compute(self, x):
        self.calls.append("compute")
        return x * 2


def names(function, *specs):
    return [operator.name for operator in mg.trace(function, *specs).operators]


@pytest.fixture
def plans(monkeypatch):
    """Has an entry for each plan that is made or bound for a shape."""
    made, plan = [], runner.Runner._plan_for_new_shape
    monkeypatch.setattr(
        runner.Runner, "_plan_for_new_shape", lambda *args: made.append(1) or plan(*args)
    )
    return made


def test_one_trace_serves_many_shapes_and_plans_each_once(plans):
    def function(x):
        half = mg.shape_of(x, axis=0) // 2
        y = mg.zeros((half * 2, 3))
        y[:half] = x[:half] / half
        return {"y": y.reshape(-1), "mean": x.T.reshape(3, -1).mean(1)}

    program = mg.trace(function, ROWS).compile()
    for x in (ramp(4, 3), ramp(7, 3), ramp(4, 3) + 1, ramp(3, 4).T):
        got, want = program(x), function(mg.asarray(x))
        assert type(got["y"]) is np.ndarray
        assert_same(got["y"], want["y"])
        assert_same(got["mean"], x.mean(0))
    assert len(plans) == 3


def test_a_new_offset_moves_a_view_and_plans_nothing(plans):
    program = mg.trace(lambda x, i, j: x[i:j] * 2, ROWS, INDEX, INDEX).compile()
    for bounds, planned in [((0, 2), 1), ((3, 5), 1), ((1, 4), 2), ((2, 4), 2), ((5, 7), 3)]:
        assert_same(program(ramp(6, 3), *bounds), ramp(6, 3)[slice(*bounds)] * 2)
        assert len(plans) == planned


def test_targets_and_sizes_may_be_tensors():
    def function(x, shape, size):
        first, rest = mg.split(x.reshape(shape), sizes=[size, shape[0] - size])
        return first, mg.broadcast_to(rest[0], shape[::-1][::-1])

    traced = mg.trace(function, ROWS, mg.Spec((2,), int), INDEX).compile()
    for run in (traced, mg.compile(function)):
        for shape, size in [((6, 2), 1), ((3, 4), 2), ((3, 4), 0)]:
            first, stretched = run(ramp(4, 3), np.array(shape), np.int64(size))
            assert_same(first, ramp(*shape)[:size])
            assert_same(stretched, np.broadcast_to(ramp(*shape)[size], shape))
        with pytest.raises(ValueError, match="must not be negative"):
            run(ramp(4, 3), np.array([3, 4]), np.int64(5))


def test_a_callback_is_called_again_only_for_a_new_length():
    lengths = []

    def callback(length):
        lengths.append(length)
        return [1, length - 1]

    def function(x, other):
        return *mg.split(x, 2, callback=callback), other + 1

    program = mg.trace(function, ROWS, ROWS).compile()
    for rows, other in [(4, 1), (4, 2), (6, 2)]:
        assert program(ramp(rows, 3), ramp(other, 3))[1].shape == (rows - 1, 3)
    assert lengths == [4, 6]


def test_an_unchanged_result_stops_the_ripple():
    spy = Spy()
    program = mg.trace(lambda x: spy(x.max(0) + x[0]), ROWS).compile()
    program(ramp(2, 3))
    spy.calls.clear()
    assert_same(program(ramp(5, 3)), np.array([24.0, 28, 32]))
    assert spy.calls == ["compute"]


@any_device
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x[:, 0] > 3].sum(0) + x,
        lambda x: (lambda y: y[y.sum(1) < 30] - y.sum(0))(x[x[:, 1] > 1]),
        lambda x: np.nonzero(x % 2),
        lambda x: x[x[:, 0] > 3, [1]],
        lambda x: np.bincount((x[x > 4] % 5).astype(int), minlength=2),
        lambda x: np.repeat(x, x[:, 0].astype(int), 0),
        lambda x: np.concatenate([x[x < 3], np.zeros_like(x[x > 7])]),
        lambda x: x[x > 99].max(),
    ],
)
def test_shapes_that_depend_on_the_data(function):
    for rows in (0, 1, 5):
        assert_like_numpy(function, ramp(rows, 3))
    program = mg.trace(function, mg.Spec(ROWS.shape, ROWS.dtype, tensor(0).device)).compile()
    assert_like_numpy(lambda x: program(x) if isinstance(x, mg.Tensor) else function(x), ramp(6, 3))


def test_a_plan_with_a_mask_has_dynamic_buffers():
    plan = mg.trace(lambda x: x[x > 2] * 2, ramp(6)).compile().plan(ramp(6))
    assert [step.kernel for step in plan.steps] == ["map", "reduce", "compact", "map"]
    assert sum(buffer.role == "dynamic" for buffer in plan.buffers) == 2


def test_infer_types():
    def function(x, n):
        return mg.shape_of(x, axis=1) * 2, mg.shape_of(x), n + 1, x[:n], x.sum(0), x[x > 0]

    graph = mg.trace(function, ROWS, INDEX)
    const, static, dynamic = InferType
    assert list(map(graph.infer_type, graph.outputs)) == [
        (const, const), (const, static), (const, static), (static, dynamic), (const, dynamic),
        (dynamic, dynamic),
    ]  # fmt: skip
    assert list(map(graph.infer_shape, graph.outputs)) == [(), (2,), (), None, (3,), None]
    assert graph.infer_value(graph.outputs[0]) == 6
    assert graph.infer_value(graph.outputs[1]) is None


def test_a_producer_whose_shape_alone_is_needed_never_runs():
    spy = Spy()
    program = mg.trace(lambda x: mg.zeros_like(spy(x)) + mg.shape_of(spy(x))[0], ROWS).compile()
    assert_same(program(ramp(2, 3)), np.full((2, 3), 2.0))
    assert "compute" not in spy.calls


def test_what_an_operator_needs_of_each_input():
    class Resized(mg.Operator):
        inputs = ("x", "like", "after", "*lengths")
        needs: ClassVar = {
            "x": DepType.DEV_VALUE,
            "like": DepType.SHAPE,
            "after": DepType.DEV_COMP_ORDER,
            ...: DepType.HOST_VALUE,
        }

        def infer(self, x, like, after, *lengths):
            given = [None if n.value is None else int(n.value) for n in lengths]
            return mg.Spec([like.shape[0], *given], x.dtype)

        def compute(self, x, like, after, *lengths):
            return np.resize(x, (len(like), *map(int, lengths)))

    unread, earlier = Spy(), Spy()

    def function(x, n):
        return Resized()(x, unread(x), earlier(x), 2, n + 1)

    want = np.resize(ramp(2, 3), (2, 2, 4))
    for run in (mg.trace(function, ROWS, INDEX).compile(), mg.compile(function)):
        assert_same(run(ramp(2, 3), np.int64(3)), want)
        with pytest.raises(ValueError, match="resized: input 0 must not be empty"):
            run(ramp(0, 3), np.int64(3))
        if isinstance(run, mg.Program):  # a compiled function runs all that may raise
            assert (unread.calls.count("compute"), earlier.calls.count("compute")) == (0, 1)
    assert_same(function(ramp(2, 3), 3), want)


def test_needs_are_mapped_over_groups_of_any_size():
    class Grouped(mg.Operator):
        inputs = ("*first", "middle", "*last")
        needs: ClassVar = {"middle": DepType.HOST_VALUE, "last": DepType.HOST_VALUE}

        def __init__(self, *sizes):
            self.sizes = sizes

        def group_sizes(self, count):
            return self.sizes

    assert as_builtin(Grouped(3, 2)).positions(DepType.HOST_VALUE, 6) == [3, 4, 5]
    assert as_builtin(Grouped(0, 0)).positions(DepType.HOST_VALUE, 1) == [0]
    with pytest.raises(TypeError, match="needs"):
        type("Misspelt", (mg.Operator,), {"inputs": ("x",), "needs": {"y": DepType.SHAPE}})


def test_operators_of_ones_own():
    class Softplus(mg.Operator):
        def expand(self, x):
            return mg.log1p(mg.exp(x))

    class Cumulative(mg.Operator):
        def infer(self, x):
            return x

        def compute(self, x):
            return np.cumsum(x, 0)

        def gradient(self, upstream, result, x):
            return [self(upstream[::-1])[::-1]]

    def loss(x):
        return Cumulative()(Softplus()(x)).sum()

    x = np.zeros((2, 3))
    for run in (loss, mg.compile(loss), mg.trace(loss, ROWS).compile()):
        assert float(run(x)) == pytest.approx(9 * np.log(2))
    assert mg.grad(loss)(x).tolist() == [[1] * 3, [0.5] * 3]
    with pytest.raises(TypeError, match="spy has no gradient"):
        mg.grad(lambda x: Spy()(x).sum())(x)
    with pytest.raises(ValueError, match="must return what `infer` gives"):
        Cumulative()(np.ones(2, np.int8))


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x, y: mg.exp(x) + mg.exp(x), ["exp", "add"]),
        (lambda x, y: (x * 0.0, x * -0.0, x * 0.0), ["multiply"] * 2),
        (lambda x, y: [mg.exp(x), x][1], []),
        (lambda x, y: mg.broadcast_to(x.reshape(mg.shape_of(x)), mg.shape_of(x)), []),
        (lambda x, y: mg.concat([x.copy()]), ["copy"]),
        (lambda x, y: mg.shape_of(mg.exp(x).reshape(mg.shape_of(y))), ["shape_of"]),
        (lambda x, y: mg.shape_of(mg.broadcast_to(x, mg.shape_of(y))), ["shape_of"]),
        (lambda x, y: x.T.T, []),
        (lambda x, y: x + mg.sqrt(mg.arange(3.0) * 2), ["add"]),
        (lambda x, y: mg.sqrt(mg.ones(5000)), ["full_like", "sqrt"]),
    ],
)
def test_what_a_graph_keeps(function, want):
    assert names(function, ROWS, ROWS) == want


def test_faults_that_other_graph_layers_had():
    def folded(function, *specs):
        graph = mg.trace(function, *specs)
        return graph.infer_value(graph.outputs[0]).tolist()

    assert folded(lambda: mg.concat([[[1, 2]], [[3]]], axis=-1)) == [[1, 2, 3]]
    assert folded(lambda: mg.arange(4)[-10:2]) == [0, 1]
    assert folded(lambda: mg.expand_dims(mg.arange(2), -1)) == [[0], [1]]
    assert folded(lambda: mg.dimshuffle(mg.ones((3, 1)), (0,))) == [1, 1, 1]
    with pytest.raises(ValueError, match="distinct axis"):
        folded(lambda: mg.dimshuffle(mg.arange(3)[:2], (0, 0)))
    one_axis = mg.trace(lambda y: mg.shape_of(mg.broadcast_to(1, mg.shape_of(y, axis=0))), ROWS)
    assert one_axis.compile()(ramp(2, 3)).tolist() == [2]

    def two_splits(x):
        first = mg.param_pack_split(x, [0, 1, 1, 4], [(1,), (3,)])
        return first + mg.param_pack_split(x, [0, 2, 2, 4], [(2,), (2,)])

    assert [x.tolist() for x in mg.compile(two_splits)(ramp(4))] == [[0], [1, 2, 3], [0, 1], [2, 3]]
    assert not mg.TensorLayout((2, 2), float, (1, -1)).is_non_overlapping


def test_a_write_through_a_reshape_of_unknown_strides_is_refused():
    def function(x, order):
        y = (x + 1).copy(order)
        y.reshape(-1)[0] = -1
        return y

    with pytest.raises(mg.TraceError, match=r"x\.copy"):
        mg.trace(function, ROWS, "K")
    assert mg.trace(function, ROWS, "C").compile()(ramp(3, 2).T, "C")[0, 0] == -1


def test_a_program_checks_its_arguments():
    program, out = mg.trace(lambda d: d["x"] + 1, {"x": ROWS}).compile(), np.zeros((2, 3))
    assert program({"x": ramp(2, 3)}, out=out) is out
    assert_same(out, ramp(2, 3) + 1)
    for given, error in [
        ({"x": ramp(2, 4)}, ValueError),
        ({"x": ramp(3)}, ValueError),
        ({"x": np.ones((2, 3), "f4")}, TypeError),
        ({"y": ramp(2, 3)}, TypeError),
    ]:
        with pytest.raises(error, match="Spec"):
            program(given)
    with pytest.raises(ValueError, match="negative"):
        mg.trace(lambda x: x, mg.Spec((-1,), float))


def test_errors_name_the_users_line():
    def function(x, y, i):
        total = x + y
        return total[i]

    line = r"\n  at .*test_graph.py:\d+: "
    program = mg.trace(function, ROWS, ROWS, mg.Spec((None,), int)).compile()
    with pytest.raises(ValueError, match=r"add: shapes \(2, 3\) and \(4, 3\).*" + line + "total ="):
        program(ramp(2, 3), ramp(4, 3), np.array([0]))
    for run in (program, mg.compile(function)):
        with pytest.raises(IndexError, match="index 2 .*" + line + "return total"):
            run(ramp(2, 3), ramp(2, 3), np.array([2]))
    with pytest.raises(ValueError, match="add: shapes"):
        mg.trace(function, ROWS, mg.Spec((None, 4), float), INDEX)


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x, i: 1 if x.sum() > 0 else 0, "np.where"),
        (lambda x, i: float(x[0, 0]), "needs the values"),
        (lambda x, i: x.__iadd__(1), "cannot write to its argument"),
        (lambda x, i: CAPTURED.__setitem__(0, x[0]), "captured"),
        (lambda x, i: np.add.at(CAPTURED, i, 1), "captured"),
        (lambda x, i: np.lexsort(x), "mg.compile"),
        (lambda x, i: zlib.crc32(x), "crc32 is foreign code"),
        (lambda x, i: [0] * len(x), "needs the values"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, remedy):
    with pytest.raises((TypeError, ValueError, IndexError)) as caught:
        mg.trace(function, ROWS, mg.Spec((2,), int))
    error = caught.value.__cause__ or caught.value
    assert type(error) is mg.TraceError
    assert remedy in str(error)


def test_a_graph_prints_as_a_listing():
    assert str(mg.trace(lambda x: (x * 2).T, ROWS)).splitlines() == [
        "graph(%0: float64[?, 3]):",
        "    %1: float64[] = 2.0",
        "    %2: float64[?, 3] = multiply(%0, %1)",
        "    %3: float64[3, ?] = permute_dims(%2, axes=(1, 0))",
        "    return %3",
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: (x - x[x > 1].max())[i:],
        lambda x, i: x[:i] + mg.arange(i),
        lambda x, i: np.split(x, [i])[1] / x[x > 1].size,
    ],
)
def test_run_time_bounds_beside_data_dependent_shapes(function):
    compiled = mg.compile(function)
    for bound in map(np.int64, (1, 3, 2)):
        assert_same(compiled(ramp(4), bound), function(mg.asarray(ramp(4)), bound))


def test_an_open_size_is_no_truth_value():
    with pytest.raises(mg.TraceError):
        mg.trace(lambda x: x if x[x > 2].size else -x, ramp(4))


def test_dicts_of_results_pair_up_by_key():
    def function(x):
        return {"a": x * 2, "b": x * 100}

    for run in (mg.compile(function), mg.trace(function, ROWS).compile()):
        out = {"b": np.zeros((1, 3)), "a": np.zeros((1, 3))}
        run(ramp(1, 3), out=out)
        assert out["a"].tolist() == [[0, 2, 4]]
        with pytest.raises(ValueError, match="keys"):
            run(ramp(1, 3), out={"a": out["a"], "c": out["b"]})
    pullback = mg.vjp(function, ramp(1))[1]
    assert pullback({"b": np.zeros(1), "a": np.ones(1)})[0].tolist() == [2]


def test_operators_differ_by_their_slots_and_their_attributes_names():
    @dataclass(frozen=True, slots=True)
    class Scaled(mg.Operator):
        factor: float

        def infer(self, x):
            return x

    class Named(mg.Operator):
        __slots__ = ("hidden",)

        def __init__(self, hidden, **attributes):
            self.hidden = hidden
            vars(self).update(attributes)

        def infer(self, x):
            return x

    operators = [Scaled(2.0), Scaled(3.0), Scaled(2.0), Named(0, a=2), Named(0, b=2), Named(1, a=2)]
    assert len(names(lambda x: [operator(x) for operator in operators], ROWS)) == 5


def test_rules_that_return_the_wrong_thing():
    def operator(**rules):
        return type(
            "Odd", (mg.Operator,), {"infer": lambda _, x: x, "compute": lambda _, x: x} | rules
        )()

    with pytest.raises(TypeError, match="odd: `infer` must return a Spec"):
        operator(infer=lambda _, x: (x.shape, x.dtype))(ramp(2))
    with pytest.raises(ValueError, match="odd: known inputs"):
        operator(infer=lambda _, x: ROWS)(ramp(2))
    with pytest.raises(TypeError, match="odd: `gradient` must return a list of 1"):
        mg.grad(operator(gradient=lambda *_: []))(1.0)


def test_an_operator_may_have_a_parameter_called_shape():
    class Tiled(mg.Operator):
        shape = (2,)

        def infer(self, x, y):
            return mg.Spec((*self.shape, *x.shape), x.dtype)

        def compute(self, x, y):
            return np.broadcast_to(x + y, (*self.shape, *x.shape))

    graph = mg.trace(lambda x: mg.shape_of(Tiled()(x, x)), mg.Spec((None,), float))
    assert graph.compile()(np.ones(3)).tolist() == [2, 3]


@pytest.mark.parametrize("name", ["place", *(x for x in vars(Builtin) if x[0] != "_"), "_kernels"])
def test_a_field_may_have_any_name_that_operator_lacks(name):
    class Scaled(mg.Operator):
        __slots__ = (name,)

        def infer(self, x):
            return x

        def compute(self, x):
            return x * getattr(self, name)

        def gradient(self, upstream, result, x):
            return [self(upstream)]

    setattr(operator := Scaled(), name, 3)
    x = np.ones(2)
    graph = mg.trace(operator, mg.Spec((None,), float))
    assert graph.operators == [operator]
    for function in (operator, graph.compile(), mg.grad(lambda x: operator(x).sum())):
        assert function(x).tolist() == [3, 3]


def test_operator_has_few_public_members():
    members = {name for name in dir(mg.Operator) if name[0] != "_"}
    assert members == {"compute", "expand", "gradient", "group_sizes", "infer", "inputs", "needs"}


def test_operators_that_share_one_attribute_stay_apart():
    class Fold(mg.Operator):
        def __init__(self, ufunc):
            self.ufunc, self.identity = ufunc, 0.0

        def infer(self, x):
            return mg.Spec((), x.dtype)

        def compute(self, x):
            return self.ufunc.reduce(x, initial=self.identity)

    both = mg.compile(lambda x: (Fold(np.add)(x), Fold(np.maximum)(x)))
    assert both(np.arange(5.0)) == (10, 4)
