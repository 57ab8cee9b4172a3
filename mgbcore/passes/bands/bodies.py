"""Writes a banded group as one kernel, with a body of cropped steps for each kind of band."""

from functools import partial

from mgbcore._ext.core.layout import TensorLayout
from mgbcore.kernels.accumulation import Accumulation, accumulating, accumulation_of
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.passes.bands.pieces import Band, Part, Piece
from mgbcore.passes.bands.sizing import Banding
from mgbcore.schedule.bands import Bands, Body, Port, Stretch, Workspace
from mgbcore.schedule.schedule import TEMPORARY, Role, Step


def steps_of(banding: Banding) -> list[Step]:
    """The bands, with the steps that start and finish what they accumulate."""
    writer = _Writer(banding)
    schedule, group = writer.schedule, banding.group
    operands = [Region(x, schedule.buffers[x].layout) for x in writer.operands]
    kernel = Bands(
        tuple(operands[: len(writer.written)]),
        tuple(operands[len(writer.written) :]),
        tuple(range(len(group.stored), len(writer.written))),
        tuple(Stretch(band.alike, writer.body_of(band)) for band in banding.stretches),
        Workspace(),
    )
    inner = [schedule.steps[position] for position in group.positions]
    step = Step(kernel, tuple(name for x in inner for name in x.operators), inner[-1].site)
    pairs = [(schedule.steps[position], x) for position, x in writer.accumulations.items()]
    return [
        *(own._replace(kernel=kernel) for own, x in pairs for kernel in x.before),
        step,
        *(own._replace(kernel=kernel) for own, x in pairs for kernel in x.after),
    ]


class _Writer:
    def __init__(self, banding: Banding) -> None:
        self.group = group = banding.group
        self.cut, self.schedule = group.cut, group.cut.schedule
        self.kernels = {position: self.cut.members[position].kernel for position in group.positions}
        self.device = self.schedule.device_of(self.kernels[group.positions[0]].target)
        count = sum(band.alike for band in banding.stretches)
        new_buffer = partial(self.schedule.add_buffer, role=TEMPORARY, device=self.device)
        self.accumulations: dict[int, Accumulation] = {}
        self.written = list(group.stored)
        for position, kernel in self.kernels.items():
            if self.cut.members[position].accumulates:
                found = self.accumulations[position] = accumulation_of(kernel, count, new_buffer)
                self.written += [x.buffer for x in (kernel.target, *found.carried)]
                self.schedule.buffers[kernel.target.buffer].is_written_once = False
        read = [x.buffer for kernel in self.kernels.values() for x in kernel.sources]
        outer = dict.fromkeys(x for x in (*self.written, *read) if x not in group.local)
        self.operands = {buffer: number for number, buffer in enumerate(outer)}
        # Each operand gets a buffer of its own, or two that became equal when cropped would merge.
        self.numbered = {
            position: kernel.over(*(x.in_buffer(n) for n, x in enumerate(kernel.operands)))
            for position, kernel in self.kernels.items()
        }

    def body_of(self, band: Band) -> Body:
        self.body, self.band = Body(), band
        self.workspaces: dict[Part, int] = {}
        self.ports: dict[int, list[int]] = {}  # an outer buffer -> its numbers in the body
        for piece in band.pieces:
            step = self.schedule.steps[piece.position]
            for kernel in self._kernels_of(piece):
                self.body.add_step(step._replace(kernel=kernel))
        return self.body

    def _kernels_of(self, piece: Piece) -> list[Kernel]:
        member, kernel = self.cut.members[piece.position], self.numbered[piece.position]
        distance = self.band.size * member.scale
        if member.axis is not None:
            kernel = kernel.cropped(member.axis, piece.start, piece.stop)
            if any(
                x and x.taps and part for x, part in zip(member.intervals, piece.parts, strict=True)
            ):
                kernel = kernel.trimmed()
            else:
                kernel = kernel.repeated(member.axis, distance)
        regions = []
        for region, whole, interval, part in zip(
            kernel.operands, member.kernel.operands, member.intervals, piece.parts, strict=True
        ):
            if part is not None and not part.is_stored:
                regions.append(self._in_workspace(region, part.final))
                continue
            if part is not None:
                pace = self.band.size * self.cut.stripes[whole.buffer].pace
            elif interval is None or interval.taps is not None or whole.buffer in self.written:
                pace = 0
            else:
                pace = distance * interval.scale * whole.layout.stride[interval.axis]
            regions.append(self._in_port(whole.buffer, region, pace))
        kernel = kernel.over(*regions)
        if (accumulation := self.accumulations.get(piece.position)) is None:
            return [kernel]
        assert member.axis is not None
        carried = [self._in_port(x.buffer, x, 0) for x in accumulation.carried]
        new_buffer = partial(self.body.add_buffer, role=TEMPORARY, device=self.device)
        return accumulating(kernel, member.axis, carried, new_buffer)

    def _in_port(self, buffer: int, region: Region, pace: int) -> Region:
        body, known = self.body, self.ports.setdefault(buffer, [])
        number = next((x for x in known if body.ports[x].pace == pace), None)
        if number is None:
            whole = self.schedule.buffers[buffer]
            role = Role.RESULT if buffer in self.written else Role.INPUT
            number = body.add_buffer(whole.layout, role, self.device).buffer
            body.buffers[number].is_written_once = whole.is_written_once
            body.ports[number] = Port(self.operands[buffer], pace)
            known.append(number)
        return region.in_buffer(number)

    def _in_workspace(self, region: Region, part: Part) -> Region:
        """In a workspace, each period of the buffer has shrunk to the part."""
        whole, period = self.schedule.buffers[part.buffer], self.cut.stripes[part.buffer].period
        if part not in self.workspaces:
            layout = TensorLayout(self.band.elements_of(part), region.dtype)
            self.workspaces[part] = self.body.add_buffer(layout, TEMPORARY, self.device).buffer
            self.body.buffers[-1].is_written_once = whole.is_written_once
            self.body.buffers[-1].is_recomputed = (
                whole.is_recomputed or part.buffer in self.group.repeated
            )
            if part.buffer in self.schedule.effects:
                self.body.effects.append(self.workspaces[part])
        layout, offset = region.layout, region.offset - part.low
        if period != whole.layout.span[1]:
            width = part.high - part.low
            stride = [x if abs(x) < period else x // period * width for x in layout.stride]
            layout = TensorLayout(layout.shape, layout.dtype, stride)
            offset -= region.offset // period * (period - width)
        return Region(self.workspaces[part], layout, offset)
