"""What a process that runs for days needs: flat memory, Ctrl-C, and errors that it can catch."""

import signal
import sys

import numpy as np
import pytest

import mgbcore as mg
from tests.support import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's view of the process")
def test_changing_shapes_leave_memory_flat():
    printed = run_python("""
import gc, os, numpy as np, mgbcore as mg
function = lambda x: (x - x.max(0))[::2] * 2
compiled, program = mg.compile(function), mg.trace(function, mg.Spec((None, None), "f8")).compile()
data, calls = np.ones(40_000), int(os.environ.get("MGBCORE_TEST_CALLS", 6000))
for call, (rows, columns) in enumerate(np.random.default_rng(0).integers(1, [98, 401], (calls, 2))):
    x = data[: rows * columns].reshape(rows, columns)
    (compiled, program, function)[call % 3](mg.asarray(x))
    if call in (calls // 2, calls - 1):
        mg.empty_cache(), gc.collect()
        print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
""")
    warm, end = map(int, printed.split())
    assert end - warm < 2 << 20


def test_a_signal_ends_a_long_program_between_steps():
    @mg.compile
    def long(x):
        for _ in range(1500):
            x = x[::-1] - x.max()
        return x

    def interrupt(*_):
        raise KeyboardInterrupt

    x, out = np.ones(1_000_000), np.full(1_000_000, np.nan)
    long.plan(x)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            long(x, out=out)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert np.isnan(out).all()  # the last step never ran


def test_an_allocation_that_cannot_be_met():
    huge = np.broadcast_to(np.float32(1), (2**25, 2**25))
    compiled = mg.compile(lambda x: mg.sort(x)[0, :2])
    for attempt in (mg.ascontiguous, compiled):
        with pytest.raises(MemoryError):
            attempt(huge)
    assert compiled(huge[:2, :2]).tolist() == [1, 1]


@pytest.mark.parametrize(("count", "kernel"), [(20, "map"), (40, "bands")])
def test_a_signal_ends_a_long_step_and_may_run_kernels_meanwhile(count, kernel):
    def sines(x):
        for _ in range(count):
            x = np.sin(x) + 1
        return x

    x, seen = np.linspace(0, 1, 160_000_000 // count), []
    program, small = mg.trace(sines, x).compile(), mg.compile(sines, strict=True)
    assert [step.kernel for step in program.plan(x).steps] == [kernel]

    def handle(*_):
        seen.append(small(x[:140_000])[0])
        if len(seen) == 2:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    before = signal.signal(signal.SIGVTALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        # A handler that ran only after the step could not run twice within the call.
        with pytest.raises(KeyboardInterrupt), mg.num_threads(1):
            program(x)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert seen == [sines(x[:1])[0]] * 2
    assert np.array_equal(program(x)[::999], sines(x[::999].copy()))


def test_a_signal_leaves_no_array_half_written():
    def sines(x):
        for _ in range(20):
            x = np.sin(x) + 1
        return x

    def interrupt(*_):
        raise KeyboardInterrupt

    halves = mg.compile(lambda x, y: (sines(x), sines(y)))
    x, y, out = np.ones(2_000_000), np.ones(2_100_000), np.zeros(4_100_000)
    targets = out[: x.size], out[x.size :]
    halves(x, y, out=targets)
    out[:] = 0
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.03)
        with pytest.raises(KeyboardInterrupt):
            halves(x, y, out=targets)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert out.min() == out.max()
