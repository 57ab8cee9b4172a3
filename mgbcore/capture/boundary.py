"""Converts a compiled function's arguments and results, and checks `out=`.

An array's *kind* is the class that the caller uses: NumPy's, PyTorch's, CuPy's or `Tensor`.
"""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from mgbcore._ext.capture.compiled import is_of_other_kind
from mgbcore._ext.capture.containers import mapped
from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.capture.stand_ins import is_pending, kind_of, view_of
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.kinds import in_callers_kind
from mgbcore._ext.core.tensor import Tensor, may_overlap
from mgbcore._ext.twins.watcher import call_unwatched, current_watcher
from mgbcore.dispatch.builtin import check_target
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.kernels.device import CPU


class OtherKinds:
    """Lets PyTorch's and CuPy's arrays act as NumPy's inside a call, and turns them back after."""

    def __init__(self, first: Any) -> None:
        """`first` is the first array argument."""
        self._first = first
        self._arrays: dict[int, Any] = {}  # our arrays, by the id of the caller's
        self._originals: dict[int, Any] = {}  # the caller's objects, by the id of ours
        self._model: Any = None  # the first of the caller's arrays that was converted
        self._containers: list[tuple[Any, Any]] = []  # (the caller's, our copy)

    @property
    def given(self) -> Iterable[Any]:
        """The caller's arrays and containers."""
        return self._originals.values()

    @property
    def has_torch(self) -> bool:
        return any(map(_is_torchs, self.given))

    def converted(self, arguments: Any) -> Any:
        converted = mapped(self._as_numpys, arguments, self._containers)
        self._originals |= {id(copy): original for original, copy in self._containers}
        return converted

    def _as_numpys(self, value: Any) -> Any:
        is_negated = _is_torchs(value) and value.is_neg()  # its lazy negation cannot be shared
        if is_of_other_kind(value) and id(value) not in self._arrays and not is_negated:
            # An array that cannot share its memory, such as one with a gradient, is left as it is.
            with contextlib.suppress(BufferError, TypeError):
                x = as_tensor(value)
                array = self._arrays[id(value)] = x.numpy() if x.device is CPU else x
                self._originals[id(array)] = value
                self._model = value if self._model is None else self._model
        elif isinstance(value, np.ndarray | np.generic | Tensor):
            self._originals[id(value)] = value
        return self._arrays.get(id(value), value)

    def for_foreign_code(self, value: Any) -> Any:
        """Converts a GPU tensor to the kind that the caller passed. Other values pass through."""
        if not isinstance(value, Tensor) or value.device is CPU:
            return value
        return self._originals.get(id(value), in_kind_of(self._model, value))

    def restored(self, value: Any) -> Any:
        """A result, as the caller should get it."""
        return mapped(self._restored_array, value, known=self._originals)

    def _restored_array(self, value: Any) -> Any:
        is_numpys = type(value) is np.ndarray or isinstance(value, np.generic)
        if is_numpys and _is_torchs(self._first) and _fits_a_tensor(value.dtype):
            value = as_tensor(value)
        return in_kind_of(self._first, value)

    def update_containers(self) -> None:
        """Gives the caller's lists and dicts what the function did to our copies of them."""
        for original, copy in self._containers:
            if isinstance(copy, dict):
                items = {key: self.restored(item) for key, item in copy.items()}
                for key in original.keys() - items.keys():
                    del original[key]
                for key, item in items.items():
                    original[key] = item
            else:
                original[:] = map(self.restored, copy)


def _is_torchs(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _fits_a_tensor(dtype: np.dtype[Any]) -> bool:
    return dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16"


def in_kind_of(first: Any, value: Any) -> Any:
    """Converts a Tensor to the kind of `first`, where possible. Other values pass through."""
    if not isinstance(value, Tensor) or first is None or isinstance(first, Tensor):
        return value
    if not is_pending(value):
        (array,) = [value] if value._is_traced else in_callers_kind([value], [first])
        return array[()] if value._is_scalar and isinstance(array, np.ndarray) else array
    deferrer = current_watcher()
    if not isinstance(deferrer, Deferring) or value.device is not CPU:
        return value
    view = view_of(value, layout_of(value), 0, Kind.ARRAY)
    return deferrer.index(view, ()) if kind_of(value) is Kind.TENSOR_SCALAR else view


def paired_with_out(result: Any, out: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """Checks `out`. Returns it nested like the result, and the (target, source) pairs to write."""
    structure, arrays = trees.flatten(result)
    given = trees.flatten(trees.keyed_like(structure, out))[1]
    if len(given) != len(arrays):
        raise ValueError(f"out: {len(arrays)} arrays are needed, one a result; got {len(given)}")
    targets = [x if is_pending(x) else as_target(x, "out") for x in given]
    for target, array in zip(targets, arrays, strict=True):
        if not may_be_equal(target.shape, tuple(array.shape)):
            raise ValueError(f"out: a result has shape {tuple(array.shape)}, got {target.shape}")
        if target.dtype != array.dtype:
            raise TypeError(f"out: a result has dtype {array.dtype}, got {target.dtype}")
        if not is_pending(target) and target._has_layout:
            check_target("out", target.layout)
    sources = [_apart_from(targets, array) for array in arrays]
    return trees.unflatten(structure, given), list(zip(targets, sources, strict=True))


def _apart_from(targets: list[Any], array: Any) -> Any:
    """Copies a result that overlaps a target, since another result's write could change it."""
    if is_pending(array) or len(targets) == 1:
        return array
    x = as_tensor(array)
    is_at_risk = not x._is_traced and any(
        not is_pending(to) and may_overlap(x, to) for to in targets
    )
    return call_unwatched(x.copy, "K") if is_at_risk else array
