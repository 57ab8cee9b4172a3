"""Opens pickles of format version 1, which name `restore_function` in this module."""

import sys
from collections.abc import Callable
from typing import Any


def restore_function(function: Callable[..., Any], token: bytes) -> Any:
    return sys.modules["mgbcore"].compile(function)
