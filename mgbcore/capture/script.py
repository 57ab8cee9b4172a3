"""A *script* is a walk without its arrays, so that it can be cached and run on other inputs.

Each *line* is one deferred call, and says which earlier line or input gives each operand.
"""

from typing import Any, NamedTuple, TypeAlias

from mgbcore._errors import Site
from mgbcore._ext.capture.pending import Description, Kind, Walk
from mgbcore._ext.core import trees
from mgbcore._ext.core.layout import TensorLayout
from mgbcore.ops.randomness import KEY

TENSOR_KINDS = (Kind.TENSOR, Kind.TENSOR_SCALAR)
INPUT = -1
_KEY_LAYOUT = TensorLayout(KEY.shape, KEY.dtype)

# The number of a line and the position of one of its values, or INPUT and the input's number.
Source: TypeAlias = tuple[int, int]


# What differs between the calls of one outline. For each line: the layouts of its operands and of
# its results, its lengths and its sizes. Then the layouts of the inputs and of the outputs, and the
# offsets of the views.
Shapes: TypeAlias = tuple[
    tuple[tuple[Any, ...], ...], tuple[TensorLayout, ...], tuple[TensorLayout, ...], tuple[int, ...]
]


class Outline(NamedTuple):
    """A script without its shapes. Of each description, only what is in its form may be used."""

    calls: list[tuple[Description, Site]]
    references: list[tuple[int, int, bool, int]]  # as `Walk.listing` gives them

    @classmethod
    def of(cls, walk: Walk) -> "Outline":
        return cls(*walk.listing())


class Use(NamedTuple):
    """An operand of a line, or an output."""

    source: Source
    layout: TensorLayout
    offset: int | None  # in elements of the source, if it is a view
    part: int  # 0 or 1 for the real or the imaginary parts, or else -1


class Line(NamedTuple):
    description: Description
    site: Site
    uses: list[Use]  # its operands, and then its random keys
    result_layouts: tuple[TensorLayout, ...]
    lengths: Any
    sizes: Any

    def new_results(self, returned: Any) -> list[tuple[Any, TensorLayout]]:
        """The returned arrays that are not views, each with its described layout."""
        arrays = trees.flatten(returned)[1]
        found = zip(arrays, self.result_layouts, self.description.results, strict=True)
        return [(array, layout) for array, layout, result in found if result.viewed < 0]


class Script:
    def __init__(self, outline: Outline, shapes: Shapes) -> None:
        by_line, self.input_layouts, output_layouts, offsets = shapes
        references, remaining = iter(outline.references), iter(offsets)

        def next_use(layout: TensorLayout) -> Use:
            line_number, position, is_view, part = next(references)
            return Use((line_number, position), layout, next(remaining) if is_view else None, part)

        self.lines = [
            Line(x, site, list(map(next_use, (*layouts, *[_KEY_LAYOUT] * len(x.draws)))), *others)
            for (x, site), (layouts, *others) in zip(outline.calls, by_line, strict=True)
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
