"""Runs several kernels in turn on one band (a slice of their loops) while it is in the cache.

The kernels are the *members*. Either each thread takes whole bands, in a *lane* of the workspace
that is its own, or the bands run one by one and the threads share each member. The bits are the
same either way.
"""

from mgbcore._errors import add_site

cimport cython
from cpython.exc cimport PyErr_Occurred
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport intptr_t
from libc.string cimport memset

from mgbcore._ext.cpu.kernel cimport (
    DONE, INTERRUPTED, MAX_STEP_OPERANDS, WORKSPACE_HEADER, PreparedKernel, zeroed,
)
from mgbcore._ext.cpu.signals cimport is_interrupted
from mgbcore._ext.cpu.threads cimport count_up, run_parts, team_size, wait_until

cdef enum:
    WORKSPACE = -1  # as `Operand.outer`: the operand lies in the lane
    CHUNKS_PER_LANE = 8
    # Threads that share a member meet at its end, so each needs this much work to gain.
    WORK_TO_SHARE = 512 << 10

MAX_BAND_OPERANDS = MAX_STEP_OPERANDS - 1

cdef struct Operand:
    Py_ssize_t outer  # the operand of the BandsKernel that it lies in
    Py_ssize_t offset
    Py_ssize_t pace  # from one band to the next

# Without a kernel, it waits for the band's turn at an accumulator, or ends that turn.
cdef struct Member:
    PyObject* kernel
    Operand* operands
    int accumulator
    bint ends_turn

cdef struct Stretch:
    Py_ssize_t first, end  # bands
    Member* members
    Py_ssize_t member_count

cdef struct Run:
    PyObject* kernel
    char** operands
    int lanes
    intptr_t granted  # the threads that the workspace has room for
    intptr_t chunks_taken
    intptr_t is_stopped
    intptr_t* turns  # for each accumulator, the band that may update it


