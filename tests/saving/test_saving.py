"""Saved and pickled programs, and files that are not what `save` wrote."""

import contextlib
import copy
import enum
import json
import os
import pickle
import stat
import struct
import typing
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import UnionType

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from mgbcore import load
from mgbcore.dispatch.builtin import registry
from mgbcore.dispatch.operator import Operator
from mgbcore.distributed.communicators import Subgroup
from mgbcore.nn.arguments import Geometry
from mgbcore.nn.windows import SlidingWindow
from mgbcore.saving import archive, document
from mgbcore.saving.encoding import Decoder, Encoder
from mgbcore.saving.field_types import field_types, is_named_tuple, parameter_classes
from tests.end_to_end.test_random_programs import assert_all_same, random_case
from tests.graph.test_gradients import CASES, OPEN, Cube, arguments, loss_of, product_and_sum
from tests.support import (
    BFLOAT16,
    any_device,
    assert_same,
    pick,
    ramp,
    rngs,
    run_python,
    strided,
    tensor,
)

VERSION_1 = Path(__file__).parents[1] / "data/reference/version_1.mgb"
WINDOWS = SlidingWindow((2, 2), Geometry.of("test", 1, 0, 1))
VECTOR = mg.Spec((None,), float)
TABLE = np.asfortranarray(ramp(300, 4, dtype=np.float32))[::-1]
TABLE.flags.writeable = False
SPECS = mg.Spec((None, 4), np.float32), {"rows": mg.Spec((None,), np.int64), "mode": "edge"}


def many_operators(x, options):
    """VERSION_1 was saved from this. It runs on NumPy's arrays too, with exact results."""
    rows = options["rows"]
    table = TABLE if isinstance(x, np.ndarray) else mg.asarray(TABLE)
    updated = x.copy("F")
    updated[rows[0] :, ::2] = -1
    updated[1, None, ...] *= 2
    np.add.at(updated, rows, 3)
    updated[updated > 15] = 0.5
    padded = np.pad(x, ((1, 0), (2, 1)), options["mode"])
    windows = np.lib.stride_tricks.sliding_window_view(x, 2, 1)
    return {
        "moves": (np.roll(x.T, 1, 0)[::-1], np.tile(x, (2, 1)), np.flip(x).reshape(-1, 2)),
        "borders": [padded, np.pad(x, 1, constant_values=7), windows * 2],
        "chosen": (table[rows], x[x > 5], np.nonzero(x > 5)[1], np.take(x, rows, 0), updated),
        "counts": (np.bincount(rows), np.repeat(rows, rows), np.concatenate([rows, rows + 1])),
        "totals": (x.sum(0), x.max(1, keepdims=True), x.argmin(1), x.var(1), (x > 3).any(0)),
        "maps": (np.where(x > 2, np.sqrt(x * x), -np.inf), np.clip(x, 1, 6).astype(BFLOAT16)),
        "static": (None, 1.5, "text"),
    }


def sample(length=5):
    return ramp(length, 4, dtype=np.float32), {"rows": np.array([2, 0, 2, 1]), "mode": "edge"}


def assert_same_tree(got, want):
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, tuple | list):
        assert type(got) is type(want)
        for ours, theirs in zip(got, want, strict=True):
            assert_same_tree(ours, theirs)
    elif isinstance(want, np.ndarray):
        assert_same(got, want)
    else:
        assert repr(got) == repr(want)


def program_of(function, *specs):
    return mg.trace(function, *specs).compile()


@pytest.fixture(scope="module")
def shared_path(tmp_path_factory):
    return tmp_path_factory.mktemp("saving") / "program.mgb"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.mgb"


@pytest.fixture(scope="module", params=["file", "pickle"])
def again(request, shared_path):
    def through_file(program):
        program.save(shared_path)
        return load(shared_path)

    return through_file if request.param == "file" else lambda p: pickle.loads(pickle.dumps(p))


@pytest.mark.parametrize("length", [3, 8])
def test_version_1_still_loads(length):
    assert_same_tree(load(VERSION_1)(*sample(length)), many_operators(*sample(length)))


