"""Brings each operand into the memory of the device that reads it, once."""

from collections.abc import Hashable, MutableMapping

from mgbcore._ext.core import axes
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.dispatch.apply import copy_to_device
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.spec import distinct_part, is_dense
from mgbcore.graph.inference import MAX_FOLDED_SIZE
from mgbcore.graph.node import Node
from mgbcore.kernels.descriptions import Map, Transfer
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region
from mgbcore.schedule.schedule import TEMPORARY, Schedule, Step

_NAMES = ("to_device",)


class Transfers:
    def __init__(self, schedule: Schedule, uploads: MutableMapping[Hashable, Tensor]) -> None:
        self._schedule, self._uploads = schedule, uploads
        self._made: dict[tuple[Region, int | None], Region] = {}

    def inputs_for(self, node: Node, operator: Builtin, inputs: list[Region]) -> list[Region]:
        gpu, device_of = node.device.gpu, self._schedule.device_of
        away = [position for position, x in enumerate(inputs) if device_of(x).gpu != gpu]
        for position in set(away) & set(operator.read_positions(len(inputs))) if away else ():
            x = inputs[position]
            if (x, gpu) not in self._made:
                is_constant = x.buffer in self._schedule.constants
                made = self._constant(x, node.device) if is_constant else self._step(x, node)
                self._made[x, gpu] = made
            inputs[position] = self._made[x, gpu]
        return inputs

    def _constant(self, x: Region, device: Device) -> Region:
        """Transfers a constant while planning, so that no call has to."""
        whole = self._schedule.constants[x.buffer]
        return self._schedule.add_constant(derive(_transferred, whole, x, device, self._uploads))

    def _step(self, x: Region, node: Node) -> Region:
        schedule, part = self._schedule, x.viewed(distinct_part(x.layout))
        if not is_dense(part.layout):
            layout = axes.dense(part.layout.shape, x.dtype, axes.kept_order(part.layout))
            dense = schedule.add_buffer(layout, TEMPORARY, schedule.device_of(x))
            schedule.add_step(Step(Map(dense, part), _NAMES, node.site, "a transfer is dense"))
            part = dense
        moved = schedule.add_buffer(part.layout, TEMPORARY, node.device)
        schedule.add_step(Step(Transfer(moved, (part,), schedule.device_of(x)), _NAMES, node.site))
        return moved.viewed(moved.layout.broadcast(x.layout.shape))


def _transferred(
    whole: Tensor, x: Region, device: Device, uploads: MutableMapping[Hashable, Tensor]
) -> Tensor:
    address = whole._address + x.offset * whole.itemsize
    # A small constant may be freed with this plan, so its address cannot be a key.
    uploads = uploads if whole.size > MAX_FOLDED_SIZE else {}
    key = address, x.layout, device.gpu
    if (moved := uploads.get(key)) is None:
        part = at_address(whole._storage, address, x.layout, False, whole.device)
        moved = uploads[key] = copy_to_device(part, device)
    return moved
