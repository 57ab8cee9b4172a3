"""The map: a fused elementwise expression, run one vector loop at a time over tiles in L1."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport intptr_t
from libc.string cimport memchr

from mgbcore._ext.kernel cimport DONE, OUT_OF_MEMORY, zeroed
from mgbcore._ext.layout cimport TensorLayout
from mgbcore._ext.loops cimport InnerLoop
from mgbcore._ext.move cimport Box, Move, prepare_move, run_move, simplify
from mgbcore._ext.simd cimport LINE, MAX_LINKS, Chain, ChainLoop, Lookahead, Loop, advance, pace
from mgbcore._ext.tiled cimport TiledKernel, Visit
from mgbcore._ext.tiling cimport PACKED, REPEATED, TARGET

cdef enum:
    REGISTER_BYTES = 8 << 10
    ROOMY_REGISTER_BYTES = 32 << 10
    MAX_ARITY = MAX_LINKS
    SHORTEST_CHAINED_RUN = 8 * LINE
    MAX_REGISTERS = 128

# A register holds one value for a whole tile. Register 0 is the result, the next ones belong to
# the sources, and the rest to the instructions. A value that is the same all over the tile is one
# item, which loops read with step 0.
cdef struct Instruction:
    Loop function
    void* data
    ChainLoop chain_function  # with neither function, it checks that its argument is all false
    Chain chain
    int arity
    bint uniform
    int registers[MAX_ARITY + 1]  # the arguments, then the result
    intptr_t steps[MAX_ARITY + 1]

# How one operand's part of a tile reaches its register, unless it can be used where it lies.
cdef struct Transfer:
    bint needed
    Move move

cdef struct Variant:
    intptr_t volume
    Transfer* transfers  # by operand
    Move streamed_store
    # Where the last instruction is a chain and the target's runs are long, it writes them itself.
    intptr_t run_length  # in items, else 0
    Box runs


@cython.final
cdef class MapKernel(TiledKernel):
    """MapKernel(target, sources, instructions)

    An instruction is (loop, argument registers, result register), and the last writes register 0.
    A check is ((error class, message), (register,), 0). A source may be the target itself.
    """

    cdef Instruction* instructions
    cdef int instruction_count, register_count
    cdef size_t register_bytes
    cdef Variant* variants
    cdef Transfer* transfers
    cdef dict errors

    def __init__(self, TensorLayout target not None, list sources, list instructions):
        cdef TensorLayout source
        cdef list sizes = [source.itemsize for source in sources]
        TiledKernel.__init__(self, target, sources)
        sizes += [
            (<InnerLoop>action).itemsize
            for action, _, _ in instructions
            if isinstance(action, InnerLoop)
        ]
        # A lone instruction has no registers between it and the next to keep in L1.
        is_roomy = self.tiling.transposes() or len(instructions) == 1
        tile_bytes = ROOMY_REGISTER_BYTES if is_roomy else REGISTER_BYTES
        self.cut(tile_bytes // max(sizes))
        self.work = <double>target.size * sum(sizes) / 2
        self.prepare_instructions(instructions)
        # The gap keeps registers off the same cache sets, and apart in NumPy's overlap tests.
        self.register_bytes = (self.tiling.volume(0) * max(sizes) // LINE + 3) * LINE
        self.scratch_bytes = self.register_count * self.register_bytes
        self.prepare_transfers()

    def __dealloc__(self):
        PyMem_Free(self.instructions)
        PyMem_Free(self.variants)
        PyMem_Free(self.transfers)

    cdef prepare_instructions(self, list instructions):
        cdef intptr_t steps[MAX_REGISTERS]
        cdef Instruction* instruction
        cdef InnerLoop loop
        cdef int operand, position, result
        self.errors = {}
        self.instruction_count = len(instructions)
        self.instructions = <Instruction*>zeroed(len(instructions), sizeof(Instruction))
        self.register_count = max([self.operand_count] + [entry[2] + 1 for entry in instructions])
        if self.register_count > MAX_REGISTERS:
            raise ValueError(f"a map has at most {MAX_REGISTERS} values alive at once")
        for operand in range(1, self.operand_count):
            steps[operand] = self.tiling.itemsizes[operand] * (not self.tiling.is_uniform(operand))
        instruction = self.instructions
        for action, arguments, result in instructions:
            instruction.arity, instruction.uniform = len(arguments), True
            for position in range(instruction.arity):
                instruction.registers[position] = arguments[position]
                instruction.steps[position] = steps[instruction.registers[position]]
                instruction.uniform &= instruction.steps[position] == 0
            if isinstance(action, InnerLoop):
                loop = action
                instruction.function, instruction.data = loop.function, loop.data
                instruction.chain_function, instruction.chain = loop.chain_function, loop.chain
                instruction.chain.steps = instruction.steps
                instruction.uniform &= not loop.spreads
                instruction.registers[loop.arity] = result
                instruction.steps[loop.arity] = loop.itemsize
                steps[result] = 0 if instruction.uniform else loop.itemsize
            else:
                self.errors[instruction - self.instructions + 1] = action
            instruction += 1

    cdef prepare_transfers(self):
        cdef Instruction* last = &self.instructions[self.instruction_count - 1]
        cdef bint repeated = last.uniform
        cdef Variant* variant
        cdef Transfer* transfer
        cdef Box box
        cdef int index, operand
        self.variants = <Variant*>zeroed(self.tiling.variants, sizeof(Variant))
        self.transfers = <Transfer*>zeroed(
            self.tiling.variants * self.operand_count, sizeof(Transfer)
        )
        for index in range(self.tiling.variants):
            variant = &self.variants[index]
            variant.volume = self.tiling.volume(index)
            variant.transfers = self.transfers + index * self.operand_count
            transfer = &variant.transfers[TARGET]
            transfer.needed = repeated or not self.tiling.is_dense(TARGET, index)
            box = self.tiling.box(TARGET, REPEATED if repeated else PACKED, index)
            prepare_move(&transfer.move, &box, False)
            prepare_move(&variant.streamed_store, &box, True)
            simplify(&box, &variant.runs)
            if last.chain_function and not repeated and variant.runs.item >= SHORTEST_CHAINED_RUN:
                variant.run_length = variant.runs.item // box.item
            for operand in range(1, self.operand_count):
                transfer = &variant.transfers[operand]
                if not (self.tiling.is_uniform(operand) or self.tiling.is_dense(operand, index)):
                    transfer.needed = True
                    box = self.tiling.box(PACKED, operand, index)
                    prepare_move(&transfer.move, &box, False)

    cdef int run_tile(self, Visit* visit) noexcept nogil:
        cdef char* registers[MAX_REGISTERS]
        cdef const Variant* variant = &self.variants[visit.variant]
        cdef const Transfer* store = &variant.transfers[TARGET]
        cdef int index, status
        for index in range(self.register_count):
            registers[index] = visit.scratch + index * self.register_bytes
        for index in range(1, self.operand_count):
            if not variant.transfers[index].needed:
                registers[index] = visit.corners[index]
            elif not is_still_loaded(visit, index):
                run_move(
                    &variant.transfers[index].move, registers[index], visit.corners[index],
                    &visit.ahead,
                )
        if variant.run_length:
            status = self.evaluate(self.instruction_count - 1, registers, variant, &visit.ahead)
            if status == DONE:
                self.chain_into_target(registers, variant, visit)
            return status
        if not (visit.streams or store.needed):
            registers[TARGET] = visit.corners[TARGET]
        status = self.evaluate(self.instruction_count, registers, variant, &visit.ahead)
        if status == DONE and (visit.streams or store.needed):
            pace(&visit.ahead, 1, variant.volume * self.tiling.itemsizes[TARGET])
            run_move(
                &variant.streamed_store if visit.streams else &store.move,
                visit.corners[TARGET], registers[TARGET], &visit.ahead,
            )
        return status

    cdef inline int evaluate(
        self, int instructions, char** registers, const Variant* variant, Lookahead* ahead
    ) noexcept nogil:
        cdef char* arguments[MAX_ARITY + 1]
        cdef const Instruction* instruction
        cdef intptr_t count
        cdef int index, position
        pace(ahead, 2, self.instruction_count * variant.volume)
        for index in range(instructions):
            instruction = &self.instructions[index]
            count = 1 if instruction.uniform else variant.volume
            for position in range(instruction.arity + 1):
                arguments[position] = registers[instruction.registers[position]]
            if instruction.chain_function:
                instruction.chain_function(
                    arguments[instruction.arity], arguments, &instruction.chain, 0, count, False,
                    ahead,
                )
                continue
            advance(ahead, count)
            if instruction.function:
                instruction.function(arguments, &count, instruction.steps, instruction.data)
            elif memchr(arguments[0], True, count):
                return index + 1
        return DONE

    cdef inline void chain_into_target(
        self, char** registers, const Variant* variant, Visit* visit
    ) noexcept nogil:
        cdef const Instruction* last = &self.instructions[self.instruction_count - 1]
        cdef char* arguments[MAX_ARITY]
        cdef intptr_t run
        cdef int position
        for position in range(last.arity):
            arguments[position] = registers[last.registers[position]]
        pace(&visit.ahead, 1, variant.volume)
        for run in range(variant.volume // variant.run_length):
            last.chain_function(
                visit.corners[TARGET] + target_offset(&variant.runs, run), arguments, &last.chain,
                run * variant.run_length, variant.run_length, visit.streams, &visit.ahead,
            )

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return TiledKernel.error(self, status, operands)
        kind, message = self.errors[status]
        return kind(message)


cdef inline bint is_still_loaded(const Visit* visit, int source) noexcept nogil:
    """A broadcast source is often the same as in the tile before."""
    return (
        visit.variant == visit.previous_variant
        and visit.corners[source] == visit.previous_corners[source]
    )


cdef inline intptr_t target_offset(const Box* box, intptr_t item) noexcept nogil:
    cdef intptr_t offset = 0
    cdef int position
    for position in reversed(range(box.ndim)):
        offset += item % box.axes[position].length * box.axes[position].target
        item //= box.axes[position].length
    return offset
