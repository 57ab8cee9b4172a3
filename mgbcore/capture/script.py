"""A *script* is a walk without its arrays, so that it can be cached and run on other inputs.

Each *line* is one deferred call, and says which earlier line or input gives each operand.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mgbcore._errors import Site
from mgbcore._ext.capture.pending import Description, Kind, Walk
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.ops.randomness import KEY

TENSOR_KINDS = (Kind.TENSOR, Kind.TENSOR_SCALAR)
INPUT = -1
_KEY_LAYOUT = TensorLayout(KEY.shape, KEY.dtype)

# The number of a line and the position of one of its values, or INPUT and the input's number.
Source: TypeAlias = tuple[int, int]


class Use(NamedTuple):
    """An operand of a line, or an output."""

    source: Source
    layout: TensorLayout
    offset: int | None  # its position among the script's offsets, if it is a view
    part: int  # 0 or 1 for the real or the imaginary parts, or else -1


class Line(NamedTuple):
    description: Description
    uses: list[Use]  # its operands, and then its random keys
    site: Site

    def new_results(self, returned: Any) -> list[tuple[Any, TensorLayout]]:
        """The returned arrays that are not views, each with its described layout."""
        arrays = trees.flatten(returned)[1]
        pairs = zip(arrays, self.description.results, strict=True)
        return [(array, result.layout) for array, result in pairs if result.viewed < 0]


class Script:
    def __init__(self, walk: Walk) -> None:
        calls, references, output_layouts = walk.listing()
        remaining, offsets = iter(references), itertools.count()

        def next_use(layout: TensorLayout) -> Use:
            line_number, position, is_view, part = next(remaining)
            return Use((line_number, position), layout, next(offsets) if is_view else None, part)

        self.lines = [
            Line(x, list(map(next_use, (*x.layouts, *[_KEY_LAYOUT] * len(x.draws)))), site)
            for x, site in calls
        ]
        self.outputs = list(map(next_use, output_layouts))
        readers = [*(line.uses for line in self.lines), self.outputs]
        self.last_reader = {use.source: n for n, uses in enumerate(readers) for use in uses}

    @property
    def recording(self) -> int:
        """Identifies the script apart from its lengths, numbers and offsets, for `cache_info`."""
        lines = [(id(x.description.signature), *map(_origin, x.uses)) for x in self.lines]
        return hash((*lines, *map(_origin, self.outputs)))


def _origin(use: Use) -> Source | None:
    """None for any input: a recording ignores which inputs happen to be identical."""
    return None if use.source[0] == INPUT else use.source


class Offsets:
    """Where a script's views of its own values lie.

    A fixed offset lets a view fuse with what it views. So each is taken to be fixed until it has
    moved once, and is an input of the graph from then on.
    """

    def __init__(self, first: list[int]) -> None:
        self.first, self.moving = first, tuple[int, ...]()

    def admit(self, offsets: list[int]) -> tuple[int, ...]:
        """Notes one run's offsets. Returns the positions of all that have ever moved."""
        if offsets != self.first:
            moved = (i for i, offset in enumerate(offsets) if offset != self.first[i])
            self.moving = tuple(sorted({*moved, *self.moving}))
        return self.moving


def moving_inputs(moving: Sequence[int], offsets: list[int]) -> list[Tensor]:
    return [as_tensor(np.array(offsets[position], np.int64)) for position in moving]
