"""Assembles a map's expression into the instructions that the CPU's map kernel runs."""

from functools import lru_cache
from itertools import count, islice, pairwise
from typing import TypeAlias

import numpy as np

from mgbcore._ext.core.cache import BoundedCache
from mgbcore._ext.core.symbols import derive, is_symbol
from mgbcore._ext.cpu import loops, simd
from mgbcore._ext.cpu.loops import InnerLoop
from mgbcore._ext.regions import structure_of
from mgbcore.backends.cpu.chains import find_chains, is_scalar
from mgbcore.kernels.descriptions import Evaluating
from mgbcore.kernels.expression import (
    Apply,
    Call,
    Check,
    Constant,
    DType,
    Expression,
    Part,
    Primitive,
)

# (what to do, argument registers, result registers)
Instruction: TypeAlias = tuple[InnerLoop | Check, tuple[int, ...], tuple[int, ...]]

_RESULT = 0
_FLOAT32 = np.dtype(np.float32)
# NumPy's loops for these are five times faster on a run of equal items than on a scalar.
_SLOW_ON_SCALARS = (np.maximum, np.minimum)
ufunc_loop = lru_cache(maxsize=1024)(loops.ufunc_loop)
_assembled = BoundedCache(1024)


def assemble(kernel: Evaluating) -> list[Instruction]:
    """The kernel's instructions. All shapes of an expression share the list: do not change it."""
    if any(
        type(x.operation) is Constant and is_symbol(x.operation.item) for x in kernel.operations
    ):
        return _assemble(kernel)
    key = simd.current_level(), structure_of(kernel.sources, kernel.operations)
    instructions: list[Instruction] | None = _assembled.get(key)
    if instructions is None:
        instructions = _assemble(kernel)
        _assembled.put(key, instructions)
    return instructions


def _assemble(kernel: Evaluating) -> list[Instruction]:
    values: dict[Expression, int] = {source: i for i, source in enumerate(kernel.sources, 1)}
    numbers = count(len(values) + 1)
    instructions: list[Instruction] = []
    results_of: dict[tuple[object, ...], tuple[int, ...]] = {}  # by a ufunc and its arguments

    def emit(loop: InnerLoop, *arguments: int) -> int:
        instructions.append((loop, arguments, (next(numbers),)))
        return instructions[-1][2][0]

    chains = find_chains(kernel.operations)
    for part in kernel.operations:
        if part in chains:
            if chain := chains[part]:
                loop = loops.chain_loop(part.dtype, chain.links)
                values[part] = emit(loop, *map(values.__getitem__, chain.arguments))
            continue
        if part.operation is Primitive.PACK and part is not kernel.value:
            continue  # it is only taken apart again
        if isinstance(part.operation, Part) and (packed := part.arguments[0]) not in values:
            assert isinstance(packed, Apply)
            values[part] = values[packed.arguments[part.operation.number]]
            continue
        arguments = [
            emit(loops.spread_loop(argument.dtype), values[argument])
            if part.operation in _SLOW_ON_SCALARS and is_scalar(argument)
            else values[argument]
            for argument in part.arguments
        ]
        if isinstance(call := part.operation, Call):
            if (key := (call.ufunc, *arguments)) not in results_of:
                results_of[key] = tuple(islice(numbers, len(call.results)))
                dtypes = (*(x.dtype for x in part.arguments), *call.results)
                loop = ufunc_loop(call.ufunc, dtypes, call.reports_errors, call.may_raise)
                instructions.append((loop, tuple(arguments), results_of[key]))
            values[part] = results_of[key][call.position]
            continue
        if isinstance(part.operation, Check):
            instructions.append((part.operation, (arguments.pop(),), ()))
        for loop in _loops(part):
            arguments = [emit(loop, *arguments)]
        values[part] = arguments[0]
    return _share_registers(instructions, len(kernel.sources), values[kernel.value])


def _loops(part: Apply) -> list[InnerLoop]:
    """The loops that compute one operation, each fed by the one before."""
    dtypes = [argument.dtype for argument in part.arguments]
    match part.operation:
        case np.ufunc():
            return [ufunc_loop(part.operation, (*dtypes, part.dtype))]
        case Primitive.CAST:
            return cast_loops(dtypes[0], part.dtype)
        case Constant(item):
            return [derive(loops.constant_loop, item, part.dtype)]
        case Primitive.COMPLEX:
            return [loops.complex_loop(part.dtype)]
        case Primitive.IMAG:
            return [loops.imag_loop(part.dtype)]
        case Primitive.PACK:
            return [loops.pack_loop(dtypes, part.dtype)]
        case Part(_, offset):
            return [loops.part_loop(offset, part.dtype)]
        case Primitive.SELECT:
            return [loops.select_loop(part.dtype)]
    return [loops.spread_loop(part.dtype)]  # the others only pass their bytes on


def cast_loops(source: DType, target: DType) -> list[InnerLoop]:
    route = _cast_route(source, target) if source != target else []
    return [loops.cast_loop(*hop) for hop in pairwise(route)]


def _cast_route(source: DType, target: DType) -> list[DType]:
    """The dtypes that a cast passes through: the same as in NumPy, so that it rounds alike."""
    if simd.has_cast(source, target):
        return [source, target]
    complex_end = next((dtype for dtype in (source, target) if dtype.kind == "c"), None)
    middle = _FLOAT32 if complex_end is None else np.finfo(complex_end).dtype
    return _cast_route(source, middle) + _cast_route(middle, target)[1:]


def _share_registers(
    instructions: list[Instruction], source_count: int, root: int
) -> list[Instruction]:
    """Reuses dead values' registers, to stay in L1. A result never overwrites its arguments."""
    if not instructions:
        return []
    last_reader = {value: i for i, entry in enumerate(instructions) for value in entry[1]}
    registers = {value: value for value in range(source_count + 1)}
    registers[root] = _RESULT
    fresh = count(source_count + 1)
    free: list[int] = []
    shared: list[Instruction] = []
    for position, (action, arguments, results) in enumerate(instructions):
        for value in results:
            if value not in registers:
                registers[value] = free.pop() if free else next(fresh)
        read, written = (tuple(map(registers.__getitem__, x)) for x in (arguments, results))
        shared.append((action, read, written))
        for value in dict.fromkeys(arguments + results):
            if value > source_count and last_reader.get(value, position) == position:
                free.append(registers[value])
    return shared
