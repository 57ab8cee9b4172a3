"""Starts all of the library's threads, and limits how many one kernel's *team* may have."""

from cpython.ref cimport PyObject
from cython.parallel cimport parallel, threadid
from libc.stdint cimport int64_t

from mgbcore._ext.cpu.python_errors cimport hand_in_error, raise_handed_in

cdef extern from "cpu/threads.h" nogil:
    enum: MGB_OPENMP
    bint mgb_in_team()
    int mgb_processor_count()
    intptr_t mgb_count_up(intptr_t* counter)
    bint mgb_wait_until(const intptr_t* counter, intptr_t value, const intptr_t* gives_up)
    int mgb_thread_limit
    void mgb_survive_fork()
    int mgb_create_scratch_key()
    char* mgb_scratch(size_t nbytes)
    void raise_to(int* highest, int status)

cdef extern from "fenv.h" nogil:
    ctypedef struct fenv_t:
        pass
    int fegetenv(fenv_t* mode)
    int fesetenv(const fenv_t* mode)

cdef extern from "cpu/contention.h" nogil:
    int64_t mgb_wall_time()
    int64_t mgb_own_time()
    int mgb_fair_share(int cores)
    void mgb_report_loss(int64_t lost, int64_t now)

cdef enum:
    # Work is counted in bytes copied. Less than this does not repay waking a thread.
    WORK_PER_THREAD = 256 << 10
    # With several chunks for each thread, the others can take over from one that lost its core.
    CHUNKS_PER_THREAD = 8
    MOST_PORTIONS = 64

OPENMP_VERSION = MGB_OPENMP

# Consecutive chunks that one thread starts on. It gets the same ones in each of a series of
# kernels, so it finds their data in its own cache.
cdef struct Portion:
    intptr_t next_chunk, end
    char padding[48]  # keeps the counters on cache lines of their own

cdef struct Team:
    PartsBody body
    void* context
    Py_ssize_t parts, chunks
    Portion* portions
    int portion_count
    int64_t called_at
    int status
    fenv_t* mode  # the caller's rounding and flush-to-zero modes, which each worker adopts
    PyObject* error  # one that a library's loop raised on a worker

cdef int process_limit = 1
cdef bint is_default = False  # only then do kernels give way on busy cores

mgb_survive_fork()
if mgb_create_scratch_key():
    raise OSError("the process has run out of thread-local keys")


cdef int current_limit() noexcept nogil:
    return mgb_thread_limit or process_limit


cdef int team_size(double work) noexcept nogil:
    if not MGB_OPENMP or work < 2 * WORK_PER_THREAD or mgb_in_team():
        return 1
    cdef bint gives_way = is_default and not mgb_thread_limit
    cdef int limit = mgb_fair_share(process_limit) if gives_way else current_limit()
    return <int>min(work / WORK_PER_THREAD, <double>limit)


cdef int run_parts(PartsBody body, void* context, Py_ssize_t parts, int threads) noexcept nogil:
    """Runs `body` over [0, parts) in chunks, and returns the highest status that one gave.

    With no more parts than threads, each chunk is one part.
    """
    if threads == 1 or parts <= 1:
        return body(context, 0, parts)
    cdef Py_ssize_t chunks = min(parts, threads * CHUNKS_PER_THREAD)
    cdef fenv_t mode
    fegetenv(&mode)
    cdef Portion portions[MOST_PORTIONS]
    cdef int count = min(threads, chunks, MOST_PORTIONS), index
    for index in range(count):
        portions[index].next_chunk = share(chunks, index, count)
        portions[index].end = share(chunks, index + 1, count)
    cdef Team team = Team(
        body, context, parts, chunks, &portions[0], count, mgb_wall_time(), 0, &mode, NULL
    )
    cdef Team* shared = &team
    with parallel(num_threads=min(threads, chunks)):
        take_chunks(shared, threadid())
        if threadid():
            hand_in_error(&shared.error)
    if team.error:
        raise_handed_in(team.error)
    return team.status


cdef void take_chunks(Team* team, int thread) noexcept nogil:
    """Takes those of the thread's own portion, and then what is left of the others."""
    cdef int64_t started = mgb_own_time(), now
    cdef Py_ssize_t chunk, first, last
    cdef Portion* portion
    cdef fenv_t own_mode
    cdef int turn
    fegetenv(&own_mode)
    fesetenv(team.mode)
    for turn in range(team.portion_count):
        portion = &team.portions[(thread + turn) % team.portion_count]
        chunk = count_up(&portion.next_chunk)
        while chunk < portion.end:
            first = share(team.parts, chunk, team.chunks)
            last = share(team.parts, chunk + 1, team.chunks)
            raise_to(&team.status, team.body(team.context, first, last))
            chunk = count_up(&portion.next_chunk)
    fesetenv(&own_mode)  # PyTorch may share these threads
    now = mgb_wall_time()
    mgb_report_loss(now - team.called_at - (mgb_own_time() - started), now)


cdef inline Py_ssize_t share(Py_ssize_t parts, Py_ssize_t chunk, Py_ssize_t chunks) noexcept nogil:
    return parts // chunks * chunk + min(chunk, parts % chunks)


cdef char* thread_scratch(size_t nbytes) noexcept nogil:
    return mgb_scratch(nbytes)


cdef intptr_t count_up(intptr_t* counter) noexcept nogil:
    """Adds one atomically, and returns the value before."""
    return mgb_count_up(counter)


cdef bint wait_until(
    const intptr_t* counter, intptr_t value, const intptr_t* gives_up
) noexcept nogil:
    """False if another thread has set `gives_up` before the counter reached the value."""
    return mgb_wait_until(counter, value, gives_up)


def processor_count():
    """The CPUs that the process may use, as OpenMP counted them before pinning this thread."""
    return mgb_processor_count()


def get_limit():
    return current_limit()


def set_limit(int limit, bint as_default):
    """Sets the calling thread's limit if it has its own, and otherwise that of the process."""
    global process_limit, is_default, mgb_thread_limit
    if mgb_thread_limit:
        mgb_thread_limit = limit
    else:
        process_limit, is_default = limit, as_default


def swap_thread_limit(int limit):
    """Gives the calling thread its own limit, or none for 0. Returns the one it had."""
    global mgb_thread_limit
    previous, mgb_thread_limit = mgb_thread_limit, limit
    return previous
