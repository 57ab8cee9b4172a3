"""Names a callee as a user would write it, for reasons and errors."""

import operator
from typing import Any

from mgbcore._ext.twins.watcher import Method
from mgbcore.numpy_api.protocols import written_name

_SUBSCRIPTS = {operator.getitem: "indexing", operator.setitem: "an assignment"}


def name_of(function: Any) -> str:
    if isinstance(function, Method):
        return f"x.{function.__name__}"
    named = function if isinstance(getattr(function, "__name__", None), str) else type(function)
    module = str(getattr(named, "__module__", None))
    if module == "_operator":
        return _SUBSCRIPTS.get(function) or f"the operator {named.__name__.strip('_')}"
    if module.startswith("mgbcore.capture."):
        return str(named.__name__)
    if module.partition(".")[0] == "mgbcore":
        package = module.removeprefix("mgbcore.").partition(".")[0]
        prefix = f"mg.{package}" if package in ("fft", "linalg", "nn", "quant", "vision") else "mg"
        return f"{prefix}.{named.__qualname__ if named.__name__ == '__call__' else named.__name__}"
    return written_name(named).removeprefix("builtins.")
