"""Rewrites the table that ends docs/numpy.md from the registries."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mgbcore.numpy_api.families import FUNCTIONS
from mgbcore.numpy_api.forwarded import FORWARDED
from mgbcore.numpy_api.registry import SCIPY_FUNCTIONS
from mgbcore.ops.elementwise.base import BY_RESULT

PAGE = Path(__file__).with_name("numpy.md")
HEADER = "| Topic | Names under `np.` |\n|---|---|\n"


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{ufunc.__name__}.{function.__name__}"
    package = getattr(function, "__module__", "numpy")
    return f"{package}.{function.__name__}".removeprefix("numpy.")


def table() -> str:
    names = defaultdict(set, ufuncs={ufunc.__name__ for ufunc in BY_RESULT})
    groups = {function: group for group, rows in FORWARDED.items() for function in rows}
    for function, ours in FUNCTIONS.items():
        # A topic is a module of numpy_api, or a group in its table of forwarded functions.
        topic = groups.get(function) or ours.__module__.rpartition(".")[2]
        names[topic].add(name_of(function))
    names["fourier"].update(SCIPY_FUNCTIONS)
    rows = (
        f"| {topic.capitalize()} | {', '.join(f'`{name}`' for name in sorted(names[topic]))} |\n"
        for topic in sorted(names)
    )
    return HEADER + "".join(rows)


def current_page() -> str:
    return PAGE.read_text().partition(HEADER)[0] + table()


if __name__ == "__main__":
    PAGE.write_text(current_page())
