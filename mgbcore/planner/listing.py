"""Lists the buffers and the steps of a schedule, as users see them."""

from collections import Counter
from itertools import accumulate, chain

from mgbcore.planner.allocation import ALIGNMENT, Allocation
from mgbcore.planner.plan import Listing, PlannedBuffer, PlannedStep
from mgbcore.schedule.bands import Bands, Body
from mgbcore.schedule.schedule import READ_ONLY, TEMPORARY, Role, Schedule, Step

_RECOMPUTED = "computed again, so that it need not be stored"


def describe(schedule: Schedule, allocation: Allocation) -> Listing:
    lister = _Lister()
    numbers = sorted({*allocation.lifetimes, *allocation.offsets})
    names = {number: lister.new_name(schedule.buffers[number].role) for number in numbers}
    listed = [step.members or (step,) for step in schedule.steps]
    starts = list(accumulate(map(len, listed), initial=0))
    for number, name in names.items():
        buffer, owner = schedule.buffers[number], schedule.owner(number)
        first, end = (starts[step] for step in allocation.lifetimes.get(number, (0, 0)))
        is_given = schedule.buffers[owner].role in READ_ONLY
        is_view = buffer.viewed is not None
        lister.buffers.append(
            PlannedBuffer(
                name=name,
                role=buffer.role,
                layout=buffer.layout,
                device=schedule.buffers[owner].device,
                alignment=buffer.layout.dtype.alignment if is_given or is_view else ALIGNMENT,
                nbytes=0 if is_view else buffer.nbytes,
                offset=None if is_view else allocation.offsets.get(owner),
                lifetime=(first, end),
                base=None if owner == number else names.get(owner),
                reason=buffer.reason if schedule.buffers[owner].role is TEMPORARY else "",
            )
        )
    steps = [lister.step(x, names, n) for n, x in enumerate(chain.from_iterable(listed))]
    return tuple(lister.buffers), tuple(steps)


class _Lister:
    def __init__(self) -> None:
        self.buffers: list[PlannedBuffer] = []
        self._counts: Counter[Role] = Counter()

    def new_name(self, role: Role) -> str:
        self._counts[role] += 1
        return f"{role[0]}{self._counts[role] - 1}"

    def step(self, step: Step, names: dict[int, str], position: int) -> PlannedStep:
        """`position` is that of the outermost step around it."""
        kernel = step.kernel
        first, *others = (names[target.buffer] for target in kernel.targets)
        reads = tuple(dict.fromkeys(names[source.buffer] for source in kernel.sources))
        listed = PlannedStep(
            kernel.name, step.operators, first, reads, step.reason * kernel.is_copy
        )
        if not isinstance(kernel, Bands):
            return listed
        body, operands = kernel.typical, kernel.operands
        inner = {
            number: names[operands[port.operand].buffer] for number, port in body.ports.items()
        }
        self._add_workspace(body, inner, position)
        members = tuple(self.step(member, inner, position) for member in body.steps)
        return listed._replace(also_writes=tuple(others), bands=kernel.count, members=members)

    def _add_workspace(self, body: Body, names: dict[int, str], position: int) -> None:
        own = [number for number in body.uses.users if number not in body.ports]
        for number in own:
            buffer, owner = body.buffers[number], body.owner(number)
            if owner not in names:
                names[owner] = self.new_name(Role.WORKSPACE)
                is_recomputed = any(
                    body.buffers[x].is_recomputed for x in own if body.owner(x) == owner
                )
                self.buffers.append(
                    PlannedBuffer(
                        names[owner], Role.WORKSPACE, buffer.layout, buffer.device, ALIGNMENT,
                        buffer.nbytes, None, (position, position + 1), None,
                        _RECOMPUTED if is_recomputed else "",
                    )
                )  # fmt: skip
            names[number] = names[owner]
