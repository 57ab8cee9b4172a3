"""Nothing that a program can see tells a compiled function from the plain one."""

import collections
import contextlib
import copy
import ctypes
import dataclasses
import functools
import gc
import itertools
import json
import pickle
import queue
import random
import sys
import threading
import traceback
import warnings
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage

import mgbcore as mg
from tests.capture.scenarios import CALLS, LARGE, assert_alike, eighths, raised, scenario

SCALE = 1.0
KEPT = None


# Python's state


@scenario
def test_globals_closures_and_attributes_are_read_on_each_call(decorate, x):
    global SCALE

    class Model:
        @decorate
        def __call__(self, x):
            return x * SCALE + offset + weights if self.is_on else x

    model, weights = Model(), np.zeros_like(x)
    for offset in CALLS:
        SCALE, model.is_on = offset + 0.5, offset != 1
        weights += 1
        yield model(x)


@scenario
def test_random_draws(decorate, x):
    rng = np.random.default_rng(0)

    @decorate
    def augment(x):
        channels = [0, 1, 2]
        random.shuffle(channels)
        y = x[:, channels] * random.random()
        rng.shuffle(x)
        return y + rng.integers(0, 9, x.shape)

    for _ in CALLS:
        yield augment(x)


@scenario
def test_results_that_are_kept_anywhere_are_real(decorate, x):
    holder, log = type("Holder", (), {})(), []

    @decorate
    def keep(x, sample):
        global KEPT
        KEPT, holder.total, sample["x"] = x + 1, (x * 2).sum(), sample["x"] * 2
        log.append({"deep": [(x[::-1] - 1).T]})
        hidden = x * 3
        return lambda: hidden

    sample = {"x": x}
    for _ in CALLS:
        yield keep(x, sample)(), KEPT, holder.total, sample, log


@scenario
def test_identity(decorate, x):
    @decorate
    def same(x):
        y = x + 1
        names, address = [y], id(y)
        scipy.ndimage.uniform_filter(y, 2)
        view = (x * 2)[1:]
        return y, (y is names[0], id(y) == address, np.asarray(y) is y, view.base.shape)

    y, facts = same(x)
    yield y, facts, y.base is None, y.flags.owndata, sys.getrefcount(y)
    y.resize((len(x) + 1, 3), refcheck=False)
    yield y


@scenario
def test_objects_in_and_out(decorate, x):
    @dataclasses.dataclass
    class Interval:
        low: np.ndarray
        high: np.ndarray

        def __add__(self, shift):
            return Interval(self.low + shift, self.high + shift)

        def __getitem__(self, key):
            return Interval(self.low[key], self.high[key])

        @functools.cached_property
        def width(self):
            return self.high - self.low

    widen = decorate(lambda interval: ((interval + 1)[::2], interval.width * 2))
    interval = Interval(x, x * 2)
    for _ in CALLS:
        moved, width = widen(interval)
        yield moved.low, moved.high, width, interval.width


@scenario
def test_out_belongs_to_a_function_that_has_it(decorate, x):
    total = np.ones_like(x)
    yield decorate(lambda x, out=None: np.add(out, x * 2, out=out))(x, out=total) is total, total


@scenario
def test_a_generator_function(decorate, x):
    @decorate
    def doubled(x):
        for _ in CALLS:
            yield x * 2

    for y in doubled(x):
        x += 1
        yield y


# Values and types