def test_a_program_survives_twice(again):
    program = again(again(program_of(many_operators, *SPECS)))
    assert_same_tree(program(*sample()), many_operators(*sample()))
    with pytest.raises(TypeError, match="traced for 'edge'"):
        program(sample()[0], sample()[1] | {"mode": "wrap"})
    with pytest.raises(ValueError, match="must not be negative"):
        again(program_of(mg.bincount, mg.Spec((None,), int)))(np.array([1, -1]))


@pytest.mark.parametrize("name", CASES)
def test_operators_and_their_backward_passes(again, name):
    program = program_of(mg.value_and_grad(loss_of(CASES[name]), (0, 1)), *OPEN)
    restored = again(program)
    assert_same_tree(restored(*arguments()), program(*arguments()))
    assert [x.name for x in restored._graph.operators if "gradient" not in x.name] == [
        x.name
        for x in program._graph.operators
        if x.name != "with_pullback" and "gradient" not in x.name
    ]


@given(rngs)
def test_random_programs(again, rng):
    function, inputs, _ = random_case(rng)
    try:
        program = program_of(function, *inputs)
    except mg.TraceError:  # a write through a reshape needs known strides
        return
    assert_all_same(again(program)(*inputs), program(*inputs))


@any_device
@given(rngs)
def test_constants_keep_their_bits(again, rng):
    dtype = pick(rng, [BFLOAT16, "u1", "f4", "c16"])
    constant = strided(rng, pick(rng, [(), (0, 3), (7, 5), (40, 3, 11)]), dtype, broadcast=True)
    constant.flags.writeable = False
    placed = tensor(constant)
    result = again(program_of(lambda: placed))()
    assert result.device is placed.device
    assert_same(result, constant)


def test_constants_keep_their_strides_and_leave_gaps_behind(path):
    signal = ramp(100_000)
    signal.flags.writeable = False
    windows = np.lib.stride_tricks.sliding_window_view(signal[:500], 400)
    kept = [TABLE, windows, np.broadcast_to(signal[:3], (10_000, 3))]
    program_of(lambda: [*kept, signal[::1000]]).save(path)
    assert path.stat().st_size < 15_000
    program = load(path)
    strides = [x.constant.strides for x in program._graph.outputs]
    assert strides == [*(x.strides for x in kept), (8,)]
    assert_all_same(program(), [*kept, signal[::1000]])


def test_a_view_that_was_bound_while_tracing_is_still_checked(again):
    program = program_of(lambda: mg.asarray(TABLE)[mg.argmax(mg.asarray(TABLE).reshape(-1)) :])
    restored = again(program)
    assert len(restored._graph._checks) == len(program._graph._checks) == 1
    assert_same(restored(), TABLE[3:])


def test_devices_are_kept(again):
    program = program_of(
        lambda x: x.to_device("cuda:0:1").to_device("cpu"), mg.Spec((2,), int, "cuda")
    )
    graph = again(program)._graph
    assert [x.device.name for x in graph._live_nodes()] == ["cuda:0", "cuda:0:1", "cpu"]


class Pair(typing.NamedTuple):
    count: object
    rest: object


def test_static_values(again):
    statics = [True, 2**70, -0.0, -np.inf, np.nan, 1j, b"\0", ..., slice(1, None), range(3), {4}]
    statics += [BFLOAT16, np.float32, float, mg.Device("cuda:1"), OrderedDict({(1, 2): [()]})]
    program = again(program_of(lambda x, given: Pair(x.count, given), Pair(VECTOR, 0), statics))
    result = program(Pair(ramp(2), 0), statics)
    for pair in (result, pickle.loads(pickle.dumps(result))):
        assert (type(pair).__name__, pair._fields) == ("Pair", Pair._fields)
        assert_same_tree([pair.count, pair.rest], [ramp(2), statics])


def test_a_long_graph(path):
    def chain(x):
        for _ in range(100_000):
            x = -x
        return x

    program_of(chain, VECTOR).save(path)
    assert len(load(path)._graph.operators) == 100_000


