"""Computes an elementwise expression over one tile, a vector loop at a time."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.string cimport memchr, memset

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.kernel cimport DONE, INTERRUPTED, zeroed
from mgbcore._ext.cpu.loops cimport InnerLoop
from mgbcore._ext.cpu.move cimport Box, new_move, run_move
from mgbcore._ext.cpu.python_errors cimport has_raised, keep_errors
from mgbcore._ext.cpu.simd cimport LINE, advance, pace
from mgbcore._ext.cpu.tiling cimport PACKED

cdef extern from "fenv.h" nogil:
    enum: FE_ALL_EXCEPT
    int feclearexcept(int flags)

cdef enum:
    SHORTEST_ROW = 256
    SHORTEST_DENSE_ROW = 64
    WORK_OF_A_SPECIAL_FUNCTION = 64  # for one item; the quickest take as long as such a copy


@cython.final
cdef class Evaluator:
    """Evaluator(tiling, instructions, size of the widest item)

    An instruction is (loop, argument registers, result registers), and the last writes register 0.
    A check is ((error class, message), (register,), ()).
    """

    def __cinit__(self, Tiling tiling not None, list instructions not None, size_t widest):
        self.count, self.operand_count = len(instructions), tiling.operand_count
        self.actions = [action for action, _, _ in instructions]
        self.register_count = self.operand_count
        for _, _, results in instructions:
            for register in <tuple?>results:
                self.register_count = max(self.register_count, <int>register + 1)
        if self.register_count > MAX_REGISTERS:
            raise ValueError(f"a map has at most {MAX_REGISTERS} values alive at once")
        # The gap keeps registers off the same cache sets, and apart in NumPy's overlap tests.
        self.register_bytes = (tiling.volume(0) * widest // LINE + 3) * LINE
        self.scratch_bytes = self.register_count * self.register_bytes
        find_row_sources(self, tiling, instructions)
        prepare_instructions(self, tiling, instructions)
        prepare_loads(self, tiling)

    def __dealloc__(self):
        PyMem_Free(self.instructions)
        for index in range(self.load_count):
            PyMem_Free(self.loads[index])
        PyMem_Free(self.loads)

    cdef void load(self, Visit* visit, char** registers) noexcept nogil:
        """Gives each register its memory, and fills those of the sources."""
        cdef Move** loads = self.loads + visit.variant * self.operand_count
        cdef int index
        for index in range(self.register_count):
            registers[index] = visit.scratch + index * self.register_bytes
        for index in range(1, self.operand_count):
            if not loads[index]:
                registers[index] = visit.corners[index]
            elif not is_still_loaded(visit, index):
                run_move(loads[index], registers[index], visit.corners[index], &visit.ahead)

    cdef int run(self, Visit* visit, char** registers, int count, intptr_t volume) noexcept nogil:
        """Runs the first `count` instructions."""
        cdef char* arguments[MAX_ARITY + MAX_RESULTS]
        cdef const Instruction* instruction
        cdef intptr_t items
        cdef int index, position
        pace(&visit.ahead, 2, max(self.count, 1) * volume)
        for index in range(count):
            instruction = &self.instructions[index]
            items = 1 if instruction.uniform else volume
            if instruction.chain_function:
                target = registers[instruction.registers[instruction.arity]]
                self.run_chain(instruction, visit, registers, target, 0, items, False)
                continue
            for position in range(instruction.operand_count):
                arguments[position] = registers[instruction.registers[position]]
            advance(&visit.ahead, items)
            if instruction.reports:
                if raises_in(instruction, arguments, items):
                    return INTERRUPTED
            elif instruction.function:
                instruction.function(arguments, &items, instruction.steps, instruction.data)
            elif memchr(arguments[0], True, items):
                return index + 1
        return DONE

    cdef void run_chain(
        self, const Instruction* instruction, Visit* visit, char** registers, char* target,
        intptr_t first, intptr_t count, bint streams,
    ) noexcept nogil:
        """Writes `count` values of the tile, from item `first` on."""
        cdef char* arguments[MAX_ARITY]
        cdef intptr_t row_length = self.row_lengths[visit.variant], end = first + count
        cdef intptr_t length, gap
        cdef intptr_t row = first // row_length if instruction.by_rows else 0
        cdef int position, register
        while first < end:
            length = min(end, (row + 1) * row_length) - first if instruction.by_rows else count
            for position in range(instruction.arity):
                register = instruction.registers[position]
                # The loop counts items from the start of the tile, and not of the row.
                gap = self.row_steps[register] - row_length * self.item_steps[register]
                arguments[position] = registers[register] + row * gap
            instruction.chain_function(
                target, arguments, &instruction.chain, first, length, streams, &visit.ahead
            )
            target += length * instruction.steps[instruction.arity]
            first, row = first + length, row + 1

    cdef object error(self, int status):
        kind, message = self.actions[status - 1]
        return kind(message)


cdef bint raises_in(
    const Instruction* instruction, char** arguments, intptr_t items
) noexcept nogil:
    """Runs a loop that reports through Python. Any error that it raises stays set."""
    if has_raised():  # in an earlier chunk of this thread's
        return True
    if instruction.may_raise:
        keep_errors()
    feclearexcept(FE_ALL_EXCEPT)  # the loop would report the flags that other loops have left
    instruction.function(arguments, &items, instruction.steps, instruction.data)
    return has_raised()


cdef list item_sizes(list sources, list instructions):
    """The item sizes of an expression's sources and of the values that it computes."""
    cdef list sizes = [(<TensorLayout?>source).itemsize for source in sources]
    for instruction in instructions:
        if isinstance(action := (<tuple?>instruction)[0], InnerLoop):
            for dtype in (<InnerLoop>action).results:
                sizes.append((<cnp.dtype>dtype).itemsize)
    return sizes


