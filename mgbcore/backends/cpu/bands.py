"""Prepares bands for the CPU: each step of each body, and the turns at the accumulators."""

from typing import Any

from mgbcore._ext.call.bands import BandsKernel
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.reduce import ReduceKernel
from mgbcore._ext.cpu.tiled import TiledKernel
from mgbcore.backends.cpu.library_calls import in_step_loop
from mgbcore.backends.cpu.preparation import prepare_kernel
from mgbcore.backends.cpu.products import prepare_product_in_band
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.bands import Bands, Body

_LARGER_THAN_CACHES = 8 << 20


def prepare_bands(bands: Bands, streamed: list[bool] | None = None) -> BandsKernel:
    """`streamed` says of each target whether it may go past the caches. By default any may."""
    streamed = streamed or [True] * len(bands.targets)
    stretches = [(count, _members(bands, body, streamed)) for count, body in bands.stretches]
    workspace = bands.workspace
    lanes = workspace.most_at_once if _suits_threads(bands) else 1
    return derive(BandsKernel, len(bands.operands), stretches, workspace.nbytes, lanes)


def _suits_threads(kernel: Kernel) -> bool:
    if isinstance(kernel, Bands):
        return all(_suits_threads(x.kernel) for _, body in kernel.stretches for x in body.steps)
    return not isinstance(kernel, LibraryCall) or kernel.suits_threads


def _members(bands: Bands, body: Body, streamed: list[bool]) -> list[Any]:
    def may_stream(target: Region) -> bool:
        """Only what one step writes, and no step then reads, is better out of the caches."""
        port = body.ports.get(target.buffer)
        if port is None or port.operand in bands.accumulators or not streamed[port.operand]:
            return False
        return len(body.uses.users[target.buffer]) == 1

    def is_prefetched(source: Region, position: int) -> bool:
        """Whether the step fetches the next band's part of a source that it reads.

        A step that streams its result overlaps both kinds of traffic. Failing that, the first
        reader fetches what no cache can hold.
        """
        readers = body.uses.users[source.buffer]
        if streaming := [x for x in readers if may_stream(body.steps[x].kernel.targets[0])]:
            return position in streaming
        return position == readers[0] and body.buffers[source.buffer].nbytes >= _LARGER_THAN_CACHES

    turns = {
        port.operand: body.uses.users.get(number)
        for number, port in body.ports.items()
        if port.operand in bands.accumulators
    }
    members: list[Any] = []
    for position, (kernel, _, site, *_) in enumerate(body.steps):
        operands = [_address(body, region) for region in kernel.operands]
        if isinstance(kernel, Bands):
            operands.append((None, bands.workspace.nbytes, 0))
            prepared: PreparedKernel = prepare_bands(kernel, list(map(may_stream, kernel.targets)))
        else:
            nbytes = body.buffers[kernel.target.buffer].nbytes if may_stream(kernel.target) else 0
            prepared = _prepare(kernel, nbytes)
            paces = {
                number: operands[number][2]
                for number, source in enumerate(kernel.operands)
                if number and operands[number][2] and is_prefetched(source, position)
            }
            if (nbytes or paces) and isinstance(prepared, TiledKernel | ReduceKernel):
                prepared.prefetch_at(paces)
        members += [(x, False) for x, users in turns.items() if users and users[0] == position]
        members.append((prepared, operands, site))
        members += [(x, True) for x, users in turns.items() if users and users[-1] == position]
    # A band that has nothing to add must still pass on its turn.
    idle = [x for x in bands.accumulators if not turns.get(x)]
    return members + [(x, ends) for x in idle for ends in (False, True)]


def _address(body: Body, region: Region) -> tuple[int | None, int, int]:
    itemsize = region.dtype.itemsize
    if (port := body.ports.get(region.buffer)) is not None:
        return port.operand, region.offset * itemsize, port.pace * itemsize
    return None, body.offsets[body.owner(region.buffer)] + region.offset * itemsize, 0


def _prepare(kernel: Kernel, nbytes: int) -> PreparedKernel:
    if not isinstance(kernel, LibraryCall):
        return prepare_kernel(kernel, nbytes)
    return prepare_product_in_band(kernel) or in_step_loop(kernel, may_slice=False)
