"""Makes the results of one ufunc call share one run of its loop.

A map has one target, so each result that is stored would run the loop again. Here one map packs
the results side by side into a wide item, and each result is then taken out of that. If they all
meet in one expression, `inline_maps` removes the packed buffer; if not, bands keep it in the cache.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from mgbcore._ext.core.axes import elementwise_layout
from mgbcore._ext.regions import take_apart
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.device import CPU
from mgbcore.kernels.expression import MAX_PACKED_BYTES, Apply, Call, Part, Primitive
from mgbcore.schedule.schedule import TEMPORARY, Schedule, Step

_CONTAINERS = [np.dtype(code) for code in ("u2", "u4", "u8", f"c{MAX_PACKED_BYTES}")]


def share_loops(schedule: Schedule) -> None:
    """Expects a step for each operator, as lowering gives them."""
    calls: defaultdict[Hashable, dict[int, Apply]] = defaultdict(dict)
    for position, step in enumerate(schedule.steps):
        value = step.kernel.expression
        if not (isinstance(value, Apply) and type(value.operation) is Call):
            continue
        if step.kernel.is_elementwise and schedule.device_of(step.kernel.target) is CPU:
            operands = (take_apart(argument)[0] for argument in value.arguments)
            calls[value.operation.ufunc, *operands][position] = value
    replaced: dict[int, list[Step]] = {}
    for results in calls.values():
        for together in _fitting_one_item(results):
            if len(together) > 1:
                replaced |= _packed(schedule, together)
    if replaced:
        steps = enumerate(schedule.steps)
        schedule.steps = [new for position, old in steps for new in replaced.get(position, [old])]


def _fitting_one_item(results: dict[int, Apply]) -> Iterator[dict[int, Apply]]:
    together: dict[int, Apply] = {}
    for position, value in results.items():
        if sum(x.dtype.itemsize for x in (*together.values(), value)) > MAX_PACKED_BYTES:
            yield together
            together = {}
        together[position] = value
    yield together


def _packed(schedule: Schedule, results: dict[int, Apply]) -> dict[int, list[Step]]:
    """The steps that replace the one at each position."""
    first = min(results)
    # With the same objects as arguments, the calls are seen to be one.
    calls = tuple(Apply(x.operation, results[first].arguments, x.dtype) for x in results.values())
    sizes = [x.dtype.itemsize for x in calls]
    dtype = next(x for x in _CONTAINERS if x.itemsize >= sum(sizes))
    layout = elementwise_layout((schedule.steps[first].kernel.target.layout,), dtype)
    assert layout is not None
    packed = schedule.add_buffer(layout, TEMPORARY, CPU)
    steps = {}
    for index, position in enumerate(results):
        old = schedule.steps[position]
        part = Apply(Part(index, sum(sizes[:index])), (packed,), calls[index].dtype)
        steps[position] = [old._replace(kernel=Map(old.kernel.target, part))]
    packing = Map(packed, Apply(Primitive.PACK, calls, dtype))
    ufunc = calls[0].operation.ufunc
    steps[first].insert(
        0, schedule.steps[first]._replace(kernel=packing, operators=(ufunc.__name__,))
    )
    return steps
