import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from tests.support import (
    ALL_DTYPES,
    BFLOAT16,
    assert_same,
    pick,
    ramp,
    random_shape,
    rngs,
    run_python,
    strided,
)

STORED = Path(__file__).parents[1] / "data/stored"


@given(rngs)
def test_any_tensor_makes_the_round_trip(rng):
    array = strided(rng, random_shape(rng, 40), pick(rng, ALL_DTYPES), broadcast=True)
    assert_same(pickle.loads(pickle.dumps(mg.asarray(array), pick(rng, [2, 4, 5]))), array)


@pytest.mark.parametrize("dtype", ["f4", BFLOAT16])
def test_protocol_5_copies_nothing_and_keeps_the_format(dtype):
    x, buffers = mg.from_format(np.ones((2, 30, 40, 3), dtype), "nhwc"), []
    pickled = pickle.dumps(x, 5, buffer_callback=buffers.append)
    twin = pickle.loads(pickled, buffers=buffers)
    assert len(pickled) < 400
    assert (twin._address, twin.layout) == (x._address, x.layout)


def test_a_stored_pickle_loads():
    code = f"import pickle; print(pickle.loads({(STORED / 'tensor_v1.pickle').read_bytes()}))"
    assert run_python(code).split() == repr(mg.asarray(ramp(2, 3, dtype=BFLOAT16).T)).split()


@mg.compile
def doubled(x):
    return x * 2


def tripled(x):
    return x * 3


def test_a_compiled_function_goes_by_name_or_with_its_function():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_same(pickle.loads(pickle.dumps(mg.compile(tripled)))(ramp(3)), ramp(3) * 3)
    with pytest.raises(mg.TraceError, match="strict"):
        pickle.loads(pickle.dumps(mg.compile(np.roots, strict=True)))(ramp(4))


def test_a_stored_compiled_function_loads():
    sine = pickle.loads((STORED / "compiled_v1.pickle").read_bytes())
    assert_same(sine(ramp(3)), np.sin(ramp(3)))


def test_one_from_a_script_reaches_a_process_that_lacks_the_script():
    script = """
import pickle, cloudpickle, numpy as np, mgbcore as mg
@mg.compile
def shifted(x, *, by=5): return np.add(x, by)
assert pickle.loads(pickle.dumps(shifted))(np.ones(1)) == 6
print(cloudpickle.dumps(shifted).hex())
"""
    assert pickle.loads(bytes.fromhex(run_python(script)))(np.ones(1)) == 6


class Scale:
    def __init__(self, factor):
        self.factor, self.compiled = factor, mg.compile(self.run)

    def run(self, x):
        return x * self.factor


def test_copies_of_an_object_compile_their_own_methods():
    original = Scale(2)
    first, second = copy.deepcopy(original), pickle.loads(pickle.dumps(original))
    second.factor = 4
    assert [x.compiled(np.ones(1)).tolist() for x in (first, second)] == [[2], [4]]


NAMESPACES = mg, mg.fft, mg.graph, mg.linalg, mg.nn, mg.planner, mg.quant, mg.vision


def test_version_1_pickles_of_every_public_name_and_kind_of_result_load():
    code = f"""
import pickle, numpy as np
with open({str(STORED / "names_v1.pickle")!r}, "rb") as file:
    names, objects = pickle.load(file)
import mgbcore as mg
for path, value in names.items():
    assert value is eval(path), path
assert objects.pop("program")(np.arange(2.0))._asdict()["first"].tolist() == [1, 2]
assert objects.pop("custom")(0) == 0
print(len(names), *objects.values(), sep="\\n")
"""
    count, *lines = run_python(code).splitlines()
    assert int(count) > 200
    assert lines[:4] == [
        "cuda:1",
        "Spec((None, 3), float32)",
        "TensorLayout((2, 3), int8, stride=(1, -2))",
        "DepType.SHAPE",
    ]
    assert lines[4] == "(array([1.]), array([2.]))"
    assert any(line.startswith("1 step, arena 0 B") for line in lines)


def test_public_names_are_pickled_as_such():
    for namespace in NAMESPACES:
        for name in set(namespace.__all__) - {"Tensor", "TensorLayout", "broadcast_shapes"}:
            if "mgbcore" in getattr(value := getattr(namespace, name), "__module__", ""):
                home = mg if getattr(mg, name, None) is value else namespace
                assert f"c{home.__name__}\n{name}\n".encode() in pickle.dumps(value, 0)
    layout = mg.TensorLayout((2, 3), BFLOAT16, (1, -2))
    assert pickle.loads(pickle.dumps(layout)) == layout
    assert b"_ext" not in pickle.dumps(layout)
