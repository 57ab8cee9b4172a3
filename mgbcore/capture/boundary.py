"""What happens to the arguments and the results of a compiled function, however it runs."""

from typing import Any

import numpy as np

from mgbcore._ext import hooks, trees
from mgbcore._ext.compiled import is_of_other_kind
from mgbcore._ext.convert import as_target, as_tensor
from mgbcore._ext.deferring import Deferring, is_pending, layout_of
from mgbcore._ext.kinds import in_callers_kind
from mgbcore._ext.pending import Kind
from mgbcore._ext.tensor import Tensor, may_overlap
from mgbcore.device.device import CPU
from mgbcore.ops.operator import check_target
from mgbcore.ops.spec import may_be_equal
from mgbcore.twins.containers import mapped


class OtherKinds:
    """Lets PyTorch's and CuPy's arrays act as NumPy's inside a call, and turns them back after it."""

    def __init__(self) -> None:
        self._converted: dict[int, Any] = {}  # by the identity of the original
        self._originals: dict[int, Any] = {}  # by that of what it was converted to
        self._copies: list[tuple[Any, Any]] = []

    @property
    def has_torch(self) -> bool:
        return any(
            type(x).__module__.startswith("torch") or hasattr(x, "requires_grad")
            for x in self._originals.values()
        )

    def converted(self, arguments: Any) -> Any:
        return mapped(self._as_numpys, arguments, self._copies)

    def _as_numpys(self, value: Any) -> Any:
        if not is_of_other_kind(value):
            return value
        if id(value) not in self._converted:
            x = as_tensor(value)
            array = self._converted[id(value)] = x.numpy() if x.device is CPU else x
            self._originals[id(array)] = value
        return self._converted[id(value)]

    def for_foreign_code(self, value: Any) -> Any:
        """A GPU array, in the kind that the caller passed."""
        is_on_gpu = isinstance(value, Tensor) and value.device is not CPU
        return self.restored(value, next(iter(self._originals.values()))) if is_on_gpu else value

    def restored(self, value: Any, first: Any) -> Any:
        """An array of the call's, as the caller should get it."""
        if id(value) in self._originals:
            return self._originals[id(value)]
        is_torchs = is_of_other_kind(first) and hasattr(first, "requires_grad")
        if (is_torchs and type(value) is np.ndarray) or (
            isinstance(value, np.number | np.bool_) and is_torchs
        ):
            value = (
                as_tensor(value)
                if value.dtype.kind in "biufcV" and not value.dtype.names
                else value
            )
        return in_kind_of(first, value)

    def update_containers(self, first: Any) -> dict[int, Any]:
        """Gives the caller's lists and dicts what the function did to our copies of them."""
        originals = {id(copy): original for original, copy in self._copies}
        for original, copy in self._copies:
            items = list(copy.items() if isinstance(copy, dict) else enumerate(copy))
            items = [(key, self.result(item, first, originals)) for key, item in items]
            original.clear()
            if isinstance(original, dict):
                original.update(items)
            else:
                original.extend(item for _, item in items)
        return originals

    def result(self, value: Any, first: Any, originals: dict[int, Any]) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        if type(value) is tuple:
            return tuple(self.result(item, first, originals) for item in value)
        return mapped(lambda x: self.restored(x, first), value)


def in_kind_of(first: Any, value: Any) -> Any:
    """A Tensor as the kind of array that `first` is, where that can be. Anything else as it is."""
    if not isinstance(value, Tensor) or first is None or isinstance(first, Tensor):
        return value
    is_numpys = isinstance(first, np.ndarray | np.generic)
    if is_pending(value):
        deferrer = hooks.current_watcher()
        if not (is_numpys and isinstance(deferrer, Deferring)) or value.device is not CPU:
            return value
        view = deferrer.view(value, layout_of(value), 0, Kind.ARRAY)
        return deferrer.index(view, ()) if deferrer.is_tensor_scalar(value) else view
    if value._is_traced:
        return value
    (array,) = in_callers_kind([value], [first])
    return array[()] if value._is_scalar and isinstance(array, np.ndarray) else array


def paired_with_out(result: Any, out: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """What the call returns, and each (array of `out`, array of the result)."""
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
    """A result may be a view of an argument that another result is written to."""
    if is_pending(array) or len(targets) == 1:
        return array
    x = as_tensor(array)
    is_at_risk = not x._is_traced and any(
        not is_pending(to) and may_overlap(x, to) for to in targets
    )
    return hooks.call_unwatched(x.copy, "K") if is_at_risk else array
