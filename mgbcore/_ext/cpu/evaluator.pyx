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
from mgbcore._ext.cpu.simd cimport LINE, SLOT_BYTES, Chain, advance, pace
from mgbcore._ext.cpu.tiling cimport PACKED, TARGET

cdef extern from "fenv.h" nogil:
    enum: FE_ALL_EXCEPT
    int feclearexcept(int flags)

cdef enum:
    SHORTEST_ROW = 16  # items; the widest vector holds as many
    # Rough costs in cycles: of the ragged end of a row for each link, and of copying a row.
    ROW_OF_A_LINK = 5
    ROW_OF_A_COPY = 6
    BYTES_COPIED_IN_A_CYCLE = 16
    WORK_OF_A_SPECIAL_FUNCTION = 64  # for one item; the quickest take as long as such a copy


@cython.final
cdef class Evaluator:
    """Evaluator(tiling, instructions, size of the widest item, whether the target takes each value)

    An instruction is (loop, argument registers, result registers), and the last writes register 0.
    A check is ((error class, message), (register,), ()).
    """

    def __cinit__(
        self, Tiling tiling not None, list instructions not None, size_t widest, bint is_map
    ):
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
        choose_rows(self, tiling, instructions, is_map)
        prepare_instructions(self, tiling, instructions)
        prepare_loads(self, tiling)

    def __dealloc__(self):
        PyMem_Free(self.instructions)
        PyMem_Free(self.operand_entries)
        PyMem_Free(self.links)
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
        cdef char* arguments[MAX_REGISTERS]
        cdef const Instruction* instruction
        cdef intptr_t items
        cdef int index, position
        pace(&visit.ahead, 2, max(self.count, 1) * volume)
        for index in range(count):
            instruction = &self.instructions[index]
            items = 1 if instruction.uniform else volume
            if instruction.chain_function:
                self.run_chain(instruction, visit, registers, items, False)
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
        self, const Instruction* instruction, Visit* visit, char** registers, intptr_t volume,
        bint writes_target,
    ) noexcept nogil:
        """If it `writes_target`, the values go to the tile's place there, and not to a register."""
        cdef char* operands[MAX_REGISTERS]
        cdef Reach reaches[MAX_REGISTERS]
        cdef intptr_t row_steps[MAX_REGISTERS]
        cdef Grid grid = Grid(1, 1, volume)
        cdef int arity = instruction.arity, position
        cdef intptr_t register, plane
        cdef bint may_be_in_place
        if instruction.by_rows or (writes_target and self.reaches[TARGET].is_in_place):
            grid = self.grids[visit.variant]
        for position in range(arity + 1):
            register = instruction.registers[position]
            operands[position] = registers[register]
            may_be_in_place = register < self.operand_count if position < arity else writes_target
            if may_be_in_place and self.reaches[register].is_in_place:
                reaches[position] = self.reaches[register]
            else:
                reaches[position].row_step = grid.columns * instruction.steps[position]
                reaches[position].plane_step = grid.rows * reaches[position].row_step
            row_steps[position] = reaches[position].row_step
        if writes_target:
            operands[arity] = visit.corners[TARGET]
        cdef char* slots = visit.scratch + self.register_count * self.register_bytes
        cdef Chain chain = Chain(
            instruction.links, arity, grid.rows, grid.columns, &row_steps[0], slots
        )
        for plane in range(grid.planes):
            for position in range(arity + 1 if plane else 0):
                operands[position] += reaches[position].plane_step - grid.rows * row_steps[position]
            instruction.chain_function(
                operands, &chain, writes_target and visit.streams, &visit.ahead
            )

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
    cdef InnerLoop loop
    for instruction in instructions:
        if isinstance(action := (<tuple?>instruction)[0], InnerLoop):
            loop = action
            work += WORK_OF_A_SPECIAL_FUNCTION * (loop.reports_errors is not None)
            if loop.links is not None:
                work += <double>len(loop.links) * (<cnp.dtype>loop.dtype).itemsize / 8
    return work


