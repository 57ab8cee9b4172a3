"""Saves buffers and copies by letting a step write where its result is wanted next."""

from collections.abc import Callable

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.regions import compose
from mgbcore.kernels.expression import Region, are_apart, is_in_step
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.schedule import Role, Schedule, Step


def write_into_slices(schedule: Schedule) -> None:
    """Moves a temporary that is copied into part of a buffer to that part, and drops the copy."""
    steps, buffers = list(schedule.steps), schedule.buffers
    copies = [
        position
        for position, step in enumerate(steps)
        if buffers[step.kernel.target.buffer].is_written_once and step.kernel.is_copy
    ]
    if not copies:
        return
    users = {buffer: set(positions) for buffer, positions in schedule.uses.users.items()}
    for position in reversed(copies):
        part, (old,) = steps[position].kernel.target, steps[position].kernel.sources
        is_whole = schedule.is_whole_temporary(old) and old.layout.shape == part.layout.shape
        if not is_whole or old.buffer in schedule.viewed:
            continue
        moved = {p: _moved(steps[p].kernel, old, part) for p in users[old.buffer] - {position}}
        if all(moved.values()):
            for user, kernel in moved.items():
                steps[user] = steps[user]._replace(kernel=kernel or steps[user].kernel)
            idle = steps[position].kernel.over(part, part)
            steps[position] = steps[position]._replace(kernel=idle)
            users[part.buffer] |= users[old.buffer]
    schedule.steps = [step for step in steps if not _copies_onto_itself(step.kernel)]


def _copies_onto_itself(kernel: Kernel) -> bool:
    return kernel.is_copy and kernel.sources == (kernel.target,)


def _moved(kernel: Kernel, old: Region, part: Region) -> Kernel | None:
    """The kernel with its regions of the old buffer in the part, if strides can express them."""
    is_shift = old.aligned(old.layout).layout == part.aligned(old.layout).layout
    operands = []
    for region in kernel.operands:
        if region.buffer == old.buffer:
            seen: tuple[TensorLayout, int] | None = region.layout, region.offset
            if not is_shift:
                if not kernel.takes_any_strides(region):
                    return None
                seen = compose(region.layout, region.offset, old.layout, part.layout)
            if seen is None:
                return None
            region = part.viewed(*seen)
        operands.append(region)
    return kernel.over(*operands)


def update_in_place(schedule: Schedule) -> None:
    """Makes one buffer of a temporary and its updated copy, where the old values are not needed."""
    if not any(len(writers) > 1 for writers in schedule.uses.writers.values()):
        return
    steps, successors = _taking_over(schedule, _starts_update)
    renamed: dict[int, int] = {}
    for old, new in reversed(successors.items()):
        renamed[old] = renamed.get(new, new)
        schedule.buffers[renamed[old]].is_written_once = False
    for position, step in enumerate(steps):
        if any(region.buffer in renamed for region in step.kernel.operands):
            moved = (x.in_buffer(renamed.get(x.buffer, x.buffer)) for x in step.kernel.operands)
            steps[position] = step._replace(kernel=step.kernel.over(*moved))
    schedule.effects = [renamed.get(buffer, buffer) for buffer in schedule.effects]
    schedule.steps = steps


def _starts_update(schedule: Schedule, kernel: Kernel) -> bool:
    if not kernel.is_copy or len(schedule.uses.writers[kernel.target.buffer]) == 1:
        return False
    return kernel.sources[0].buffer not in schedule.viewed


def overwrite_in_place(schedule: Schedule) -> None:
    """Lets a step that starts a buffer take the memory of a temporary that it reads last."""
    buffers = schedule.buffers
    schedule.steps, successors = _taking_over(schedule, lambda _, x: x.may_overwrite_source)
    # Going backwards, each buffer's successor already knows who owns the memory in the end.
    for old, new in reversed(successors.items()):
        buffers[old].role, buffers[old].base = Role.OVERWRITTEN, schedule.owner(new)
    for buffer in buffers if successors else ():
        if buffer.role is Role.VIEW and buffer.base is not None:
            buffer.base = schedule.owner(buffer.base)


def _taking_over(
    schedule: Schedule, may_take: Callable[[Schedule, Kernel], bool]
) -> tuple[list[Step], dict[int, int]]:
    """The steps without the copies that become needless, and the buffer that follows each."""
    steps = schedule.steps
    last_read: dict[int, int] = {}  # of each buffer's memory, which views of it read too
    for number, readers in schedule.uses.readers.items():
        owner = schedule.owner(number)
        last_read[owner] = max(last_read.get(owner, 0), readers[-1])
    started: set[int] = set()
    successors: dict[int, int] = {}
    kept = []
    for position, step in enumerate(steps):
        kernel, new, old = step.kernel, step.kernel.target.buffer, None
        if new not in started and schedule.owns(new) and may_take(schedule, kernel):
            old = next(
                (x for x in kernel.sources if _can_take(schedule, position, x, last_read)), None
            )
        started.update(target.buffer for target in kernel.targets)
        if old is not None and old.buffer not in successors:
            successors[old.buffer] = new
            if kernel.is_copy:
                continue
        kept.append(step)
    return kept, successors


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
        kernel.is_copy
        and update.target.buffer == target.buffer
        and _leaves_readable(schedule, update, old.buffer)
    )


def _leaves_readable(schedule: Schedule, kernel: Kernel, old: int) -> bool:
    """Whether a kernel still reads what it should of a buffer that its target lies over."""
    return kernel.may_overwrite_source and all(
        source.buffer == old and _same_or_apart(source, kernel.target)
        for source in kernel.sources
        if old in (source.buffer, schedule.buffers[source.buffer].viewed)
    )


def _same_or_apart(source: Region, target: Region) -> bool:
    return is_in_step(source, target) or are_apart(source, target)
