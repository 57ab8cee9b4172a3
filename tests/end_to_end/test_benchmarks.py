"""Runs each asv benchmark once at a small size, so that none rots."""

import importlib
import inspect
import itertools
import pkgutil
import subprocess
import sys
from numbers import Real
from xml.etree import ElementTree

import pytest

from asv_bench import benchmarks, chart
from asv_bench.benchmarks import workloads

PREFIXES = "time_", "timeraw_", "track_", "mem_", "peakmem_"
MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.walk_packages(benchmarks.__path__, f"{benchmarks.__name__}.")
]


def methods(suite):
    return [name for name in dir(suite) if name.startswith(PREFIXES)]


def cases():
    """As asv finds them: each public class, with every combination of its parameters."""
    for module in MODULES:
        for name, suite in inspect.getmembers(module, inspect.isclass):
            if not name.startswith("_") and methods(suite):
                params = getattr(suite, "params", ())
                axes = [params] if params and not isinstance(params[0], tuple | list) else params
                for values in itertools.product(*axes):
                    yield pytest.param(suite, values, id="-".join(map(str, (name, *values))))


@pytest.mark.parametrize(("suite", "values"), list(cases()))
def test_a_benchmark_runs(suite, values, monkeypatch):
    monkeypatch.setattr(workloads, "DIVISOR", 16)
    benchmark = suite()
    if hasattr(benchmark, "setup"):
        benchmark.setup(*values)
    for name in methods(suite):
        result = getattr(benchmark, name)(*values)
        if name.startswith("track_"):
            assert isinstance(result, Real)
        elif name.startswith("timeraw_"):
            statement, setup = result
            subprocess.run([sys.executable, "-c", f"{setup}\n{statement}"], check=True)


def test_no_benchmark_is_a_bare_function():
    """asv would run it, and `cases` would not."""
    assert not [name for module in MODULES for name in methods(module)]


def test_the_chart_shows_wins_and_losses(tmp_path):
    chart.draw({"copy": {"won": 8.0, "lost": 0.5}, "small": {"level": 1.0}}, tmp_path / "a.svg")
    texts = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {"copy: mean 2.00", "won", "8.00", "lost", "0.50", "level"} <= texts
