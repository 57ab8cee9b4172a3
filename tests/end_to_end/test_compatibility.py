"""What users' code and saved programs rely on. It may grow, and nothing else may happen to it.

`python -m tests.end_to_end.test_compatibility` adds what is new to the snapshots. It changes
no entry incompatibly, and never rewrites the stored program.
"""

import dataclasses
import enum
import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import mgbcore as mg
from mgbcore import distributed, fft, graph, linalg, nn, planner, quant, vision
from mgbcore.capture.compile import CacheInfo, CompiledFunction
from mgbcore.capture.custom_vjp import CustomVjp
from mgbcore.dispatch.builtin import registry
from mgbcore.linalg.singular import SVDResult
from mgbcore.ops.dtypes import FloatInfo
from mgbcore.ops.indexing.subscripts import At
from mgbcore.ops.sets import UniqueAll, UniqueCounts, UniqueInverse
from mgbcore.ops.sorting import TopK
from mgbcore.planner.plan import PlannedBuffer, PlannedStep
from mgbcore.runtime.program import InferTypes, TracedGraph
from mgbcore.saving.encoding import UnsavedGradient
from mgbcore.saving.field_types import is_named_tuple, parameter_classes

STORED = Path(__file__).parents[1] / "data/stored"
PROGRAM = STORED / "namespaces_v1.mgb"

# Users get these from public functions, and never name them.
RETURNED = (
    At, CacheInfo, CompiledFunction, CustomVjp, FloatInfo, InferTypes, PlannedBuffer, PlannedStep,
    SVDResult, TopK, TracedGraph, UniqueAll, UniqueCounts, UniqueInverse,
    mg.__array_namespace_info__,
)  # fmt: skip
CONSTRUCTED = (mg.Device, mg.Spec, mg.TensorShape)
# The other members of these classes are for the package itself.
DOCUMENTED = {
    mg.Operator: [
        "__call__", "compute", "expand", "gradient", "group_sizes", "infer", "inputs", "name",
        "needs",
    ],
    mg.Device: [],
}  # fmt: skip


def parameters_of(function):
    """Each as "kind name", then "=default" if it has one."""
    return [
        f"{p.kind.name.lower()} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def is_compatible(old, new):
    """Whether every call that fits the old parameters means the same under the new ones."""
    # A parameter that was needed may gain a default.
    new = [needed if (needed := p.partition("=")[0]) in old else p for p in new]
    old_order, new_order = ([p for p in ps if p.startswith("positional")] for ps in (old, new))
    added = set(new) - set(old)
    return (
        set(old) <= set(new)
        and new_order[: len(old_order)] == old_order
        and all("=" in p or p.startswith("var_") for p in added)
        and (new_order == old_order or not any(p.startswith("var_positional") for p in old))
    )


def member_names(kind):
    if kind in DOCUMENTED:
        return DOCUMENTED[kind]
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    names = [name for name in vars(kind) if not name.startswith("_") or name == "__call__"]
    if kind is mg.Tensor:
        names += [n for n in vars(kind) if n.startswith("__") and callable(getattr(kind, n))]
    if dataclasses.is_dataclass(kind):
        names += [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"]
    return [name for name in names if name not in ("__new__", "__init__")]


def entries_of_class(prefix, kind):
    entries = {prefix: parameters_of(kind) if kind in CONSTRUCTED or is_named_tuple(kind) else []}
    for name in member_names(kind):
        member = getattr(kind, name, None)
        # The parameters of an extension's special methods depend on Python and Cython.
        is_method = inspect.isfunction(member) if name.startswith("__") else callable(member)
        entries[f"{prefix}.{name}"] = parameters_of(member)[1:] if is_method else []
    return entries


def public_surface():
    entries = {}
    for module in (mg, distributed, fft, graph, linalg, nn, planner, quant, vision):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(value, type):
                entries |= entries_of_class(path, value)
            else:
                entries[path] = parameters_of(value) if callable(value) else []
    for kind in RETURNED:
        entries |= entries_of_class(kind.__name__, kind)
    return entries


def saved_fields(kind):
    """A file gives every field by name, so only a field that is added later needs a default."""
    if issubclass(kind, enum.Enum):
        return [f"member {name}=" for name in kind.__members__]
    if dataclasses.is_dataclass(kind):
        own = dataclasses.fields(kind)
        return [f"field {x.name}" + ("" if x.default is dataclasses.MISSING else "=") for x in own]
    fields = inspect.signature(kind).parameters.values()
    return [f"field {p.name}" + ("" if p.default is p.empty else "=") for p in fields]


def saved_operators():
    entries = {}
    for kind in (*registry.values(), UnsavedGradient):
        inputs = [
            f"var_positional {name[1:]}" if name.startswith("*") else f"positional {name}"
            for name in kind.inputs
        ]
        entries[kind.name] = inputs + saved_fields(kind)
        entries |= {held.__name__: saved_fields(held) for held in parameter_classes(kind)}
    return entries


SNAPSHOTS = {"public_surface.json": public_surface, "operators.json": saved_operators}


def broken_entries(old, new):
    """Each with what it was and what it is, which is None if it is gone."""
    return {
        name: (parameters, new.get(name))
        for name, parameters in old.items()
        if name not in new or not is_compatible(parameters, new[name])
    }


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_nothing_in_a_snapshot_is_removed_or_changed(name):
    assert broken_entries(json.loads((STORED / name).read_text()), SNAPSHOTS[name]()) == {}


@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (lambda x, /, k=0, *, out=None: 0, True),
        (lambda x, /, k=0, more=1, *, also=2, out=None: 0, True),
        (lambda x=None, /, k=0, *, out=None: 0, True),
        (lambda x, /, k=0: 0, False),
        (lambda x, /, n=0, *, out=None: 0, False),
        (lambda x, /, k=1, *, out=None: 0, False),
        (lambda x, /, *, k=0, out=None: 0, False),
        (lambda x, /, more=1, k=0, *, out=None: 0, False),
        (lambda x, /, k=0, *, needed, out=None: 0, False),
    ],
)
def test_only_additions_pass(function, passes):
    old = {"f": parameters_of(lambda x, /, k=0, *, out=None: 0)}
    assert (not broken_entries(old, {"f": parameters_of(function), "g": []})) == passes
    assert broken_entries(old, {})


