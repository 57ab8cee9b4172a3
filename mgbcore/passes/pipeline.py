"""The passes, in the order in which they run."""

from mgbcore.backends.backend import Backend, backend_of
from mgbcore.passes.bands.forming import form_bands
from mgbcore.passes.bands.policy import Policy
from mgbcore.passes.dead_code import remove_dead_steps
from mgbcore.passes.in_place import overwrite_in_place, update_in_place, write_into_slices
from mgbcore.passes.inline_maps import inline_maps
from mgbcore.passes.ordering import order_steps
from mgbcore.passes.shared_loops import share_loops
from mgbcore.schedule.schedule import Schedule


def _backends(schedule: Schedule) -> set[Backend]:
    return set(map(backend_of, {buffer.device for buffer in schedule.buffers}))


def fuse(schedule: Schedule) -> None:
    """The passes that do the same under any memory limit."""
    remove_dead_steps(schedule)
    share_loops(schedule)
    inline_maps(schedule)
    for backend in _backends(schedule):
        backend.fuse(schedule)
    order_steps(schedule)
    update_in_place(schedule)


def save_memory(schedule: Schedule, policy: Policy) -> Schedule:
    """The passes that follow `fuse`. A memory limit may try them with several policies."""
    schedule = form_bands(schedule, policy)
    write_into_slices(schedule)
    overwrite_in_place(schedule)
    for backend in _backends(schedule):
        backend.overlap(schedule)
    return schedule
