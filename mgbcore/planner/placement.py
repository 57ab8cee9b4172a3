"""Gives buffers offsets in one arena, so that no two that are alive together overlap."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.placement.first_fit import pack_first_fit
from mgbcore._ext.placement.lifetimes import Lifetimes
from mgbcore._ext.placement.search import search_lower
from mgbcore._ext.placement.skyline import pack_skyline

Integers: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]

# Counted in steps of the search and never in seconds, so that plans repeat.
SEARCH_BUDGETS = {"fast": 1_000_000, "thorough": 800_000_000}


class Placement(NamedTuple):
    offsets: list[int]
    size: int
    lower_bound: int  # the most bytes alive at once


def place(
    starts: Integers,
    ends: Integers,
    sizes: Integers,
    *,
    alignment: int = 1,
    effort: Literal["fast", "thorough"] = "fast",
) -> Placement:
    """Packs buffers that live during [start, end) into as small an arena as it can find.

    Sizes are rounded up to the alignment. A buffer with no size or an empty lifetime takes no
    room and gets offset 0. If the greedy packings miss the lower bound, a search goes on for a few
    milliseconds ("fast") or about a second ("thorough"). Equal inputs give equal placements.
    """
    if not isinstance(effort, str) or effort not in SEARCH_BUDGETS:
        raise ValueError(f"place: effort must be 'fast' or 'thorough'; got {effort!r}")
    try:
        alignment = operator.index(alignment)
    except TypeError:
        raise TypeError(f"place: alignment must be an integer; got {alignment!r}") from None
    if alignment < 1:
        raise ValueError(f"place: alignment must be at least 1; got {alignment}")
    lifetimes = Lifetimes(
        _items(starts, "starts"), _items(ends, "ends"), _items(sizes, "sizes"), alignment
    )
    pack_skyline(lifetimes)
    pack_first_fit(lifetimes)
    search_lower(lifetimes, SEARCH_BUDGETS[effort])
    return Placement(lifetimes.placed_offsets(), lifetimes.size, lifetimes.lower_bound)


def _items(values: Integers, name: str) -> tuple[object, ...]:
    try:
        return tuple(values)
    except TypeError:
        raise TypeError(f"place: {name} must be a sequence of integers; got {values!r}") from None