def arguments():
    rng = np.random.default_rng(0)
    return rng.normal(size=(2, 2, 6, 6)), rng.normal(size=(2, 2, 3, 3)), np.int64(7)


def layers(x, w, seed):
    boxes = np.array([[0, 0.5, 0.5, 4.5, 4], [1, 1, 0, 5, 3.5]])
    matrices = np.eye(3) + w[0] / 50
    scale = w[0, 0, 0, 0] / 100 + 0.1
    levels = [(x * 20).astype(np.int8), (x * x).astype(np.int8)]
    return [
        nn.conv2d(x, w, padding=1),
        nn.local_conv2d(x[..., :3, :3], w.transpose(1, 2, 3, 0)[None, None, None]),
        nn.batch_conv_bias(x, mg.stack([w, -w]), nonlinear_mode="sigmoid"),
        nn.max_pool2d(x, 2),
        nn.avg_pool2d(x, 3, 2, 1),
        nn.adaptive_max_pool2d(x, 4),
        nn.adaptive_avg_pool2d(x, 4),
        nn.sliding_window_transpose(nn.sliding_window(x, 2), 6, 2),
        nn.batch_norm(x, weight=w[0, :, 0, 0], training=True),
        nn.local_response_norm(x, 3),
        nn.dropout(x, 0.25, rng=seed),
        vision.resize(x, (4, 7)),
        vision.warp_affine(x, matrices[:, :2], (4, 4)),
        vision.warp_perspective(x, matrices, (4, 4)),
        vision.remap(x, w.transpose(0, 2, 3, 1) + 2),
        vision.roi_align(x, boxes, 2),
        vision.roi_pooling(x, boxes, 2),
        vision.roi_pooling(x, boxes, 2, "average"),
        vision.correlation(x, x[::-1], pad_size=1),
        quant.fake_quant(x, scale),
        quant.tqt(x, scale - 3),
        quant.lsq(x, scale),
        quant.elemwise_multi_type(levels, "qadd", [0.1, 0.2], 0.15).astype(x.dtype),
        linalg.svd(w[0, 0], compute_uv=False),
        linalg.svd(w[1, 1]).U,
    ]


def loss_of(results):
    return sum(mg.sin(result).sum() for result in results)


def with_gradients(x, w, seed):
    def loss(x, w):
        return loss_of(layers(x, w, seed))

    return layers(x, w, seed), mg.grad(loss, (0, 1))(x, w)


def assert_all_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, strict=True)


def test_the_stored_program_gives_the_values_of_the_live_functions():
    program, (x, w, seed) = mg.load(PROGRAM), arguments()
    results, gradients = with_gradients(mg.asarray(x), mg.asarray(w), int(seed))
    stored_results, stored_gradients = program(x, w, seed)
    assert_all_close([*stored_results, *stored_gradients], [*results, *gradients])
    through_program = mg.grad(lambda x, w: loss_of(program(x, w, seed)[0]), (0, 1))(x, w)
    assert_all_close(through_program, gradients)


def store_additions():
    for name, describe in SNAPSHOTS.items():
        path, entries = STORED / name, describe()
        if path.exists() and (broken := broken_entries(json.loads(path.read_text()), entries)):
            raise SystemExit(f"{name}: these entries were removed or changed: {broken}")
        lines = [f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries)]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if not PROGRAM.exists():
        mg.trace(with_gradients, *arguments()).compile().save(PROGRAM)


if __name__ == "__main__":
    store_additions()