cdef choose_rows(Evaluator evaluator, Tiling tiling, list instructions, bint is_map):
    """Decides which axes of a tile make up a row, and which operands chains reach in place.

    An operand that only chains use needs no copy if it is dense, or constant, along each row. But
    each row costs every link a little, so short rows must save several copies.
    """
    cdef bint[MAX_REGISTERS] needs_register
    cdef int link_count = 0, row_axis = -1, plane_axis = -1, operand, variant
    memset(needs_register, 0, sizeof(needs_register))
    for action, arguments, results in instructions:
        if isinstance(action, InnerLoop) and (<InnerLoop>action).links is not None:
            link_count += len((<InnerLoop>action).links)
        else:
            for register in <tuple?>arguments + <tuple?>results:
                needs_register[<int>register] = True
    needs_register[TARGET] |= not is_map
    for operand in range(tiling.operand_count if link_count else 0):
        needs_register[operand] |= tiling.is_dense(operand, 0) or tiling.is_uniform(operand)
    cdef int outer = tiling.next_moving_axis(0), inner = tiling.next_moving_axis(outer + 1)
    cdef double gain_of_outer = gain_of_rows(tiling, outer, needs_register, link_count)
    if gain_of_rows(tiling, inner, needs_register, link_count) > max(gain_of_outer, 0):
        plane_axis, row_axis = outer, inner
    elif gain_of_outer > 0:
        row_axis = outer
    else:
        return
    for variant in range(tiling.variants):
        columns, plane = tiling.volume(variant, row_axis + 1), tiling.volume(variant, row_axis)
        evaluator.grids[variant] = Grid(tiling.volume(variant) // plane, plane // columns, columns)
    for operand in range(tiling.operand_count):
        if not needs_register[operand] and has_rows(tiling, operand, row_axis):
            plane_step = 0 if plane_axis < 0 else tiling.axes[plane_axis].strides[operand]
            row_step = tiling.axes[row_axis].strides[operand]
            is_constant = tiling.is_uniform(operand, row_axis + 1)
            evaluator.reaches[operand] = Reach(True, is_constant, plane_step, row_step)


cdef inline bint has_rows(Tiling tiling, int operand, int row_axis) noexcept:
    return tiling.has_dense_rows(operand, row_axis + 1) or tiling.is_uniform(operand, row_axis + 1)


cdef double gain_of_rows(
    Tiling tiling, int row_axis, const bint* needs_register, int link_count
) noexcept:
    """The cycles saved on each item, if a row is all that a tile has inside this axis."""
    cdef Py_ssize_t columns = tiling.volume(0, row_axis + 1)
    cdef double gain = -ROW_OF_A_LINK * link_count
    cdef int operand
    if columns < SHORTEST_ROW or not link_count:
        return 0
    for operand in range(tiling.operand_count):
        # Equal rows would be loaded once, and then stay in their register.
        is_copied_anew = not needs_register[operand] and tiling.axes[row_axis].strides[operand]
        if is_copied_anew and has_rows(tiling, operand, row_axis):
            gain += ROW_OF_A_COPY + columns * tiling.itemsizes[operand] // BYTES_COPIED_IN_A_CYCLE
    return gain / columns


cdef prepare_instructions(Evaluator evaluator, Tiling tiling, list instructions):
    cdef intptr_t steps[MAX_REGISTERS]
    cdef InnerLoop loop
    cdef int operand, position, result, entry_count = 0, link_count = 0, slot_count = 0
    for action, arguments, results in instructions:
        entry_count += 2 * (len(arguments) + len(results))
        if isinstance(action, InnerLoop) and (<InnerLoop>action).links is not None:
            link_count += len((<InnerLoop>action).links) + 1
            slot_count = max(slot_count, (<InnerLoop>action).slot_count)
    evaluator.scratch_bytes += slot_count * SLOT_BYTES
    evaluator.instructions = <Instruction*>zeroed(len(instructions), sizeof(Instruction))
    evaluator.operand_entries = <intptr_t*>zeroed(entry_count, sizeof(intptr_t))
    evaluator.links = <Link*>zeroed(link_count, sizeof(Link))
    cdef Instruction* instruction = evaluator.instructions
    cdef intptr_t* entries = evaluator.operand_entries
    cdef Link* links = evaluator.links
    for operand in range(1, tiling.operand_count):
        is_constant = evaluator.reaches[operand].is_constant or tiling.is_uniform(operand)
        steps[operand] = 0 if is_constant else tiling.itemsizes[operand]
    for action, arguments, results in instructions:
        instruction.arity, instruction.uniform = len(arguments), True
        instruction.operand_count = len(arguments) + len(results)
        instruction.registers, instruction.steps = entries, entries + instruction.operand_count
        entries += 2 * instruction.operand_count
        for position in range(instruction.arity):
            operand = instruction.registers[position] = arguments[position]
            instruction.steps[position] = steps[operand]
            if operand < tiling.operand_count:
                instruction.by_rows |= evaluator.reaches[operand].is_in_place
            instruction.uniform &= steps[operand] == 0 and not instruction.by_rows
        if isinstance(action, InnerLoop):
            loop = action
            instruction.function, instruction.data = loop.function, loop.data
            instruction.uniform &= not loop.spreads
            if loop.links is not None:
                instruction.chain_function, instruction.links = loop.chain_function, links
                loop.write_links(links, instruction.steps)
                links += len(loop.links) + 1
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
        if tiling.is_uniform(operand) or evaluator.reaches[operand].is_in_place:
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
