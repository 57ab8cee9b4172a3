"""Estimates what a call risks, and what planning it costs and saves, from its traced operators."""

import math
from functools import reduce
from operator import add, mul, sub
from typing import NamedTuple, Self

import numpy as np

from mgbcore._ext.capture.inner_loops import count_inner_loops
from mgbcore._ext.capture.pending import Description, Walk
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.backends.cpu.library_calls import may_be_shared
from mgbcore.backends.cpu.products import FEWEST_OWN, NARROW_ITEMS, is_as_fast_as_blas
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.several import ResultOf
from mgbcore.dispatch.spec import placeholder_layout
from mgbcore.graph.node import Node
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.expression import MAX_PACKED_BYTES, Region
from mgbcore.ops.copies import Copy, FullLike
from mgbcore.ops.elementwise.base import Elementwise, Ufunc
from mgbcore.ops.elementwise.power import Pow
from mgbcore.ops.elementwise.selection import Require, Where
from mgbcore.ops.elementwise.special import Special
from mgbcore.ops.indexing.gather import Compress, Gather, Scatter
from mgbcore.ops.indexing.selectors import ByMask
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.products import Matmul
from mgbcore.ops.reductions.base import Extreme, Reduction
from mgbcore.ops.routines.ranks import Ranking
from mgbcore.ops.views.assignment import Overwrite
from mgbcore.ops.views.base import View

# Roughly what a planned program saves on NumPy's time, in nanoseconds for each kB that NumPy
# reads or writes. NumPy's indexing and reductions are slower than its maps, so they save more.
_SAVED_ON_MAPS, _SAVED_ON_OTHERS = 20, 60
_KILOBYTE = 1000
# The same for each point that NumPy indexes, and for each that `ufunc.at` updates. Such a delay
# also makes a call count as larger: by one element for each `_DELAY_OF_AN_ELEMENT`.
_DELAY_OF_A_POINT, _DELAY_OF_AN_UPDATE, _DELAY_OF_AN_ELEMENT = 3, 40, 4
# In nanoseconds. NumPy has no vector code for its medians, or for `where`.
_SAVED_ON_A_RANKED_ELEMENT, _SAVED_ON_A_CHOICE = 4, 1
_SAVED_ON_AN_INNER_LOOP = 4  # nanoseconds; NumPy starts one for each row that it cannot merge
_THIN_PRODUCT = 512  # a product is thin if one of its three lengths is no longer
# A product outgrows its operands if it is so many times as large, and has so many elements.
_EXPANSION, _LARGE_RESULT = 4, 1 << 20
_LONG_STACK = 16  # matrices
_LONG_PRODUCT = 1 << 25  # multiplications; beside these, a program's start costs little
# In work. To share a shorter library call gains little, and loses much while BLAS's threads spin.
_LONG_CALL = 32 << 20
_OWN_CACHE_BYTES, _SHARED_CACHE_BYTES = 1 << 20, 4 << 20
# NumPy runs these as fast as the cache delivers their operands.
_LIGHT = (np.add, np.subtract, np.multiply, add, sub, mul)


class Cost(NamedTuple):
    """What a program costs apart from its kernels, in rough nanoseconds."""

    to_plan: int
    to_bind: int  # twice what a tight loop measures, since other work empties the caches
    to_start: int
    to_run_plainly: int  # on top of NumPy's own time

    @classmethod
    def of(cls, calls: int, operators: int) -> Self:
        return cls(
            to_plan=300_000 + 70_000 * operators,
            to_bind=30_000 + 12_000 * operators,
            to_start=10_000,
            to_run_plainly=25_000 + 8_000 * calls,
        )

    def losses(self, saving: float) -> tuple[float, float]:
        """The time lost on NumPy's by a first run with new shapes, and by each further run."""
        first = self.to_run_plainly if saving <= self.to_start + self.to_bind else 0
        return first, self.to_run_plainly if saving <= self.to_start else 0


