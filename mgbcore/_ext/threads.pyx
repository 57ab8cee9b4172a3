"""The one place that starts threads, and the setting of how many."""

from cython.parallel cimport prange

cdef extern from "threads.h" nogil:
    enum: MGB_OPENMP, MGB_TILES, MGB_WORKSPACE
    bint mgb_in_team()
    intptr_t count_up(intptr_t* counter)
    void wait_until(const intptr_t* counter, intptr_t value)
    int mgb_thread_limit
    void mgb_survive_fork()
    int mgb_create_scratch_keys()
    char* mgb_scratch(int kind, size_t nbytes)
    void raise_to(int* highest, int status)

cdef enum:
    # Work is counted in bytes copied. Less than this does not repay waking a thread.
    WORK_PER_THREAD = 256 << 10
    # Several chunks a thread let the others take over from one that lost its core.
    CHUNKS_PER_THREAD = 8

OPENMP_VERSION = MGB_OPENMP

cdef int process_limit = 1

mgb_survive_fork()
if mgb_create_scratch_keys():
    raise OSError("the process has run out of thread-local keys")


cdef inline int current_limit() noexcept nogil:
    return mgb_thread_limit or process_limit


cdef int team_size(double work) noexcept nogil:
    if not MGB_OPENMP or work < 2 * WORK_PER_THREAD or mgb_in_team():
        return 1
    return <int>min(work / WORK_PER_THREAD, <double>current_limit())


cdef int run_parts(PartsBody body, void* context, Py_ssize_t parts, int threads) noexcept nogil:
    """Runs `body` over [0, parts) in chunks, and returns the highest status that one gave."""
    cdef Py_ssize_t chunks = min(parts, threads * CHUNKS_PER_THREAD), chunk
    cdef int status = 0
    cdef int* highest = &status
    if threads == 1 or parts <= 1:
        return body(context, 0, parts)
    for chunk in prange(chunks, num_threads=min(threads, chunks), schedule="dynamic"):
        raise_to(
            highest, body(context, share(parts, chunk, chunks), share(parts, chunk + 1, chunks))
        )
    return status


cdef inline Py_ssize_t share(Py_ssize_t parts, Py_ssize_t chunk, Py_ssize_t chunks) noexcept nogil:
    return parts // chunks * chunk + min(chunk, parts % chunks)


cdef char* thread_scratch(size_t nbytes) noexcept nogil:
    return mgb_scratch(MGB_TILES, nbytes)


cdef char* thread_workspace(size_t nbytes) noexcept nogil:
    return mgb_scratch(MGB_WORKSPACE, nbytes)


cdef Py_ssize_t take_turn(Turns* turns) noexcept nogil:
    return count_up(&turns.taken)


cdef void wait_for_turn(Turns* turns, Py_ssize_t turn) noexcept nogil:
    wait_until(&turns.ended, turn)


cdef void end_turn(Turns* turns) noexcept nogil:
    count_up(&turns.ended)


def get_limit():
    return current_limit()


def set_limit(int limit):
    """Sets the calling thread's limit if it has its own, and otherwise that of the process."""
    global process_limit, mgb_thread_limit
    if mgb_thread_limit:
        mgb_thread_limit = limit
    else:
        process_limit = limit


def swap_thread_limit(int limit):
    """Gives the calling thread its own limit, or none for 0. Returns the one it had."""
    global mgb_thread_limit
    previous, mgb_thread_limit = mgb_thread_limit, limit
    return previous
