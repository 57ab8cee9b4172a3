"""Saves buffers and copies by letting a step write where its result is wanted next."""

from collections import defaultdict

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.regions import compose
from mgbcore.kernels.descriptions import Evaluating, Gather, Kernel, Map, Windowed
from mgbcore.kernels.expression import Region
from mgbcore.schedule.schedule import Role, Schedule


def write_into_slices(schedule: Schedule) -> None:
    """Moves a temporary that is copied into part of a buffer to that part, and drops the copy."""
    steps, buffers = schedule.steps, schedule.buffers
    copies = [
        position
        for position, step in enumerate(steps)
        if buffers[step.kernel.target.buffer].is_written_once and step.kernel.name == "copy"
    ]
    if not copies:
        return
    users: defaultdict[int, set[int]] = defaultdict(set)
    for position, step in enumerate(steps):
        for region in (step.kernel.target, *step.kernel.sources):
            users[region.buffer].add(position)
    pinned = {buffer.base for buffer in buffers}  # moving views find them by number
    for position in reversed(copies):
        part, (old,) = steps[position].kernel.target, steps[position].kernel.sources
        is_whole = schedule.is_whole_temporary(old) and old.layout.shape == part.layout.shape
        if not is_whole or old.buffer in pinned:
            continue
        moved = {p: _moved(steps[p].kernel, old, part) for p in users[old.buffer] - {position}}
        if all(moved.values()):
            for user, kernel in moved.items():
                steps[user] = steps[user]._replace(kernel=kernel or steps[user].kernel)
            steps[position] = steps[position]._replace(kernel=Map(part, part))
            users[part.buffer] |= users[old.buffer]
    schedule.steps = [step for step in steps if not _is_idle(step.kernel)]


def _is_idle(kernel: Kernel) -> bool:
    return type(kernel) is Map and kernel.value == kernel.target


def _moved(kernel: Kernel, old: Region, part: Region) -> Kernel | None:
    """The kernel with its regions of the old buffer in the part, if strides can express them."""
    is_shift = old.aligned(old.layout).layout == part.aligned(old.layout).layout
    places: dict[Region, Region] = {}
    for number, region in enumerate((kernel.target, *kernel.sources)):
        if region.buffer != old.buffer:
            continue
        seen: tuple[TensorLayout, int] | None = region.layout, region.offset
        if not is_shift:
            # A table's lookups, and what host steps expect, hold for its strides as they are.
            is_table = isinstance(kernel, Gather) and number == 1
            if is_table or not isinstance(kernel, Evaluating | Gather | Windowed):
                return None
            seen = compose(region.layout, region.offset, old.layout, part.layout)
        if seen is None:
            return None
        places[region] = part.viewed(*seen)
    return kernel.relocated(places)


def overwrite_in_place(schedule: Schedule) -> None:
    """Lets a map that starts a buffer take the memory of a temporary that it reads last."""
    steps, buffers = schedule.steps, schedule.buffers
    last_read = {
        schedule.owner(source.buffer): position
        for position, step in enumerate(steps)
        for source in step.kernel.sources
    }
    started: set[int] = set()
    successors: dict[int, int] = {}
    kept = []
    for position, step in enumerate(steps):
        kernel, new, old = step.kernel, step.kernel.target.buffer, None
        if type(kernel) is Map and new not in started:
            old = next(
                (x for x in kernel.sources if _can_take(schedule, position, x, last_read)), None
            )
        started.add(new)
        if old is not None and old.buffer not in successors:
            successors[old.buffer] = new
            if kernel.name == "copy":
                continue
        kept.append(step)
    schedule.steps = kept
    # From the last back, so that each finds the end of its chain at once.
    for old_buffer, new in reversed(successors.items()):
        buffers[old_buffer].role, buffers[old_buffer].base = Role.OVERWRITTEN, schedule.owner(new)
    for buffer in buffers if successors else ():
        if buffer.role is Role.VIEW and buffer.base is not None:
            buffer.base = schedule.owner(buffer.base)


def _can_take(schedule: Schedule, position: int, old: Region, last_read: dict[int, int]) -> bool:
    kernel = schedule.steps[position].kernel
    target, reader = kernel.target, last_read.get(old.buffer)
    if reader not in (position, position + 1) or old.dtype != target.dtype:
        return False
    if not (
        schedule.is_whole_temporary(old)
        and target.offset == 0
        and old.layout.size == target.layout.size == schedule.buffers[target.buffer].layout.size
        and _leaves_readable(schedule, kernel, old.buffer)
    ):
        return False
    # An assignment is a copy and then a write, which may still read the old values.
    update = schedule.steps[reader].kernel
    return reader == position or (
        kernel.name == "copy"
        and update.target.buffer == target.buffer
        and _leaves_readable(schedule, update, old.buffer)
    )


def _leaves_readable(schedule: Schedule, kernel: Kernel, old: int) -> bool:
    """Whether a kernel still reads what it should of a buffer that its target lies over."""
    return type(kernel) is Map and all(
        source.buffer == old and _same_or_apart(source, kernel.target)
        for source in kernel.sources
        if old in (source.buffer, schedule.buffers[source.buffer].viewed)
    )


def _same_or_apart(source: Region, target: Region) -> bool:
    (low, high), (target_low, target_high) = source.layout.span, target.layout.span
    if source.offset + high <= target.offset + target_low:
        return True
    return target.offset + target_high <= source.offset + low or (
        source.offset == target.offset
        and source.aligned(target.layout).layout == target.aligned(target.layout).layout
    )
