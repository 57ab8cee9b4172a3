"""The passes, in the order in which they run."""

from mgbcore.backends.backend import Backend, backend_of
from mgbcore.passes.bands import form_bands
from mgbcore.passes.dead_code import remove_dead_steps
from mgbcore.passes.in_place import overwrite_in_place, write_into_slices
from mgbcore.passes.inline_maps import inline_maps
from mgbcore.passes.ordering import order_steps
from mgbcore.schedule.schedule import Schedule


def _backends(schedule: Schedule) -> set[Backend]:
    return set(map(backend_of, {buffer.device for buffer in schedule.buffers}))


def fuse_in_backends(schedule: Schedule) -> None:
    for backend in _backends(schedule):
        backend.fuse(schedule)


def overlap_in_backends(schedule: Schedule) -> None:
    for backend in _backends(schedule):
        backend.overlap(schedule)


PASSES = (
    remove_dead_steps,
    inline_maps,
    fuse_in_backends,
    order_steps,
    form_bands,
    write_into_slices,
    overwrite_in_place,
    overlap_in_backends,
)
