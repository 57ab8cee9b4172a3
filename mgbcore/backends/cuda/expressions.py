"""Writes a map's expression as a C++ function object. No text of the user's goes into it."""

import struct
from collections.abc import Sequence

import numpy as np

from mgbcore._ext.regions import take_apart
from mgbcore.backends.cuda.launch import Launch, status
from mgbcore.kernels.expression import (
    Apply,
    Call,
    Check,
    Constant,
    DType,
    Expression,
    Primitive,
    Region,
)


def c_type(dtype: DType) -> str:
    return "bool8" if dtype.kind == "b" else dtype.name


class Function:
    """An expression as C++, called as `Expression{status}(is_real, x1, x2, ...)` on the sources.

    A check that fails sets its flag in the status, unless `is_real` is false, as it is for padding.
    """

    def __init__(self, value: Expression, sources: Sequence[Region]) -> None:
        self.sources = sources
        self._checks: list[Check] = []
        names: dict[Expression, str] = {x: f"x{n}" for n, x in enumerate(sources, 1)}
        parameters = ["bool is_real", *(f"{c_type(x.dtype)} {name}" for x, name in names.items())]
        lines = []
        for number, part in enumerate(take_apart(value)[1]):
            arguments = [names[argument] for argument in part.arguments]
            if isinstance(part.operation, Check):
                flag = f"status[{len(self._checks)}]"
                lines.append(f"if (is_real && widen({arguments[1]})) {flag} = 1;")
                self._checks.append(part.operation)
            names[part] = f"v{number}"
            lines.append(f"const {c_type(part.dtype)} v{number} = {_computed(part, arguments)};")
        body = "".join(f"        {line}\n" for line in (*lines, f"return {names[value]};"))
        self.definition = (
            "struct Expression {\n    int* status;\n"
            f"    DEVICE {c_type(value.dtype)} operator()({', '.join(parameters)}) const {{\n"
            f"{body}    }}\n}};\n"
        )

    @property
    def pointers(self) -> dict[str, str]:
        return {f"x{n}": f"const {c_type(x.dtype)}" for n, x in enumerate(self.sources, 1)}

    def run(self, launch: Launch, *addresses: int) -> None:
        """Launches with the status as first pointer. Waits only if there are checks to report."""
        launch(status.cleared() if self._checks else 0, *addresses)
        if self._checks and (failure := status.first_failure()) is not None:
            error, message = self._checks[failure]
            raise error(message)


def _computed(part: Apply, arguments: list[str]) -> str:
    result, widened = c_type(part.dtype), ", ".join(f"widen({x})" for x in arguments)
    match part.operation:
        case np.ufunc() as ufunc:
            given = ", ".join(arguments) if ufunc in (np.nextafter, np.spacing) else widened
            return f"cast<{result}>(np::{_function_name(ufunc, part)}({given}))"
        case Call(ufunc, runs_on_gpu=False):
            raise TypeError(
                f"{ufunc.__name__} has no GPU kernel for "
                f"{', '.join(str(x.dtype) for x in part.arguments)}. "
                "Move its operands with to_device('cpu')"
            )
        case Call(ufunc, results, position) if len(results) > 1:
            member = ("first", "second")[position]
            return f"cast<{result}>(np::{ufunc.__name__}({widened}).{member})"
        case Call(ufunc):
            return f"special::{ufunc.__name__}({widened})"
        case Primitive.CAST:
            return f"cast<{result}>({arguments[0]})"
        case Primitive.BITCAST:
            return f"reinterpreted<{result}>({arguments[0]})"
        case Primitive.COMPLEX:
            return f"{result}{{{', '.join(arguments)}}}"
        case Primitive.IMAG:
            return f"{arguments[0]}.imag"
        case Primitive.SELECT:
            return "widen({}) ? {} : {}".format(*arguments)
        case Constant(item):
            low, high = struct.unpack("QQ", item.ljust(16, b"\0"))
            return f"from_words<{result}>({low:#x}ULL, {high:#x}ULL)"
    return arguments[0]  # a spread or a check only passes its value on


def _function_name(ufunc: np.ufunc, part: Apply) -> str:
    """The function in ufuncs.cuh. Power and clip mimic NumPy's scalar shortcuts unless spread."""
    others = [x.operation for x in part.arguments[1:] if isinstance(x, Apply)]
    has_shortcuts = ufunc.__name__ in ("power", "clip") and part.dtype.char in "fd"
    return ufunc.__name__ + "_by_scalars" * (has_shortcuts and Primitive.SPREAD not in others)
