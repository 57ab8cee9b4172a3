"""Padding, with a constant or with copies of the tensor's own elements."""

from collections.abc import Iterator, Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, interned
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Lengths, Spec, broadcasts_to, total
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Apply, Constant, Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import ascontiguous
from mgbcore.ops.creation import full
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.formats import in_format_of, may_be_channels_last
from mgbcore.ops.indexing.gather import as_array, holds_traced
from mgbcore.ops.operands import as_mode
from mgbcore.ops.shapes import as_lengths, lengths_of
from mgbcore.ops.views.base import broadcast_to

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
Widths = tuple[tuple[int, int], ...]


@record
class Pad(Builtin):
    widths: Widths
    mode: str
    value: Constant
    writes_once = keeps_format = True
    reason = "fills the middle or a border"
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        shape, dtype = inputs[0].shape, inputs[0].dtype
        _check_borders(shape, self.widths, self.mode)
        if len(self.value.item) != dtype.itemsize:
            raise ValueError(f"pad: a {dtype} has {dtype.itemsize} bytes, got {self.value.item!r}")
        pairs = zip(shape, self.widths, strict=True)
        return Spec([total((length, *widths)) for length, widths in pairs], inputs[0].dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        (x,) = inputs
        parts = _parts(result, self.widths)
        kernels = [Map(parts[-1], x)]
        for axis, length in reversed(list(enumerate(x.layout.shape))):
            for target, source in border_copies(self.mode, length, *self.widths[axis]):
                part = parts[axis]
                value = part.sliced(axis, *source) if source else Apply(self.value, (), x.dtype)
                kernels.append(Map(part.sliced(axis, *target), value))
        return kernels

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        if self.mode != "constant":
            upstream = apply(FoldBorders(self.widths, self.mode), upstream)
        return [_cropped(upstream, self.widths)]


@record
class FoldBorders(Builtin):
    """Pad's backward pass: moves each border element onto the one that it is a copy of."""

    widths: Widths
    mode: str
    keeps_format = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        pairs = zip(inputs[0].shape, self.widths, strict=True)
        inner = tuple(total((length, -before, -after)) for length, (before, after) in pairs)
        _check_borders(inner, self.widths, self.mode)
        return inputs[0]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        kernels, parts = [Map(result, inputs[0])], _parts(result, self.widths)
        for axis, length in enumerate(parts[-1].layout.shape):
            copies = border_copies(self.mode, length, *self.widths[axis], broadcasts=False)
            for target, source in reversed(list(copies)):
                copy, original = (parts[axis].sliced(axis, *cut) for cut in (target, source))
                kernels.append(Map(original, Apply(np.add, (original, copy), result.dtype)))
                kernels.append(Map(copy, constant(0, result.dtype)))
        return kernels

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [pad(_cropped(upstream, self.widths), self.widths, self.mode)]


def _check_borders(inner: Lengths, widths: Widths, mode: str) -> None:
    if mode not in MODES or len(widths) != len(inner) or any(min(pair) < 0 for pair in widths):
        raise ValueError(
            f"pad: a known mode and two widths >= 0 for each axis of shape {inner} are needed, "
            f"got {mode!r} and {widths}"
        )
    for axis, length in enumerate(inner):
        if length is not None and length < (mode != "constant" and any(widths[axis])):
            raise ValueError(f"pad: mode {mode!r} cannot extend axis {axis} of {inner}")


def _cropped(padded: Tensor, widths: Widths) -> Tensor:
    return padded[(*(slice(before, -after or None) for before, after in widths), ...)]


def _parts(padded: Region, widths: Widths) -> list[Region]:
    """Part k is the padded region with the borders of its first k axes left off."""
    parts = [padded]
    for axis, (before, after) in enumerate(widths):
        parts.append(parts[-1].sliced(axis, before, padded.layout.shape[axis] - after))
    return parts


def border_copies(
    mode: str, length: int, before: int, after: int, *, broadcasts: bool = True
) -> Iterator[tuple[tuple[int, int], tuple[int, ...]]]:
    """Yields the (target, source) slices that fill the borders of one padded axis.

    In constant mode the source is empty. With `broadcasts`, a source of one element may fill a
    longer target; without it, the two are equally long.
    """
    low, high, end = before, before + length, before + length + after
    if mode in ("constant", "edge") or length <= 1:
        left, right = (low, low + 1), (high - 1, high)
        while left[0] > 0:
            start = 0 if broadcasts else max(2 * left[0] - left[1], 0)
            source = (left[0], left[1] if broadcasts else 2 * left[0] - start)
            yield (start, left[0]), () if mode == "constant" else source
            left = start, left[1]
        while right[1] < end:
            stop = end if broadcasts else min(2 * right[1] - right[0], end)
            source = (right[0] if broadcasts else 2 * right[1] - stop, right[1])
            yield (right[1], stop), () if mode == "constant" else source
            right = right[0], stop
        return
    yield from _periodic_copies(mode, length, before, after)


def _periodic_copies(
    mode: str, length: int, before: int, after: int
) -> Iterator[tuple[tuple[int, int], tuple[int, ...]]]:
    low, high, end = before, before + length, before + length + after
    period = length
    if mode != "wrap":
        mirrored = length - (mode == "reflect")
        left, right, period = min(before, mirrored), min(after, mirrored), 2 * mirrored
        if left:
            yield (low - left, low), (high - mirrored + left - 1, high - mirrored - 1, -1)
        if right:
            # Counted from the end, a backward slice can stop before position 0.
            yield (high, high + right), (low + mirrored - 1, low + mirrored - right - 1 - end, -1)
        low, high = low - left, high + right
    # The rest repeats, so each round copies all the whole periods that are there by then.
    while low > 0 or high < end:
        shift = (high - low) // period * period
        left, right = min(low, shift), min(end - high, shift)
        if left:
            yield (low - left, low), (low - left + shift, low + shift)
        if right:
            yield (high, high + right), (high - shift, high + right - shift)
        low, high = low - left, high + right


def pad(
    x: ArrayLike,
    /,
    pad_width: ArrayLike,
    mode: str = "constant",
    constant_values: ArrayLike = 0,
    *,
    out: ArrayLike | None = None,
) -> Tensor:
    """`x` extended as by `numpy.pad`, in mode "constant", "edge", "reflect", "symmetric" or "wrap".

    `pad_width` is one width, one (before, after) for all axes, or one such pair for each.
    """
    x, mode = as_tensor(x), as_mode("pad", "the mode", mode, MODES)
    if np.ndim(constant_values):
        raise ValueError(f"pad: constant_values must be one number, got {constant_values!r}")
    if mode == "constant" and holds_traced((pad_width, constant_values)):
        padded = pad_with_constants(x, pad_width, as_tensor(constant_values))
        return padded if out is None else ascontiguous(padded, out=out)
    value = np.zeros(1, x.dtype)
    with np.errstate(all="ignore"):
        value[:] = as_tensor(constant_values).numpy()[()]
    operator = interned(Pad, derive(_widths, pad_width, x.ndim), mode, Constant(value.tobytes()))
    return apply(operator, x, out=out)


def pad_with_constants(x: Tensor, pad_width: ArrayLike, values: Tensor) -> Tensor:
    """Pads with a constant for each side of each axis. The constants and widths may be traced."""
    if not broadcasts_to(values.shape, (x.ndim, 2)):
        raise ValueError(f"pad: constants must broadcast to ({x.ndim}, 2), got {values.shape}")
    widths: Sequence[Lengths]
    if holds_traced(pad_width):
        widths = _traced_widths(as_array(pad_width), x.ndim)
        spans = [(low, low + n, high) for (low, high), n in zip(widths, lengths_of(x), strict=True)]
        shape = [stop + after for _, stop, after in spans]
        padded = full(shape, 0 if values.ndim else values, dtype=x.dtype, device=x.device)
        padded = in_format_of(x, padded) if may_be_channels_last(x) else padded
        padded[tuple(slice(start, stop) for start, stop, _ in spans)] = x
        if not values.ndim:
            return padded
    else:
        widths = derive(_widths, pad_width, x.ndim)
        padded = pad(x, widths)
    constants = broadcast_to(values, (x.ndim, 2))
    # A corner takes the constant of its last axis.
    for axis, ((before, after), length) in enumerate(zip(widths, lengths_of(x), strict=True)):
        borders = (before, slice(before)), (after, slice(before + length, None))
        for side, (width, border) in enumerate(borders):
            if isinstance(width, Tensor) or width:
                padded[*[slice(None)] * axis, border] = constants[axis, side, ...]
    return padded


def _traced_widths(given: Tensor, ndim: int) -> list[Lengths]:
    if given.dtype.kind not in "iu":
        raise TypeError(f"pad: widths must be integers, got {given.dtype}")
    if not broadcasts_to(given.shape, (ndim, 2)):
        raise ValueError(f"pad: widths must broadcast to ({ndim}, 2), got shape {given.shape}")
    widths = given.astype(np.int64)
    widths = unless(widths < 0, widths, ValueError, "pad: widths must not be negative")
    return [as_lengths(pair, "pad_width") for pair in broadcast_to(widths, (ndim, 2))]


def _widths(pad_width: ArrayLike, ndim: int) -> Widths:
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu" and widths.size:
        raise TypeError(f"pad: widths must be integers, got {pad_width!r}")
    fits = widths.shape[-1:] in ((), (1,), (2,)) and widths.shape[:-1] in ((), (1,), (ndim,))
    if not (fits or ndim == widths.size == 0) or (widths < 0).any():
        raise ValueError(
            f"pad: widths must not be negative, and broadcast to ({ndim}, 2); got {pad_width!r}"
        )
    return tuple(map(tuple, np.broadcast_to(widths, (ndim, 2)).tolist())) if ndim else ()