cdef double work_of_an_item(list sizes, list instructions) except -1:
    """How long the expression takes for one item, in bytes copied. `sizes` are its `item_sizes`."""
    cdef double work = <double>sum(sizes) / 2
    for instruction in instructions:
        if isinstance(action := (<tuple?>instruction)[0], InnerLoop):
            work += WORK_OF_A_SPECIAL_FUNCTION * ((<InnerLoop>action).reports_errors is not None)
    return work


cdef find_row_sources(Evaluator evaluator, Tiling tiling, list instructions):
    """Finds the sources that only chains read, and that are constant or dense along long rows.

    A chain reads those a row at a time where they lie, so they need no load. A row is all of a
    tile but its outermost axis.
    """
    cdef int operand, variant, outermost = 0
    while outermost < tiling.ndim and tiling.axes[outermost].extent == 1:
        outermost += 1
    cdef Py_ssize_t row_length = tiling.volume(0, outermost + 1)
    if not instructions or row_length < SHORTEST_DENSE_ROW:
        return
    for variant in range(tiling.variants):
        evaluator.row_lengths[variant] = tiling.volume(variant, outermost + 1)
    cdef bint[MAX_REGISTERS] is_spread
    memset(is_spread, 0, sizeof(is_spread))
    for action, arguments, _ in instructions:
        if not (isinstance(action, InnerLoop) and (<InnerLoop>action).chain_function != NULL):
            for register in <tuple?>arguments:
                is_spread[<int>register] = True
    for operand in range(1, tiling.operand_count):
        if is_spread[operand] or tiling.is_dense(operand, 0):
            continue
        if tiling.is_uniform(operand, outermost + 1):
            if row_length >= SHORTEST_ROW:
                evaluator.row_steps[operand] = tiling.axes[outermost].strides[operand]
        elif tiling.has_dense_rows(operand, outermost + 1):
            evaluator.row_steps[operand] = tiling.axes[outermost].strides[operand]
            if evaluator.row_steps[operand]:  # else every row is the same, and is loaded once
                evaluator.item_steps[operand] = tiling.itemsizes[operand]


cdef prepare_instructions(Evaluator evaluator, Tiling tiling, list instructions):
    cdef intptr_t steps[MAX_REGISTERS]
    cdef Instruction* instruction = <Instruction*>zeroed(len(instructions), sizeof(Instruction))
    cdef InnerLoop loop
    cdef int operand, position, result
    evaluator.instructions = instruction
    for operand in range(1, tiling.operand_count):
        steps[operand] = tiling.itemsizes[operand] * (not tiling.is_uniform(operand))
        if evaluator.row_steps[operand]:
            steps[operand] = evaluator.item_steps[operand]
    for action, arguments, results in instructions:
        if len(arguments) > MAX_ARITY or len(results) > MAX_RESULTS:
            raise ValueError(
                f"a loop has at most {MAX_ARITY} arguments and {MAX_RESULTS} results, "
                f"got {len(arguments)} and {len(results)}"
            )
        instruction.arity, instruction.uniform = len(arguments), True
        instruction.operand_count = len(arguments) + len(results)
        for position in range(instruction.arity):
            instruction.registers[position] = arguments[position]
            instruction.steps[position] = steps[instruction.registers[position]]
            instruction.by_rows |= evaluator.row_steps[instruction.registers[position]] != 0
            instruction.uniform &= instruction.steps[position] == 0 and not instruction.by_rows
        if isinstance(action, InnerLoop):
            loop = action
            instruction.function, instruction.data = loop.function, loop.data
            instruction.chain_function, instruction.chain = loop.chain_function, loop.chain
            instruction.chain.steps = instruction.steps
            instruction.uniform &= not loop.spreads
            if loop.reports_errors is not None:
                instruction.reports, instruction.may_raise = True, loop.may_raise
                evaluator.reports_errors = loop.reports_errors
            for position in range(loop.arity, instruction.operand_count):
                result, dtype = results[position - loop.arity], loop.results[position - loop.arity]
                instruction.registers[position] = result
                instruction.steps[position] = (<cnp.dtype>dtype).itemsize
                steps[result] = 0 if instruction.uniform else instruction.steps[position]
        instruction += 1


cdef prepare_loads(Evaluator evaluator, Tiling tiling):
    cdef Box box
    cdef int variant, operand
    evaluator.loads = <Move**>zeroed(tiling.variants * tiling.operand_count, sizeof(Move*))
    evaluator.load_count = tiling.variants * tiling.operand_count
    for operand in range(1, tiling.operand_count):
        if tiling.is_uniform(operand) or evaluator.row_steps[operand]:
            continue
        for variant in range(tiling.variants):
            if not tiling.is_dense(operand, variant):
                box = tiling.box(PACKED, operand, variant)
                evaluator.loads[variant * tiling.operand_count + operand] = new_move(&box, False)


cdef inline bint is_still_loaded(const Visit* visit, int source) noexcept nogil:
    """Whether a source's register still holds the right values, as a broadcast one often does."""
    return (
        visit.variant == visit.previous_variant
        and visit.corners[source] == visit.previous_corners[source]
    )