@cython.final
cdef class BandsKernel(PreparedKernel):
    """BandsKernel(operand count, stretches, bytes of a lane, most lanes)

    A stretch is (number of bands, members). A member is (kernel, operands, site), or (accumulator,
    whether the turn ends). An operand is (outer operand or None for the lane, byte offset, pace in
    bytes), and an accumulator is the number of an outer operand. The last operand is the workspace.
    """

    cdef list kept
    cdef Stretch* stretches
    cdef Member* members
    cdef Operand* operands
    cdef const Stretch* longest
    cdef Py_ssize_t bands, own_bytes, lane_bytes, most_lanes
    cdef double ordered_work  # the most that one band does during a turn
    cdef bint takes_turns

    def __init__(self, operand_count, list stretches not None, own_bytes, most_lanes):
        cdef list listed = [entry for _, entries in stretches for entry in entries]
        cdef Stretch* stretch
        self.operand_count, self.kept = operand_count + 1, listed
        self.own_bytes, self.most_lanes = own_bytes, most_lanes
        self.stretches = stretch = <Stretch*>zeroed(len(stretches), sizeof(Stretch))
        self.members = <Member*>zeroed(len(listed), sizeof(Member))
        self.operands = <Operand*>zeroed(
            sum([len(x[1]) for x in listed if len(x) > 2]), sizeof(Operand)
        )
        self.list_members(listed)
        cdef Member* member = self.members
        self.longest = stretch
        for count, members in stretches:
            stretch.first, stretch.end = self.bands, self.bands + count
            stretch.members, stretch.member_count = member, len(members)
            self.bands, member = stretch.end, member + stretch.member_count
            self.work += work_of(stretch, 1) * count
            if count > self.longest.end - self.longest.first:
                self.longest = stretch
            stretch += 1
        self.ordered_work = longest_turn(self.longest)
        self.lane_bytes = self.own_bytes + self.inner_bytes(1)

    cdef int list_members(self, list listed) except -1:
        cdef Member* member = self.members
        cdef Operand* operand = self.operands
        for entry in listed:
            if len(entry) == 2:
                member.accumulator, member.ends_turn = entry
                self.takes_turns = True
            else:
                member.kernel, member.operands = <PyObject*><PreparedKernel?>entry[0], operand
                for outer, offset, pace in entry[1]:
                    operand[0] = Operand(WORKSPACE if outer is None else outer, offset, pace)
                    operand += 1
            member += 1
        return 0

    def __dealloc__(self):
        PyMem_Free(self.stretches)
        PyMem_Free(self.members)
        PyMem_Free(self.operands)

    @property
    def reports_errors(self):
        for entry in self.kept:
            if len(entry) > 2 and (function := entry[0].reports_errors) is not None:
                return function
        return None

    cdef Py_ssize_t workspace_bytes(self, int threads) noexcept:
        cdef Py_ssize_t lanes = min(threads, self.most_lanes, self.bands)
        cdef Py_ssize_t shared = self.own_bytes + self.inner_bytes(threads)
        return WORKSPACE_HEADER + max(lanes * self.lane_bytes, shared)

    cdef Py_ssize_t inner_bytes(self, int threads) noexcept:
        cdef Py_ssize_t index, most = 0
        for index in range(len(self.kept)):
            if self.members[index].kernel:
                kernel = <PreparedKernel>self.members[index].kernel
                most = max(most, kernel.workspace_bytes(threads))
        return most

    cdef int lanes_for(self, int threads) noexcept nogil:
        """One, if the threads would finish sooner by sharing each member."""
        cdef int lanes = min(threads, self.most_lanes, self.bands)
        cdef double rounds = (self.bands - 1) // lanes + 1
        cdef double apart = max(rounds * work_of(self.longest, 1), self.bands * self.ordered_work)
        return 1 if 1.1 * self.bands * work_of(self.longest, threads) < apart else lanes

    cdef int run(self, char** operands) noexcept nogil:
        cdef intptr_t turns[MAX_STEP_OPERANDS]
        cdef intptr_t granted = (<intptr_t*>operands[self.operand_count - 1])[0]
        cdef int lanes = self.lanes_for(min(team_size(self.work), granted))
        memset(turns, 0, self.operand_count * sizeof(intptr_t))
        cdef Run run = Run(<PyObject*>self, operands, lanes, granted, 0, False, &turns[0])
        return run_parts(run_lanes, &run, lanes, lanes)

    cdef char* open_lane(self, const Run* run, Py_ssize_t number) noexcept nogil:
        """The lane's memory. Bands inside these find their own workspace after our temporaries."""
        cdef char* lane = run.operands[self.operand_count - 1] + WORKSPACE_HEADER
        lane += number * self.lane_bytes
        if self.lane_bytes > self.own_bytes:
            (<intptr_t*>(lane + self.own_bytes))[0] = run.granted if run.lanes == 1 else 1
        return lane

    cdef int run_lane(self, Run* run, Py_ssize_t number) noexcept nogil:
        """Bands are taken in order, so one that is waited for is always running."""
        cdef char* operands[MAX_STEP_OPERANDS]
        cdef char* lane = self.open_lane(run, number)
        cdef const Member* failed
        cdef Py_ssize_t chunk = 1
        if not self.takes_turns:
            chunk += self.bands // (run.lanes * CHUNKS_PER_LANE)
        cdef Py_ssize_t band = 0
        cdef int status = DONE
        while status == DONE and not run.is_stopped:
            if band % chunk == 0:
                band = count_up(&run.chunks_taken) * chunk
            if band >= self.bands:
                return DONE
            if is_interrupted():
                status = INTERRUPTED
            else:
                status = self.run_band(run, lane, band, operands, &failed)
            band += 1
        count_up(&run.is_stopped)
        return status

    cdef int run_band(
        self, Run* run, char* lane, Py_ssize_t band, char** operands, const Member** member
    ) noexcept nogil:
        """If it fails, `member` and `operands` are those of the kernel that did."""
        cdef const Stretch* stretch = self.stretches
        cdef const Operand* operand
        cdef Py_ssize_t index
        cdef int position, status
        while band >= stretch.end:
            stretch += 1
        for index in range(stretch.member_count):
            member[0] = &stretch.members[index]
            if not member[0].kernel:
                if member[0].ends_turn:
                    count_up(&run.turns[member[0].accumulator])
                elif not wait_until(&run.turns[member[0].accumulator], band, &run.is_stopped):
                    return DONE
                continue
            for position in range((<PreparedKernel>member[0].kernel).operand_count):
                operand = &member[0].operands[position]
                if operand.outer == WORKSPACE:
                    operands[position] = lane
                else:
                    operands[position] = run.operands[operand.outer]
                operands[position] += operand.offset + operand.pace * (band - stretch.first)
            status = (<PreparedKernel>member[0].kernel).run_in_band(operands, band - stretch.first)
            if status != DONE:
                return status
        return DONE

    cdef object error(self, int status, char** outer):
        """Reruns the bands up to the first failure, since only that member can describe it."""
        cdef char* operands[MAX_STEP_OPERANDS]
        cdef intptr_t turns[MAX_STEP_OPERANDS]
        cdef Run run = Run(<PyObject*>self, outer, 1, 1, 0, False, &turns[0])
        cdef char* lane = self.open_lane(&run, 0)
        cdef const Member* failed
        cdef Py_ssize_t band
        memset(turns, 0, sizeof(turns))
        for band in range(self.bands):
            with nogil:  # a member's team may need the GIL
                status = self.run_band(&run, lane, band, operands, &failed)
            raise_any_error()  # a signal's, or one from Python on the main thread
            if status != DONE:
                error = (<PreparedKernel>failed.kernel).error(status, operands)
                add_site(error, self.kept[failed - self.members][2])
                return error
        return PreparedKernel.error(self, status, outer)


cdef int raise_any_error() except -1:
    return -1 if PyErr_Occurred() else 0


cdef int run_lanes(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Run* run = <Run*>context
    return (<BandsKernel>run.kernel).run_lane(run, first)


cdef double work_of(const Stretch* stretch, int threads) noexcept nogil:
    """How long one band takes, if these threads share each member that is long enough."""
    cdef double total = 0, work
    cdef Py_ssize_t index
    for index in range(stretch.member_count):
        if stretch.members[index].kernel:
            work = (<PreparedKernel>stretch.members[index].kernel).work
            if (<PreparedKernel>stretch.members[index].kernel).is_serial:
                total += work
            else:
                total += work / max(min(work / WORK_TO_SHARE, <double>threads), 1.0)
    return total


cdef double longest_turn(const Stretch* stretch) noexcept:
    cdef double started[MAX_STEP_OPERANDS]
    cdef double total = 0, longest = 0
    cdef const Member* member
    cdef Py_ssize_t index
    for index in range(stretch.member_count):
        member = &stretch.members[index]
        if member.kernel:
            total += (<PreparedKernel>member.kernel).work
        elif member.ends_turn:
            longest = max(longest, total - started[member.accumulator])
        else:
            started[member.accumulator] = total
    return longest
