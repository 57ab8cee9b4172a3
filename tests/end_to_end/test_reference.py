"""The operators that NumPy lacks, against values recorded from each case's `source`."""

import json
import operator
from pathlib import Path

import numpy as np
import pytest

import mgbcore as mg

FOLDER = Path(__file__).parents[1] / "data/reference"
ARRAYS = dict(np.load(FOLDER / "arrays.npz"))
CASES = {case["id"]: case for case in json.loads((FOLDER / "cases.json").read_text())}


def decoded(value, arrays):
    match value:
        case {"$array": key}:
            return arrays[key]
        case {"$tuple": items}:
            return tuple(decoded(items, arrays))
        case {"$dict": items}:
            return dict(decoded(items, arrays))
        case dict():
            return {name: decoded(item, arrays) for name, item in value.items()}
        case list():
            return [decoded(item, arrays) for item in value]
    return value


def inputs_of(name):
    return {key: mg.asarray(x.copy()) for key, x in ARRAYS.items() if key.startswith(f"{name}.in")}


def results_of(name, arrays):
    function = operator.attrgetter(CASES[name]["fn"])(mg)
    args, kwargs = decoded([CASES[name]["args"], CASES[name]["kwargs"]], arrays)
    results = function(*args, **kwargs)
    return [results] if isinstance(results, mg.Tensor) else results


def assert_recorded(name, results, keys):
    tolerances = CASES[name]["rtol"], CASES[name]["atol"]
    for result, key in zip(results, keys, strict=True):
        np.testing.assert_allclose(result.numpy(), ARRAYS[key], *tolerances, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_results(name):
    inputs = inputs_of(name)
    channels_last = {key: x.to_format("nhwc") if x.ndim == 4 else x for key, x in inputs.items()}
    for run in (results_of, mg.compile(results_of)):
        for arrays in (inputs, channels_last):
            assert_recorded(name, run(name, arrays), CASES[name]["out"])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "grad" in case])
def test_gradients(name):
    inputs, recorded = inputs_of(name), CASES[name]["grad"]
    keys = [CASES[name]["args"][position]["$array"] for position in recorded["wrt"]]

    def first_result(*chosen):
        return results_of(name, inputs | dict(zip(keys, chosen, strict=True)))[0]

    _, pullback = mg.vjp(first_result, *map(inputs.get, keys))
    assert_recorded(name, pullback(ARRAYS[recorded["cotangent"]]), recorded["expect"])