def weigh(description: Description, nodes: list[Node], *, is_numpys: bool) -> tuple[int, int]:
    """Sets the description's flags. Returns its size and its saving, which depend on lengths.

    `is_numpys` says that the plain call would run in NumPy, and not in our eager kernels.
    """
    largest = saving = 0
    for node in nodes:
        operator = node.operator
        if operator is None or isinstance(operator, View):
            continue
        is_map = isinstance(operator, Elementwise | Copy | Overwrite)
        touched = [(_size(x), x.spec.dtype.itemsize) for x in _touched(node)]
        largest = reduce(larger, (size for size, _ in touched), largest)
        description.operator_count += 1
        description.is_blank = isinstance(operator, FullLike)
        if not (isinstance(operator, FullLike | Overwrite) or _is_packed_at_a_loss(operator)):
            nbytes = sum(size * itemsize for size, itemsize in touched)
            saving += nbytes * (_SAVED_ON_MAPS if is_map else _SAVED_ON_OTHERS) // _KILOBYTE
        if (delay := _indexing_delay(node)) is not None:
            largest, saving = larger(largest, delay // _DELAY_OF_AN_ELEMENT), saving + delay
        description.is_costly |= not is_map or isinstance(operator, Special)
        description.has_effect |= operator.has_effect
        description.may_fail |= operator.has_effect or _may_fail(operator, node)
        if node.spec.dtype.kind in "fc" and isinstance(operator, Reduction | Matmul):
            description.is_inexact |= not isinstance(operator, Extreme)
            if is_numpys and isinstance(operator, Matmul):
                _weigh_product(description, node)
        if isinstance(operator, Where):
            saving += _size(node) * _SAVED_ON_A_CHOICE
        if isinstance(operator, Ranking):
            saving += _size(node.inputs[0]) * _SAVED_ON_A_RANKED_ELEMENT
            continue
        called = operator.operator if isinstance(operator, ResultOf) else operator
        if is_numpys and isinstance(called, LibraryOperator) and not isinstance(called, Matmul):
            delay = _weigh_library_call(description, node)
            largest, saving = larger(largest, delay // _DELAY_OF_AN_ELEMENT), saving + delay
        description.calls_numpy |= _repeats_its_loop(node)
        if is_numpys and _drops_imaginary_parts(node):
            description.doubt = "NumPy warns when it drops imaginary parts"
    return largest, saving


def _weigh_library_call(description: Description, node: Node) -> int:
    """Returns the nanoseconds that threads save. Only they, or bands, can gain on NumPy here."""
    assert node.operator is not None
    regions = [Region(0, x.layout or placeholder_layout(x.spec)) for x in (node, *node.inputs)]
    kernels = node.operator.kernels(*regions)
    calls = [kernel for kernel in kernels if isinstance(kernel, LibraryCall)]
    work = sum(call.work for call in calls if call.work >= _LONG_CALL and may_be_shared(call))
    description.calls_numpy |= not work
    description.suits_bands |= any(x.loop[axis] > 1 for x in calls for axis in x.free_axes)
    return work * _SAVED_ON_MAPS // _KILOBYTE


def _weigh_product(description: Description, node: Node) -> None:
    """Large matrices take far longer to multiply than to store, so bands suit only thin ones."""
    left, right = node.inputs
    lengths = [length or 1 for length in (*left.spec.shape[-2:], right.spec.shape[-1])]
    is_own = _suits_own_kernel(node)
    description.is_product, description.is_by_vector = True, 1 in node.spec.shape[-2:]
    description.calls_numpy |= not is_own
    description.suits_bands = reduce(smaller, lengths) <= _THIN_PRODUCT
    is_far_larger = _size(node) >= larger(
        _EXPANSION * larger(_size(left), _size(right)), _LARGE_RESULT
    )
    multiplications = _size(node) * lengths[1] if is_own else 0
    description.would_wake_blas = multiplications >= FEWEST_OWN
    is_long = multiplications >= _LONG_PRODUCT
    description.outgrows_operands = is_long or (description.suits_bands and is_far_larger)


def _suits_own_kernel(node: Node) -> bool:
    """Whether our kernel should make a product in place of BLAS.

    Ours is the faster for a very narrow product, and for a stack of small ones. Where it is only
    as fast, it still spares the kernels that follow from BLAS's spinning threads.
    """
    left, right = node.inputs
    if node.spec.dtype.char not in "fd" or None in node.spec.shape:
        return False
    (*stack, rows, columns), depth = node.spec.shape, left.spec.shape[-1] or 1
    if _size(right) == depth * columns:  # the stack then folds into the rows
        stack, rows = [], rows * math.prod(stack)
    is_narrow = depth * columns <= NARROW_ITEMS
    is_stack = math.prod(stack) >= _LONG_STACK and rows * depth * columns < FEWEST_OWN
    if is_stack or (is_narrow and smaller(rows, columns) > 1):
        return True
    return is_as_fast_as_blas(rows, depth, columns) and not _may_be_transposes(left, right)


def _may_be_transposes(left: Node, right: Node) -> bool:
    """For `x.T @ x`, NumPy has BLAS compute just one triangle."""
    if left.layout is None or right.layout is None or left.spec.shape != right.spec.shape[::-1]:
        return False
    return bool(left.layout.stride == right.layout.stride[::-1])


def is_one_light_call(descriptions: list[Description]) -> bool:
    return len(descriptions) == 1 and descriptions[0].signature.rule.plain in _LIGHT


def saving_of(walk: Walk, is_light: bool) -> float:
    """The nanoseconds that a planned program saves on NumPy's time, apart from its own start."""
    on_rows = count_inner_loops(walk) * _SAVED_ON_AN_INNER_LOOP
    return walk.saving() + on_rows - _cost_in_cache(walk, is_light)


def _cost_in_cache(walk: Walk, is_light: bool) -> float:
    """The saving that a program forfeits when its inputs and results fit the cache.

    NumPy is as fast there. On larger arrays, our threads and pooled memory win it back.
    """
    cached_bytes = _OWN_CACHE_BYTES
    if is_light:
        _, inputs, outputs, _ = walk.shapes()
        if len({(x.shape, x.stride) for x in inputs + outputs if x.ndim}) == 1:
            cached_bytes = _SHARED_CACHE_BYTES
    total, largest = walk.end_bytes()
    return total * _SAVED_ON_MAPS / _KILOBYTE if largest <= cached_bytes else 0


def _indexing_delay(node: Node) -> int | None:
    """The nanoseconds that NumPy spends on the points of a gather or scatter, beyond its bytes."""
    operator = node.operator
    if not isinstance(operator, Gather | Compress | Scatter):
        return None
    table, *others = node.inputs
    values, keys = (others[0], others[1:]) if isinstance(operator, Scatter) else (node, others)
    is_simple = len(table.spec.shape) == 1 and values.spec.dtype == table.spec.dtype
    if is_simple and not isinstance(operator.selector, ByMask):
        return None  # NumPy has tight loops for vectors
    is_combining = isinstance(operator, Scatter) and operator.ufunc is not None
    points = reduce(larger, map(_size, keys))
    return points * (_DELAY_OF_AN_UPDATE if is_combining else _DELAY_OF_A_POINT)


def _size(node: Node) -> int:
    return math.prod(length or 1 for length in node.spec.shape)


def _touched(node: Node) -> list[Node]:
    """The values that a node reads or writes in full. An indexed table is not one of them."""
    if isinstance(node.operator, Scatter):
        return list(node.inputs[1:])
    return [node, *node.inputs[isinstance(node.operator, Gather | FullLike) :]]


def _is_packed_at_a_loss(operator: Builtin) -> bool:
    """Sharing a quick loop among several results costs as much as planning them saves."""
    has_several = isinstance(operator, Ufunc) and operator.ufunc.nout > 1
    return has_several and not isinstance(operator, Special)


def _repeats_its_loop(node: Node) -> bool:
    """Whether it is one of several results that are too wide to share a run of their loop."""
    if not isinstance(node.operator, Ufunc) or node.operator.ufunc.nout == 1:
        return False
    dtypes = node.operator.result_dtypes(*(x.spec.dtype for x in node.inputs))
    return sum(dtype.itemsize for dtype in dtypes) > MAX_PACKED_BYTES


def _drops_imaginary_parts(node: Node) -> bool:
    if not isinstance(node.operator, Copy | Overwrite | Scatter | Reduction):
        return False
    cast_to = node.operator.dtype if isinstance(node.operator, Reduction) else node.spec.dtype
    read = node.inputs[isinstance(node.operator, FullLike) :]
    return cast_to.kind not in "bc" and any(x.spec.dtype.kind == "c" for x in read)


def _may_fail(operator: Builtin, node: Node) -> bool:
    """Whether the node may raise for some values."""
    if isinstance(operator, Gather) and len(node.inputs) == 2:
        table, index = (x.spec for x in node.inputs)
        return not np.iinfo(index.dtype).max < (table.shape[operator.selector.axes[0]] or 0)
    if isinstance(operator, Scatter) and isinstance(operator.selector, ByMask):
        return bool(node.inputs[1].spec.shape)  # there may be more values than true entries
    if isinstance(operator, Pow):
        return node.spec.dtype.kind == "i"
    is_check = isinstance(operator, Gather | Scatter | Require)
    return is_check or operator.may_raise or operator.defines("compute")
