"""`x.flags` for an array whose values do not exist yet."""

from typing import Any

import numpy as np

from mgbcore._ext.core.layout import TensorLayout


class Flags:
    """Answers from the layout where it can. Any other flag needs the real array."""

    __slots__ = ("_array", "_known")

    def __init__(self, layout: TensorLayout, is_writable: bool, array: Any) -> None:
        c, f = layout.is_contiguous, layout.dimshuffle(range(layout.ndim)[::-1]).is_contiguous
        known = {
            "c_contiguous": c, "contiguous": c, "c": c, "f_contiguous": f, "fortran": f, "f": f,
            "forc": c or f, "fnc": f and not c, "aligned": True, "writeable": is_writable,
        }  # fmt: skip
        object.__setattr__(self, "_known", known)
        object.__setattr__(self, "_array", array)

    def _real(self) -> Any:
        self._known.clear()
        return np.asarray(self._array).flags

    def __getattr__(self, name: str) -> Any:
        return self._known[name] if name in self._known else getattr(self._real(), name)

    def __getitem__(self, name: str) -> Any:
        is_known = name.isupper() and name.lower() in self._known
        return self._known[name.lower()] if is_known else self._real()[name]

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real(), name, value)

    def __setitem__(self, name: str, value: Any) -> None:
        self._real()[name] = value

    def __eq__(self, other: object) -> bool:
        return bool(self._real() == (other._real() if isinstance(other, Flags) else other))

    def __repr__(self) -> str:
        return repr(self._real())
