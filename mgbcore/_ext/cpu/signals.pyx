"""Lets Ctrl-C end a long kernel, which polls `is_interrupted` where it can safely stop."""

import os
import threading

from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "Python.h":
    """
    static _Thread_local int64_t next_look;
    """
    int64_t next_look  # in milliseconds, or one of the two states below
    int run_signal_handlers "PyErr_CheckSignals"()

cdef enum:
    NEVER = 0
    NOT_STARTED = -1
    MILLISECONDS_BETWEEN_LOOKS = 50

# Only the main thread runs signal handlers, so any other would wait for the GIL in vain.
cdef unsigned long main_thread = threading.main_thread().ident


cdef bint is_main_thread() noexcept:
    return PyThread_get_thread_ident() == main_thread


cdef bint allow_interruption(bint is_allowed) noexcept:
    """Sets whether a signal may stop this thread's kernels midway. Returns the old setting."""
    global next_look
    cdef bint was_allowed = next_look != NEVER
    next_look = NOT_STARTED if is_allowed and is_main_thread() else NEVER
    return was_allowed


cdef bint is_interrupted() noexcept nogil:
    """Whether a signal's handler has raised. Its error is then set, for the caller to pass on.

    The handler may run kernels of its own, so the thread's scratch memory does not survive this.
    """
    global next_look
    cdef timespec time
    if next_look == NEVER:
        return False
    clock_gettime(CLOCK_MONOTONIC, &time)
    cdef int64_t now = time.tv_sec * 1000 + time.tv_nsec // 1000000
    if next_look == NOT_STARTED:
        next_look = now + MILLISECONDS_BETWEEN_LOOKS
    if now < next_look:
        return False
    next_look = NEVER
    with gil:
        if run_signal_handlers():
            return True
    next_look = NOT_STARTED
    return False


def _after_fork():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_after_fork)
