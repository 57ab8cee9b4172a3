"""A kernel that runs other kernels together, on one slice of their loops after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.schedule.schedule import Schedule


class Port(NamedTuple):
    """How a buffer of a body lies in an operand of its `Bands`."""

    operand: int
    pace: int  # the elements that it moves on by, from one band to the next


class Body(Schedule):
    """The steps of one band. Its temporaries make up the band's *workspace*.

    Each of its other buffers is a port: an input if it is only read, and otherwise a result.
    """

    def __init__(self) -> None:
        super().__init__(0)
        self.ports: dict[int, Port] = {}
        self.offsets: dict[int, int] = {}  # of the temporaries, once they have been placed

    def owns(self, buffer: int) -> bool:
        return buffer not in self.ports


class Stretch(NamedTuple):
    """Bands in a row that differ only in where their ports lie. The body is that of the first."""

    count: int  # type: ignore[assignment]
    body: Body


@dataclass
class Workspace:
    """What the planner decides for a `Bands`."""

    nbytes: int = 0  # of one band, without the bands inside it
    most_at_once: int = 1  # how many bands may run at the same time


@record
class Bands(Kernel):
    """Its operands stand for whole buffers, and those that it writes come first.

    All bands update the `accumulators`, and take turns to do that in their order. Any other element
    that is written belongs to one band.
    """

    written: tuple[Region, ...]
    sources: tuple[Region, ...]
    accumulators: tuple[int, ...]  # numbers of operands
    stretches: tuple[Stretch, ...]
    workspace: Workspace
    name = "bands"
    has_workspace = is_made_by_a_pass = True

    @property
    def target(self) -> Region:  # type: ignore[override]
        return self.written[0]

    @property
    def targets(self) -> tuple[Region, ...]:
        return self.written

    @property
    def operands(self) -> tuple[Region, ...]:
        return (*self.written, *self.sources)

    @property
    def count(self) -> int:
        return sum(stretch.count for stretch in self.stretches)

    @property
    def typical(self) -> Body:
        """The body that the most bands have."""
        return max(self.stretches, key=lambda stretch: stretch.count).body

    def inner_kernels(self) -> Iterator[Kernel]:
        return (step.kernel for _, body in self.stretches for step in body.steps)

    def over(self, target: Region, *sources: Region) -> Self:
        others = len(self.written) - 1
        return self.changed(written=(target, *sources[:others]), sources=sources[others:])
