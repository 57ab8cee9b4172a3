"""The blocked axis arrangements that convolution libraries use."""

import math
import operator
from typing import NamedTuple

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.ops.copies import copy
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.shapes import lengths_of


class _Mode(NamedTuple):
    """An arrangement, with one letter for each axis.

    A capital letter is the axis within the blocks, of `lanes` elements, that its small letter is
    cut into.
    """

    plain: str
    blocked: str
    lanes: int = 1
    padded: str = ""  # axes that are padded to whole blocks; other cut ones must divide
    whole: str = ""  # axes that must be whole blocks, although they are not cut
    single: str = ""  # axes that must have length 1


_REVERSIBLE = {
    "NCHW_NHWC": _Mode("nchw", "nhwc"),
    "NCHW_NCHW4": _Mode("nchw", "nchwC", 4, padded="c"),
    "NCHW_NCHW88": _Mode("nchw", "nchwC", 8, padded="c"),
    "NCHW_NCHW64": _Mode("nchw", "nchwC", 64, padded="c"),
    "NCHW4_CHWN4": _Mode("nchwl", "chwnl"),
    "NCHW_NHWCD4": _Mode("nchw", "nhcwC", 4, padded="c"),
    "NHWC_NHWCD4": _Mode("nhwc", "nhcwC", 4, padded="c"),
}
_INVERSES = {"_".join(name.split("_")[::-1]): mode for name, mode in _REVERSIBLE.items()}
_FORWARD = _REVERSIBLE | {
    "NCHW_NCHW4_WEIGHT": _Mode("oihw", "oihwI", 4, padded="oi"),
    "NCHW_NCHW88_CONV_DENSE_WEIGHT": _Mode("oihw", "oihwIO", 8, padded="i"),
    "NCHW_NCHW88_CONV_GROUP_WEIGHT": _Mode("goihw", "goihwIO", 8, padded="i"),
    "NCHW_NCHW88_CONV_CHAN_WEIGHT": _Mode("goihw", "goihwG", 8, padded="g"),
    "INTER_WEIGHT_DENSE": _Mode("oihw", "ohwiO", 4, padded="i"),
    "INTER_WEIGHT_GROUP": _Mode("goihw", "gohwiO", 4, whole="i"),
    "INTER_WEIGHT_CHAN": _Mode("goihw", "gihwG", 4, single="oi"),
}
_GROUP_WEIGHT = _Mode("goihw", "goihwI", 4, padded="oi")


def relayout_format(x: ArrayLike, /, mode: str, *, oc: int = 0, group: int = 1) -> Tensor:
    """A contiguous copy in another axis arrangement, such as "NCHW_NCHW4".

    `group` pads each of that many runs of channels on its own. An inverse mode keeps the padding
    channels unless `oc` gives the number of real ones.
    """
    x, name = as_tensor(x), str(mode).upper()
    oc, group = operator.index(oc), operator.index(group)
    rule = _GROUP_WEIGHT if name == "NCHW_NCHW4_WEIGHT" and x.ndim == 5 else _FORWARD.get(name)
    if rule is None and name not in _INVERSES:
        modes = ", ".join([*_FORWARD, *_INVERSES])
        raise ValueError(f"relayout_format: the mode must be one of {modes}; got {mode!r}")
    if group < 1 or (group > 1 and name not in ("NCHW_NCHW4", "NCHW4_NCHW")):
        raise ValueError(f"relayout_format: {name} cannot take group={group}")
    if oc and (rule is not None or "CHWN4" in name):
        raise ValueError(f"relayout_format: {name} cannot take oc={oc}")
    if "CHWN4" in name and x.shape[-1:] != (4,):
        raise _unfit(name, "a last axis of length 4", x)
    return (
        _unblock(name, _INVERSES[name], x, oc, group)
        if rule is None
        else _block(name, rule, x, group)
    )


def _block(name: str, mode: _Mode, x: Tensor, group: int) -> Tensor:
    lengths = _lengths(name, mode.plain, x)
    if group > 1:
        if lengths["c"] % group:
            raise _unfit(name, f"channels that make {group} equal groups", x)
        runs = x.reshape(lengths["n"], group, lengths["c"] // group, lengths["h"], lengths["w"])
        runs = pad(runs, [(0, -runs.shape[2] % mode.lanes * (axis == 2)) for axis in range(5)])
        return _block(
            name,
            mode,
            runs.reshape(lengths["n"], math.prod(runs.shape[1:3]), lengths["h"], lengths["w"]),
            1,
        )
    widths = [(0, -lengths[axis] % mode.lanes if axis in mode.padded else 0) for axis in mode.plain]
    pieces: dict[str, int] = {}
    for axis, (_, extra) in zip(mode.plain, widths, strict=True):
        length, is_cut = lengths[axis] + extra, axis.upper() in mode.blocked
        if (is_cut or axis in mode.whole) and length % mode.lanes:
            raise _unfit(name, f"a multiple of {mode.lanes} for {axis!r} of {mode.plain!r}", x)
        if axis in mode.single and length != 1:
            raise _unfit(name, f"length 1 for {axis!r} of {mode.plain!r}", x)
        pieces |= (
            {axis: length // mode.lanes, axis.upper(): mode.lanes} if is_cut else {axis: length}
        )
    pieces = {axis: length for axis, length in pieces.items() if axis in mode.blocked}
    padded = pad(x, widths) if any(extra for _, extra in widths) else x
    order = [list(pieces).index(axis) for axis in mode.blocked]
    return copy(padded.reshape(list(pieces.values())).transpose(order))


def _unblock(name: str, mode: _Mode, x: Tensor, oc: int, group: int) -> Tensor:
    lengths = _lengths(name, mode.blocked, x)
    if lengths.get("C", mode.lanes) != mode.lanes:
        raise _unfit(name, f"a last axis of length {mode.lanes}", x)
    order = mode.plain.replace("c", "cC") if "C" in lengths else mode.plain
    lengths["c"] *= lengths.get("C", 1)
    plain = copy(x.transpose([mode.blocked.index(axis) for axis in order]))
    plain = plain.reshape([lengths[axis] for axis in mode.plain])
    if oc == 0:
        return plain
    if not 0 < oc <= lengths["c"] or oc % group or lengths["c"] % (group * mode.lanes):
        raise _unfit(name, f"at least oc={oc} channels, in {group} equal groups of whole blocks", x)
    axis = mode.plain.index("c")
    before, after = lengths_of(plain)[:axis], lengths_of(plain)[axis + 1 :]
    runs = plain.reshape(*before, group, lengths["c"] // group, *after)
    return copy(runs[(*[slice(None)] * (axis + 1), slice(oc // group))]).reshape(
        *before, oc, *after
    )


def _lengths(name: str, axes: str, x: Tensor) -> dict[str, int]:
    if x.ndim != len(axes):
        raise _unfit(name, f"{len(axes)} axes", x)
    return dict(zip(axes, lengths_of(x), strict=True))


def _unfit(name: str, needed: str, x: Tensor) -> ValueError:
    return ValueError(f"relayout_format: {name} needs {needed}, got shape {x.shape}")