def test_zip64_and_constants_of_several_chunks(path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    constant = ramp(300_001)
    program_of(lambda: constant).save(path)
    assert_same(load(path)(), constant)


def test_a_new_process_loads_without_running_code():
    code = f"""
import sys
from mgbcore import load
load({str(VERSION_1)!r})
events = []
sys.addaudithook(lambda event, _: events.append(event))
load({str(VERSION_1)!r})
print(sorted({{"exec", "compile", "import", "pickle.find_class"}} & set(events)))
"""
    assert run_python(code) == "[]"


def examples_of(hint):
    """A value for each alternative of an annotation."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    plain = {int: -3, bool: True, float: 0.5, complex: 1j, str: "a", bytes: b"a", type(None): None}
    plain |= {typing.Any: slice(1), mg.Device: mg.Device("cuda"), np.dtype: BFLOAT16}
    plain |= {type: IndexError, Callable: len}
    if hint is Subgroup:
        return []  # `tests/distributed` shows that it is refused
    if origin in (UnionType, typing.Union):
        return [value for part in parts for value in examples_of(part)]
    if origin is typing.Literal:
        return list(parts)
    if origin is tuple:
        return [tuple(examples_of(part)[0] for part in parts if part is not ...)]
    if (origin or hint) in plain:
        return [plain[origin or hint]]
    if is_named_tuple(hint):
        return [hint(*(examples_of(part)[0] for part in field_types(hint).values()))]
    if issubclass(hint, enum.Enum):
        return list(hint)
    assert issubclass(hint, Operator), f"no file can hold a {hint}"
    held = (
        registry["flip"]((0,)),
        registry["adaptive_max_pool2d"]((1, 2)),
        registry["cumulative_prod"](0, np.dtype(float)),
        registry["remap"]("wrap", 0.0, True),
        WINDOWS,
        registry["eigh"]("L", True),
    )
    return [operator for operator in held if isinstance(operator, hint)][:1]


@pytest.mark.parametrize("name", registry)
def test_every_field_of_every_operator_is_saved_or_refused(name):
    kind = registry[name]
    choices = {field: examples_of(hint) for field, hint in field_types(kind).items()}
    if name == "scipy.special":
        choices = {"function": ["airy", "sici"], "position": [0, 1]}
    first = {field: values[0] for field, values in choices.items()}
    for fields in [first, *(first | {f: v} for f, values in choices.items() for v in values)]:
        operator = kind(**fields)
        if name == "with_pullback":
            assert Encoder().encode(operator)["operator"][0] == "unsaved_gradient"
        elif len in fields.values():
            with pytest.raises(TypeError, match="no Python callbacks"):
                Encoder().encode(operator)
        else:
            text = json.dumps(Encoder().encode(operator))
            assert Decoder([]).decode(json.loads(text))._identity == operator._identity


def test_the_classes_of_parameters_have_distinct_names():
    classes = {held for kind in registry.values() for held in parameter_classes(kind)}
    assert len({held.__name__ for held in classes}) == len(classes)


@dataclass(frozen=True)
class Scaled(Operator):
    factor: float

    def infer(self, x):
        return x

    def compute(self, x):
        return x * self.factor


def halves(length):
    return length // 2, length - length // 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (Scaled(2.0), "define `expand`.*got scaled"),
        (lambda x: mg.split(x, 2, callback=halves), "no Python callbacks.*halves"),
        (lambda x: (x, Path("a")), "plain data"),
    ],
)
def test_python_code_is_pickled_but_not_saved(path, function, message):
    program = program_of(function, VECTOR)
    with pytest.raises(TypeError, match=message):
        program.save(path)
    assert not list(path.parent.iterdir())
    assert_same_tree(pickle.loads(pickle.dumps(program))(ramp(5)), program(ramp(5)))


@pytest.mark.parametrize("function", [Cube(), lambda x: product_and_sum(x, x)[0]])
def test_a_gradient_in_python_is_not_replaced_by_a_wrong_one(path, function):
    program = program_of(lambda x: function(x).sum(), VECTOR)
    program.save(path)
    assert load(path)(ramp(3)) == program(ramp(3))
    with pytest.raises(TypeError, match="not saved with the program"):
        mg.grad(load(path))(ramp(3))


def test_other_gradients_survive(again):
    program = again(program_of(lambda x: (x * mg.stop_gradient(x)).sum(), VECTOR))
    assert_same(mg.grad(program)(ramp(3)), ramp(3))
    cubes = copy.deepcopy(program_of(lambda x: Cube()(x).sum(), VECTOR))
    assert_same(mg.grad(cubes)(ramp(3)), 3 * ramp(3) ** 2)


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_save_changes_nothing(path, monkeypatch, failing):
    def fail(*_):
        raise OSError("the disk is full")

    path.write_bytes(b"before")
    monkeypatch.setattr(os, failing, fail)
    with pytest.raises(OSError, match="full"):
        program_of(mg.negative, VECTOR).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"before"


def test_paths(path):
    program, link, pipe = program_of(mg.negative, VECTOR), *map(path.with_name, ("link", "pipe"))
    program.save(str(path))
    first = path.read_bytes()
    path.chmod(0o640)
    link.symlink_to(path)
    program.save(link)
    assert link.is_symlink()
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (first, 0o640)
    os.mkfifo(pipe)
    for action in (load, program.save):
        with pytest.raises(ValueError, match="regular file"):
            action(pipe)
        with pytest.raises(FileNotFoundError):
            action(path.with_name("absent") / "program.mgb")
        with pytest.raises(IsADirectoryError):
            action(path.parent)


def members(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("program.json")), file.read("constants.bin")


def write(path, graph, constants, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as file:
        file.writestr("program.json", graph if isinstance(graph, str) else json.dumps(graph))
        file.writestr("constants.bin", constants)


def assert_refused(path, message):
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        load(path)


def test_files_that_are_not_ours(path):
    (graph, constants), whole = members(VERSION_1), VERSION_1.read_bytes()
    for content in (b"", pickle.dumps(1), whole[:-1], whole + b"\0", b"\0" + whole, whole * 2):
        path.write_bytes(content)
        assert_refused(path, "zip")
    for arguments_, message in [
        ((graph | {"version": 2}, constants), "version is 2.*Upgrade"),
        ((graph | {"version": True}, constants), "positive integer"),
        (([], constants), "format"),
        (("[" * 100_000, constants), "recursion"),
        ((graph, constants + bytes(16)), "bytes of constants"),
        ((graph, constants, zipfile.ZIP_DEFLATED), "compressed"),
        ((graph | {"results": {"foreign": 0}}, constants), "no value"),
        ((graph | {"results": {"class": "SystemExit"}}, constants), "no class"),
        ((graph | {"results": 2**300}, constants), "256 bits"),
    ]:
        write(path, *arguments_)
        assert_refused(path, message)


def test_sizes_that_a_file_only_claims(path):
    content = bytearray(VERSION_1.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 2**32 - 2)
    path.write_bytes(content)
    assert_refused(path, "claim")
    with path.open("wb") as file:
        file.seek(2**30)
        file.write(struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 2, 2, 2**30, 0, 0))
    assert_refused(path, "too long")


@pytest.mark.parametrize(
    ("module", "limit"), [(archive, "MAX_DOCUMENT_BYTES"), (document, "MAX_NODES")]
)
def test_limits_hold_both_ways(path, monkeypatch, module, limit):
    program = load(VERSION_1)
    monkeypatch.setattr(module, limit, 10)
    assert_refused(VERSION_1, "at most 10")
    with pytest.raises(ValueError, match="at most 10"):
        program.save(path)


@settings(max_examples=settings().max_examples * 3)
@given(rngs)
def test_altered_bytes_are_refused_or_mean_nothing(shared_path, rng):
    content = bytearray(VERSION_1.read_bytes())
    size = len(content)
    place = rng.integers(*pick(rng, [(0, size), (0, 50), (size - 150, size)]))
    change = pick(rng, [b"", rng.bytes(1), rng.bytes(1), rng.bytes(2), None])
    content[place : None if change is None else place + 1] = change or b""
    shared_path.write_bytes(content)
    try:
        program = load(shared_path)
    except ValueError:
        return
    assert_same_tree(program(*sample()), many_operators(*sample()))


def indices(axes, walks, trailing=0):
    fields = {"axes": axes, "walks": walks, "trailing": trailing, "labels": axes}
    return {"selector": {"struct": ["ByIndices", fields]}}


def by_mask(axis):
    return {"selector": {"struct": ["ByMask", {"axis": axis, "label": 0}]}}


def reduction(axes, dtype="float32"):
    return {"axes": axes, "keepdims": False, "dtype": {"dtype": dtype}}


def border(widths, item="00000000"):
    value = {"struct": ["Constant", {"item": {"bytes": item}}]}
    return {"widths": widths, "mode": "constant", "value": value}


X, ROWS, MASK, NUMBER, MEAN = range(5)


@pytest.mark.parametrize(
    ("name", "fields", "inputs", "message"),
    [
        ("system", {}, [X], "no operator 'system'"),
        ("negative", {}, [5], "first 5 nodes"),
        ("negative", {"name": "add"}, [X], "has the fields"),
        ("negative", {}, [X], "was saved as"),
        ("where", {}, [MASK, X], "the inputs are"),
        ("flip", {"axes": [0.0]}, [X], "must be"),
        ("copy", {"order": [0, 0, 1]}, [X], "each axis"),
        ("on_stream", {"destination": {"device": "cuda"}}, [X], "does not share"),
        ("gather", indices([0], [None]), [X, ROWS], "is walked"),
        ("gather", indices([0], [None, 1, 1], 2), [X, ROWS], "is walked"),
        ("gather", indices([0], [None, 1], 2**40), [X, ROWS], "is walked"),
        ("scatter_add", indices([0, 1], [None]), [X, NUMBER, ROWS], "is walked"),
        ("scatter_set", by_mask(0), [X, NUMBER, X], "holds bools"),
        ("compress", {"count": 13} | by_mask(0), [X, MASK], "13 true entries"),
        ("nonzero", {"count": 1, "axis": 2}, [MASK], "axis 2"),
        ("sum", reduction([-1]), [X], "from the front"),
        ("argmax", reduction([0, 1]), [X], "one axis"),
        ("var", reduction([1], "float64") | {"correction": 0}, [X, MEAN], "precision"),
        ("var", reduction([0]) | {"correction": 0}, [X, MEAN], "needs shape"),
        ("pad", border([[0, 1], [-1, 0]]), [X], "widths >= 0"),
        ("pad", border([[0, 1], [0, 0]], "00"), [X], "4 bytes"),
        ("fold_borders", {"widths": [[2, 2], [0, 0]], "mode": "wrap"}, [X], "cannot extend"),
        ("repeat", {"outer": [-1, 1], "inner": [-2, 1]}, [X], "negative"),
        ("roll", {"shifts": [1]}, [X], "needs a shift"),
        ("subtensor", {"key": [None], "moving": [0]}, [X, NUMBER], "only integers move"),
        ("overwrite", {"views": [], "bound_counts": []}, [X, X, NUMBER], "cannot take 1"),
        ("empty_bins", {"count": -1, "dtype": {"dtype": "int8"}}, [], "negative"),
    ],
)
def test_inconsistent_operators(path, name, fields, inputs, message):
    specs = [((3, 4), "f4"), ((2,), int), ((3, 4), bool), ((), int), ((3, 1), "f4")]
    program_of(lambda *xs: None, *(mg.Spec(*spec) for spec in specs)).save(path)
    node = {"apply": {"operator": [name, fields]}, "inputs": inputs, "shape": [], "dtype": "int8"}
    write(path, members(path)[0] | {"nodes": [node]}, b"")
    assert_refused(path, f"node 5: .*{message}")


@pytest.mark.parametrize(
    "change",
    [{"offset": 8}, {"offset": -8}, {"stride": [-1]}, {"shape": [5]}, {"shape": [1], "offset": 4}],
)
def test_constants_out_of_place(path, change):
    program_of(lambda: ramp(4)).save(path)
    graph, constants = members(path)
    graph["nodes"][0]["constant"] |= change
    write(path, graph, constants)
    assert_refused(path, "lie within")


def test_a_length_that_a_call_contradicts(path):
    program_of(lambda x: mg.tile(x[x > 0], 2), VECTOR).save(path)
    graph, constants = members(path)
    for node in graph["nodes"]:
        if "apply" in node and node["apply"]["operator"][0] == "compress":
            node["apply"]["operator"][1]["count"] = 1
    write(path, graph, constants)
    with pytest.raises(ValueError, match="must fit"):
        load(path)(np.ones(100))


def test_a_bound_view_that_a_call_contradicts(path):
    program_of(lambda x, start: x[start:], VECTOR, mg.Spec((), int)).save(path)
    graph, constants = members(path)
    graph["nodes"][-1]["bound"] = True
    write(path, graph, constants)
    with pytest.raises(ValueError, match="has changed"):
        load(path)(ramp(5), 4)


def test_folding_allocates_no_more_than_a_node_declares(path):
    program_of(lambda: np.array([2**40])).save(path)
    graph, constants = members(path)
    runs = {"operator": ["runs", {"count": 1}]}
    graph["nodes"].append({"apply": runs, "inputs": [0], "shape": [1], "dtype": "int64"})
    write(path, graph, constants)
    assert_refused(path, "must sum to 1")


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def mutate(rng, graph):
    places = list(places_in(graph))
    container, key = pick(rng, places)
    old = container[key]
    alike = [parent[k] for parent, k in places if k == key and type(parent[k]) is type(old)]
    choices = [pick(rng, alike)] * 3 + [pick(rng, [None, True, 0.5, "", [], {}, 2**63, -(2**31)])]
    if type(old) is int:
        choices += [old + 1, old - 1, -old, 0, int(rng.integers(-3, 40))]
    elif type(old) is list:
        choices += [old[1:], old[:-1], old[::-1], old + old[-1:]]
    elif type(old) is str:
        choices += [
            pick(rng, list(registry) if old in registry else ["bool", "int8", "complex128"])
        ] * 3
    container[key] = copy.deepcopy(pick(rng, choices))


@cache
def originals(path):
    cases = [(program_of(many_operators, *SPECS), sample())]
    fixed = mg.Spec((3, 4), float), mg.Spec((4,), float)
    for name in list(CASES)[:57]:
        gradient = mg.grad(lambda x, y, name=name: CASES[name](x, y).sum(), (0, 1))
        cases += [(program_of(gradient, *specs), arguments()) for specs in (OPEN, fixed)]
    return [(program.save(path) or members(path), args) for program, args in cases]


@settings(max_examples=settings().max_examples * 10)
@given(rngs)
def test_an_altered_graph_is_refused_or_runs_safely(shared_path, rng):
    cases = originals(shared_path)
    (graph, constants), args = cases[0] if rng.random() < 0.2 else pick(rng, cases)
    graph = copy.deepcopy(graph)
    mutate(rng, graph["nodes"] if rng.random() < 0.9 else graph)
    # The recorded shapes would stop most changes before an operator's own rules see them.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(document, "may_be_equal", lambda *_: True)
        write(shared_path, graph, constants)
        try:
            program = load(shared_path)
        except ValueError:
            return
    with contextlib.suppress(ValueError, IndexError, TypeError, OverflowError, MemoryError):
        program(*args)


def test_an_equal_split_of_an_open_length_is_saved(path):
    program_of(lambda x: np.split(x, 2), VECTOR).save(path)
    program = mg.load(path)
    assert_same_tree(program(ramp(6)), np.split(ramp(6), 2))
    with pytest.raises(ValueError, match="makes no 2 equal pieces"):
        program(ramp(5))
