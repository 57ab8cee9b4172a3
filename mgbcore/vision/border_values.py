"""The value of a constant border: a number, a colour or a label."""

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType
from mgbcore.nn.arguments import PIXELS
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.indexing.gather import as_array
from mgbcore.vision.sampling import check_colour, coordinate_dtype


def fill_and_colour(
    name: str, value: ArrayLike, images: Tensor, is_used: bool
) -> tuple[float, list[Tensor]]:
    """A sampler's `fill`, and its colour if a float cannot stand for the value."""
    are_pixels = images.dtype in PIXELS
    if isinstance(value, int | float) and (are_pixels or not is_used or value == 0):
        return float(value) if is_used else 0.0, []
    given = _as_numbers(name, value, images.dtype)
    check_colour(name, given.shape, images.shape[1])
    if not is_used:
        return 0.0, []
    if are_pixels:
        return 0.0, [converted(given, coordinate_dtype(images.dtype), copy=False)]
    return 0.0, [_as_labels(name, given, images.dtype)]


def _as_numbers(name: str, value: ArrayLike, dtype: DType) -> Tensor:
    rule = f"{name}: the border's value must be a real number, or one for each channel"
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        value = float(value)
    try:
        given = as_array(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{rule}; got {value!r}") from error
    if given.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{rule}; got {given.dtype}")
    return given


def _as_labels(name: str, given: Tensor, dtype: DType) -> Tensor:
    """A label that was rounded or wrapped would be another label, so that is an error."""
    labels = converted(given, dtype, copy=False)
    if dtype.kind not in "biu" or given.dtype == dtype:
        return labels
    is_changed = (converted(labels, given.dtype) != given) | ((labels < 0) != (given < 0))
    seen = f"a {given.dtype} that does not" if given._is_traced else given.tolist()
    message = f"{name}: the border's value must fit labels of {dtype} exactly, got {seen}"
    checked: Tensor = unless(is_changed.any(), labels, ValueError, message)
    return checked