@scenario
def test_branches_loops_and_lengths_that_depend_on_values(decorate, x):
    @decorate
    def halve(x, limit):
        steps = 0
        while (x * 2).max() > limit:
            x, steps = x / 2, steps + 1
        kept = x[x > limit / 4]
        return steps, len(kept), kept[: kept.shape[0] // 2] + 1

    for limit in (1, 9, 100):
        yield halve(x, limit)


@scenario
def test_type_tests(decorate, x):
    @decorate
    def kinds(x):
        y, total, count = x.T + 1, (x * 2).sum(), (x > 1).sum()
        return (
            [(type(z), np.isscalar(z), np.iterable(z), np.shape(z)) for z in (y, total, count)],
            isinstance(y, np.ndarray | list),
            isinstance(x.sum() * 2, float),
            [hasattr(x * 2, name) for name in ("at", "numpy", "flags", "__len__")],
            hasattr(x.sum(), "__len__"),
            ((x.T + 1).flags.f_contiguous, (x * 2).strides, np.result_type(x * 2, np.float32)),
            [0] * (x[:2] > 0).sum(),
            json.dumps((x * 2).sum()),
            f"{(x * 2).max():.2f} {(x * 2)[:1]}",
            x.max() > 0 and (x.min() > 0) is np.True_,
        )

    yield kinds(x)


@scenario
def test_numbers_keep_their_rules(decorate, x):
    pixels, single = (x * 30).astype(np.uint8), x.astype(np.float32)
    for function in (lambda a, n: a + n, lambda a, n: a**n, lambda a, n: np.clip(a, n, 99) < n):
        compiled = decorate(function)
        for number in (3, 2, 300, -1, 0.5, 2.0, True, np.int64(2), np.float32(3), 1j):
            with np.errstate(all="ignore"):
                yield raised(compiled, pixels, number), raised(compiled, single, number)


@scenario
def test_memory_order(decorate, x):
    cube = np.stack([x, x + 1]).transpose(1, 2, 0)
    for function in (
        lambda a: a[:, [2, 0]],
        lambda a: a[np.arange(len(a))[::-1]],
        lambda a: a.max(1),
        lambda a: np.concatenate([a, a], 1),
        lambda a: np.pad(a.T, 1),
        lambda a: np.roll(a, 1, 0),
        lambda a: np.cumsum(a, 1),
        lambda a: np.sort(a, 1),
        lambda a: np.where(a > 1, a, 0),
        lambda a: np.zeros_like(a),
        lambda a: np.array([a, a]),
        lambda a: np.asfortranarray(a * 2),
        lambda a: (a * 2).reshape(-1, 2, order="F"),
    ):
        yield decorate(function)(cube), decorate(function)(np.asfortranarray(cube))


@scenario
def test_the_order_of_a_temporary_that_numpy_reuses(decorate, x):
    cube = np.stack([x, x]).transpose(1, 2, 0)
    function = decorate(lambda a, b: (a * 2 + b, b + a * 2, b - a * 2, np.cumsum(a, 0) / b))
    for a, _ in itertools.product((np.asfortranarray(x), cube), CALLS):
        yield [result.strides for result in function(a, np.ascontiguousarray(a))]


@scenario
def test_numpy_reuses_no_array_that_has_a_name(decorate, x):
    def shifted(a):
        t = a + 1
        return t  # noqa: RET504

    def on_the_left(a, b):
        t = a + 1
        return t + b

    def on_the_right(a, b):
        t = a + 1
        return b + t

    def rebound(a, b):
        a = a + 1
        a = a * b
        return a  # noqa: RET504

    def passed_through(a, b):
        t = a + 1
        return np.asarray(t) + b

    def one_of_two(a, b, is_named):
        t = a + 1
        return (t if is_named else a * 2) + b

    def before_foreign_code(a, b):
        t = a + 1
        return t + (scipy.ndimage.maximum_filter(b, 1) if b.ndim else b)[:]

    for function in map(decorate, [
        on_the_left,
        on_the_right,
        rebound,
        passed_through,
        before_foreign_code,
        functools.partial(one_of_two, is_named=True),
        functools.partial(one_of_two, is_named=False),
        lambda a, b: (lambda t: t + b)(a + 1),
        lambda a, b: shifted(a) + b,
        lambda a, b: a * 2 + scipy.ndimage.maximum_filter(b, 1)[:],
    ]):  # fmt: skip
        yield [function(np.asfortranarray(x), x).strides for _ in CALLS]


@scenario
def test_orders_that_a_few_elements_do_not_show(decorate, x):
    @decorate
    def function(x):
        wide = np.hstack([x, x])
        repeated = np.broadcast_to(x[0] * 2, x.shape)
        return np.diff(x.T.copy().T, 2, 0), np.delete(wide, [1, 2], 1), repeated.ravel("K")

    for _ in CALLS:
        yield function(x)


@scenario
def test_pythons_complex_numbers_take_a_float64_for_a_float(decorate, x):
    yield decorate(lambda x: 1j * x.max() * x.astype(np.float32))(x)
    yield raised(decorate(lambda x: (1 + 0j) / (x * 0).max()), x)


@scenario
def test_resize_and_read_only_parts(decorate, x):
    @decorate
    def function(x):
        real, pending = np.arange(5), x * 2
        real.resize(9, refcheck=sys.version_info < (3, 14))
        pending.resize(4, refcheck=sys.version_info < (3, 14))
        return real, pending, (x + 1).imag

    results = function(x)
    yield results, results[2].flags.writeable


@scenario
def test_containers_that_hold_themselves(decorate, x):
    nodes = [{} for _ in range(20)]
    for node in nodes:
        node["others"] = [other for other in nodes if other is not node]
    doubled, returned = decorate(lambda nodes, x: (x * 2, nodes))(nodes, x)
    yield doubled, returned is nodes
    yield raised(decorate(lambda x: np.add(x * 2, [nodes], dtype=float)), x)


@scenario
def test_a_cycle_and_the_functions_own_attributes(decorate, x):
    factors = itertools.cycle([1, 2])

    def scale(x, **keywords):
        return np.multiply(x, next(factors), **keywords)

    scale.unit = "metres"
    decorated = decorate(scale)
    for _ in range(5):
        yield decorated(x, out=np.empty(x.shape, np.float32)), decorated.unit


@scenario
def test_warnings_of_slices_with_too_few_values(decorate, x):
    def with_a_hole(x):
        y = x * 2
        y[:, 0] = np.nan
        return y

    for function in map(decorate, [
        lambda x: np.nanmean(with_a_hole(x), 0),
        lambda x: np.nanmax(with_a_hole(x), 0),
        lambda x: np.nanmax(with_a_hole(x), 1),
        lambda x: np.var(x * 0, 0, ddof=len(x) - 1),
        lambda x: np.broadcast_arrays(x * 2, x[0] + 1)[1] + 1,
    ]):  # fmt: skip
        for _ in CALLS:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                result = function(x)
            yield result, [str(warning.message) for warning in caught]


@scenario
def test_a_late_error_ends_no_loop_and_reaches_no_generator(decorate, x):
    index = np.arange(len(x)) + 1

    def steps():
        try:
            yield 1
            yield zlib.crc32(b"a foreign call")
        except IndexError:
            yield 3

    def resumed(x):
        running = steps()
        next(running)
        return x[index], next(running)

    yield raised(decorate(lambda x: len(list(x[index, 0]))), x)
    yield raised(decorate(lambda x: any(x[index, 0] < 0)), x)
    yield raised(decorate(resumed), x)


@scenario
def test_writes_through_records_and_deletions(decorate, x):
    class Clearing:
        def __delitem__(self, key):
            x[key] = 0

    @decorate
    def function(table, memory):
        before = table["a"] + 1, np.frombuffer(memory, np.uint8) + 1
        table[0]["a"] = 5
        del memory[:5]
        doubled = x * 2
        del Clearing()[0]
        return before, doubled

    yield function(np.zeros(len(x), [("a", float), ("b", float)]), bytearray(len(x)))


@scenario
def test_what_mgbcore_lacks(decorate, x):
    records = np.zeros(len(x), [("a", "f4"), ("b", ">i2")])
    records["a"], records["b"] = x[:, 0], 2
    yield decorate(lambda r: np.hypot(r["a"] * 2, r["b"]) + 1)(records)
    yield decorate(lambda x: (x * 2).astype(np.longdouble).astype(float) + np.median(x, 0))(x)
    yield decorate(lambda x: (x * 8).astype("q").dtype.char)(x)
    yield decorate(lambda x: (x * 8).astype(int).astype("m8[s]") * 2)(x)
    yield decorate(lambda m: m - m.max())(np.ma.masked_greater(x, 4)).filled(0)
    yield decorate(lambda x: np.abs(np.fft.rfft(x * 2)) + 1)(x)


def test_a_memory_map_keeps_its_class(policy, tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f8", (LARGE, 3))
    mapped[:] = eighths(LARGE)
    again = np.load(tmp_path / "x.npy", "r+")

    def function(m):
        before = m * 2
        again[0] += 1
        return [type(y) for y in (m[1:], m.T, m.copy(), m.astype("f4"), m + 1)], before[0] - m[
            0
        ] * 2

    assert_alike(mg.compile(function)(mapped), function(mapped))


# Errors and warnings


@scenario
def test_an_error_reaches_its_own_handler(decorate, x):
    def inside(x, rows):
        try:
            return (x + 1)[rows] * 2
        except IndexError:
            return "caught"

    def before(x, rows):
        found = (x + 1)[rows]
        try:
            return float(found.sum())
        except IndexError:
            return "caught"

    def suppressed(x, rows):
        y = x + 1
        with contextlib.suppress(IndexError):
            y[rows] = 0
        return y

    def unused(x, rows):
        x[rows]
        return x + 1

    def earlier_wins(x, rows):
        x[rows]
        raise KeyError

    def before_a_write(x, rows):
        x[rows]
        x[0] = -1

    for function in (inside, before, suppressed, unused, earlier_wins, before_a_write):
        compiled = decorate(function)
        for shift in (1, 0, 1):
            y = x.copy()
            yield raised(compiled, y, np.arange(len(x)) + shift), y


@scenario
def test_a_negative_length(decorate, x):
    for create in map(decorate, [
        lambda x, n: np.zeros(n),
        lambda x, n: np.empty((n,)),
        lambda x, n: np.full(n, x.sum()),
        lambda x, n: np.ones((n, n)),
        lambda x, n: np.zeros_like(x[:, 0] * 2, shape=n),
        lambda x, n: np.full_like(x * 2, 3, shape=n),
    ]):  # fmt: skip
        yield raised(create, x, -1), raised(create, x, -LARGE)


@scenario
def test_what_was_stored_before_an_error_is_kept(decorate, x):
    state = {"found": x}

    @decorate
    def fail(x):
        state["double"] = x * 2
        state["found"] = x[np.arange(len(x)) + 1]

    yield raised(fail, x), state


@scenario
def test_errstate(decorate, x):
    @decorate
    def inverse(x, action):
        y, calls = x * 0, []
        with np.errstate(divide=action, call=lambda *details: calls.append(details)):
            z = 1 / y
        return z, calls

    for action in ("raise", "call", "ignore"):
        yield raised(inverse, x, action)


@scenario
def test_tracebacks_and_warnings_point_at_the_same_lines(decorate, x):
    def inner(x):
        warnings.warn("inner", stacklevel=2)
        return x * 2 + x[:2]

    @decorate
    def outer(x):
        warnings.warn("outer", stacklevel=2)
        (x * 1j).astype(float)
        return [inner(y) for y in (x + 1,)]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outer(x)
        except ValueError as error:
            frames = traceback.extract_tb(error.__traceback__)
            yield str(error), [(f.filename, f.lineno, f.colno, f.name) for f in frames]
    yield [(w.category, w.filename, w.lineno) for w in caught]


# Writes and aliases


@scenario
def test_writes_to_arguments(decorate, x):
    @decorate
    def relax(a, b):
        old = a * 1
        for _ in range(3):
            b[1:-1] = (a[:-2] + a[2:]) / 2
            a[1:] += a[:-1] - b[1:]
            a[::-1] = a * 0.5
        a[a > 2] = 1
        np.add.at(b, np.arange(len(b)) // 2, a)
        np.multiply(a, 2, out=b)
        return a, old

    other = np.zeros_like(x)
    for _ in CALLS:
        a, old = relax(x, other)
        yield a is x, old, x, other


@scenario
def test_pending_reads_come_before_any_kind_of_write(decorate, x):
    class Box:
        def __setitem__(self, key, value):
            x[key] = value

        content = property(None, lambda self, value: x.fill(value))

    def refill():
        yield from [x.fill(9)]

    @contextlib.contextmanager
    def cleared():
        yield
        x[...] = 8

    def in_a_block():
        with cleared():
            return x * 3

    for write in (
        lambda: x.sort(0),
        lambda: np.copyto(x, 2),
        lambda: x.flat.__setitem__(0, 3),
        lambda: np.random.default_rng(0).random(out=x),
        lambda: np.cumsum(x[::-1].copy(), 0, None, x),
        lambda: ctypes.memset(x.ctypes.data, 0, 8),
        lambda: memoryview(x).__setitem__((0, 0), 4.0),
        lambda: x.view(np.int64).__setitem__(0, 0),
        lambda: setattr(x, "real", 5),
        lambda: Box().__setitem__(..., 6),
        lambda: setattr(Box(), "content", 7),
        lambda: list(map(x.fill, [8])),
        lambda: [0 for _ in refill()],
        in_a_block,
    ):
        yield decorate(lambda write=write: (x * 2, write(), x + 1)[::2])()


@scenario
def test_views_of_pending_arrays(decorate, x):
    @decorate
    def views(x, top):
        y = x * 2
        rows, flat, before = y[top : top + 2], y.reshape(-1), y + 0
        rows += 1
        flat[::5] = -1
        y.T[0, top] = 7
        z = y * 1j
        z.real[1:] = 3
        gathered = x[:, [2, 0]]
        gathered.ravel()[0] = -5
        return y, rows, before, z, z.imag, gathered, np.broadcast_to(y[0], (2, 3))

    for top in CALLS:
        results = views(x, top)
        yield results, [np.shares_memory(results[0], z) for z in results]
        yield [z.flags.writeable for z in results]


FAR_VIEWS = {
    "split": lambda t: np.split(t, [len(t) - 1])[1],
    "equal sections": lambda t: np.split(t, 5)[4],
    "array_split": lambda t: np.array_split(t, 7)[5],
    "a split vector": lambda t: np.array_split(t.reshape(-1), [9, 50])[1],
    "hsplit": lambda t: np.hsplit(t, [5, 8])[1],
    "vsplit": lambda t: np.vsplit(t, [5, -8])[2],
    "dsplit": lambda t: np.dsplit(t[None], [5])[1],
    "unstack": lambda t: np.unstack(t, axis=1)[7],
    "trim_zeros": lambda t: np.trim_zeros(t[7]),
    "diagonal": lambda t: np.diagonal(t, 7),
    "the method diagonal": lambda t: t.diagonal(-7),
    "diag": lambda t: np.diag(t, 7),
    "linalg.diagonal": lambda t: np.linalg.diagonal(t, offset=-7),
    "einsum": lambda t: np.einsum("ii->i", t[:9, :9]),
    "windows": lambda t: np.lib.stride_tricks.sliding_window_view(t, 7, 1),
    "broadcast_to": lambda t: np.broadcast_to(t[7], (9, t.shape[1])),
}


@pytest.mark.parametrize("name", FAR_VIEWS)
def test_a_view_that_starts_far_into_a_pending_array(policy, name):
    def function(x):
        t = x + 1
        view = FAR_VIEWS[name](t)
        t *= 2
        seen = view + 0
        if view.flags.writeable:
            view[...] = -1
        return t, view, seen

    x = eighths(LARGE).reshape(-1, 30)
    got, want = mg.compile(function)(x), function(x)
    assert_alike(got, want)
    assert np.shares_memory(got[0], got[1])


@scenario
def test_a_call_that_changes_nothing_copies_just_where_numpy_does(decorate, x):
    for unchanged in (
        lambda t: np.roll(t, 0),
        lambda t: np.tile(t, 1),
        lambda t: np.pad(t, 0),
        lambda t: np.diff(t, 0),
        lambda t: np.delete(t[:, 0], []),
        lambda t: np.take(t, 4, 0),
        lambda t: t.conj(),
        lambda t: t.astype(float, copy=False),
        lambda t: np.ravel(t[::-1]),
    ):
        yield np.shares_memory(*decorate(lambda x, f=unchanged: (t := x + 1, f(t)))(x))


@pytest.mark.parametrize("strict", [False, True])
def test_the_unstacked_elements_of_a_vector_are_copies(policy, strict):
    def function(x):
        t = x + 1
        elements = np.unstack(t[:9, 0])
        t *= 0
        return elements

    assert_alike(mg.compile(function, strict=strict)(eighths(LARGE)), function(eighths(LARGE)))


@scenario
def test_views_of_arguments_stay_views(decorate, x):
    function = decorate(lambda x: (x[1:].T, x.reshape(-1), np.asarray(x), x * 1, np.diag(x[:3])))
    yield [np.shares_memory(result, x) for result in function(x)]


# Other code


@scenario
def test_foreign_code_gets_real_arrays(decorate, x):
    @decorate
    def function(x):
        y = x * 2
        before = y + 1
        scipy.ndimage.uniform_filter1d(x, 2, 0, output=y)
        copies = copy.copy(x + 1), copy.deepcopy([x + 2]), pickle.loads(pickle.dumps(x + 3))
        return before, y * 2, copies, weakref.ref(y)() is y, bytes((x + 4)[:1])

    for _ in CALLS:
        yield function(x)


@scenario
def test_other_threads(decorate, x):
    @decorate
    def function(x):
        y, lock, results = x * 2, threading.Lock(), queue.Queue()
        with ThreadPoolExecutor(2) as pool, lock:
            z = y + 1
            pool.submit(lambda: results.put((type(z), z.max()))).result()
        return results.get(), z

    yield function(x)


def test_a_thread_that_finds_a_stand_in_computes_it(policy):
    x, shared, seen = eighths(LARGE), [], []

    def look():
        while not shared:
            pass
        seen.append(np.array(shared[0]))

    @mg.compile
    def function(x):
        shared.append(x * 2)
        y = x
        while not seen:
            y = x + 1
        return y

    thread = threading.Thread(target=look)
    thread.start()
    function(x)
    thread.join()
    assert_alike(seen[0], x * 2)


def test_nothing_keeps_the_users_objects_alive(policy):
    class Model:
        def __init__(self):
            self.weights = eighths(LARGE)

        def run(self, x):
            return (lambda: x * self.weights)()

    model, x, call = Model(), eighths(LARGE), mg.compile(lambda model, x: model.run(x))
    gc.disable()
    try:
        references = list(map(weakref.ref, (call(model, x), model, model.weights, x)))
        del model, x
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


# PyTorch's tensors


def test_pytorch_arguments_act_as_numpy_arrays(policy):
    torch = pytest.importorskip("torch")

    @mg.compile
    def function(batch, total):
        batch["x"] = np.asarray(batch["x"]) * 2
        total += 1
        return batch, total, batch["x"].sum(), isinstance(total, np.ndarray)

    batch, total = {"x": torch.ones(3), "name": "cat"}, torch.zeros(2)
    got = function(batch, total)
    assert (got[0] is batch, got[1] is total, got[3]) == (True, True, True)
    assert (batch["x"].tolist(), total.tolist()) == ([2, 2, 2], [1, 1])
    assert [type(x) for x in (batch["x"], got[2])] == [torch.Tensor] * 2


def test_what_a_function_only_passes_by_is_left_as_it_is(policy):
    torch = pytest.importorskip("torch")
    items = {"x": torch.ones(3), "a": np.ones(2), "w": torch.ones(1, requires_grad=True)}
    for batch in (dict(items), collections.Counter(items)):
        assert mg.compile(lambda batch: batch["x"] * 2)(batch).tolist() == [2, 2, 2]
        assert {key: id(item) for key, item in batch.items()} == {k: id(items[k]) for k in items}


@pytest.mark.parametrize(
    "function",
    [
        lambda t: t.transpose(0, 1),
        lambda t: (t + 1).std(),
        lambda t: t.max(0),
        lambda t: t.repeat(2, 1),
        lambda t: t.sort(),
    ],
)
def test_a_method_with_two_meanings_is_refused(policy, function):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"PyTorch.*Write np\.\w+"):
        mg.compile(function)(torch.ones(2, 2))
    assert mg.compile(lambda t: np.std(t) + t.max() + t.std(ddof=0))(torch.ones(2, 2)) == 1
