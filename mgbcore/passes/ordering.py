"""Orders the steps so that fewer bytes of temporaries are alive at once."""

from collections.abc import Sequence

from mgbcore.schedule.schedule import TEMPORARY, Schedule, Step

_WORTH_ORDERING_BYTES = 4 << 10


def order_steps(schedule: Schedule) -> None:
    """Tries a depth-first order, and keeps it if its peak is lower.

    A buffer's *hunger* is how far the peak while it is made lies above its own size. Making the
    hungriest input first, while the others take no memory yet, gives the least peak for a tree.
    """
    # The buffers that one step makes together count as one, under the number of the first.
    first = {x.buffer: s.kernel.target.buffer for s in schedule.steps for x in s.kernel.targets}
    writers: dict[int, list[Step]] = {}
    sizes: dict[int, int] = {}
    for number, own in schedule.uses.writers.items():
        writers[first[number]] = [schedule.steps[position] for position in own]
        if schedule.buffers[number].role is TEMPORARY:
            sizes[first[number]] = sizes.get(first[number], 0) + schedule.buffers[number].nbytes
    if sum(sizes.values()) < _WORTH_ORDERING_BYTES or len(sizes) < 2:
        return
    inputs: dict[int, list[int]] = {}
    hunger: dict[int, int] = {}
    for buffer, steps in writers.items():
        read = dict.fromkeys(first.get(x.buffer, -1) for step in steps for x in step.kernel.sources)
        inputs[buffer] = sorted((x for x in read if x in hunger), key=lambda x: -hunger[x])
        held = peak = 0
        for x in inputs[buffer]:
            held += sizes.get(x, 0)
            peak = max(peak, held + hunger[x])
        hunger[buffer] = max(peak - sizes.get(buffer, 0), held)
    order = _depth_first(inputs)
    if order != list(writers) and _peak(order, inputs, sizes) < _peak(list(writers), inputs, sizes):
        steps = [step for buffer in order for step in writers[buffer]]
        if _keeps_effects_in_place(schedule.steps, steps):
            schedule.steps = steps


def _keeps_effects_in_place(old: Sequence[Step], new: Sequence[Step]) -> bool:
    """Whether no effect passes another, or a step that may raise before it."""
    before, after = (
        [id(step) for step in steps if step.kernel.has_effect or step.kernel.can_fail]
        for steps in (old, new)
    )
    return before == after or not any(step.kernel.has_effect for step in old)


def _depth_first(inputs: dict[int, list[int]]) -> list[int]:
    """A buffer that nothing reads is made as soon as it can be, which may free its inputs."""
    read = {x for own in inputs.values() for x in own}
    waiting: dict[int, list[int]] = {}
    for buffer, own in inputs.items():
        for x in own if buffer not in read else ():
            waiting.setdefault(x, []).append(buffer)
    missing = {buffer: len(own) for buffer, own in inputs.items()}
    done: dict[int, None] = {}
    pending = [(buffer, False) for buffer in reversed(inputs) if buffer not in read]
    while pending:
        buffer, is_ready = pending.pop()
        if buffer in done:
            continue
        if not is_ready:
            pending += [(buffer, True), *((x, False) for x in reversed(inputs[buffer]))]
            continue
        done[buffer] = None
        for reader in waiting.get(buffer, ()):
            missing[reader] -= 1
            if not missing[reader]:
                pending.append((reader, True))
    return list(done)


def _peak(order: list[int], inputs: dict[int, list[int]], sizes: dict[int, int]) -> int:
    last_reader = {x: buffer for buffer in order for x in inputs[buffer]}
    alive = peak = 0
    for buffer in order:
        alive += sizes.get(buffer, 0)
        peak = max(peak, alive)
        alive -= sum(sizes.get(x, 0) for x in inputs[buffer] if last_reader[x] == buffer)
    return peak
