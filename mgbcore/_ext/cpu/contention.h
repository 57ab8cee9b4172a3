/* Notices when other threads or processes keep the cores busy.
 *
 * A team of threads is then far slower than one thread, because its members spin while they wait
 * for one that has lost its core. So teams report the time that they lose, as *debt*. Once that adds
 * up, kernels run on one thread for a *pause*, which doubles while each new attempt loses time too.
 * Updates may race, and at worst make a pause a little early or late. */
#include <stdint.h>
#include <time.h>

enum {
    MGB_MILLISECOND = 1000000,
    MGB_WAKING = MGB_MILLISECOND / 2, /* a loss below this is the price of starting a team */
    MGB_MOST_DEBT = 20 * MGB_MILLISECOND,
    MGB_FORGIVEN_SHARE = 10, /* a tenth of the time that passes pays off debt */
    MGB_SHORTEST_PAUSE = 100 * MGB_MILLISECOND,
    MGB_LONGEST_PAUSE = 1600 * MGB_MILLISECOND,
    MGB_CENSUS = 8 * MGB_MILLISECOND,
};

static struct { _Atomic int64_t debt, pause, alone_until, accounted_until; } contention;

static inline int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

static inline int64_t mgb_wall_time(void) { return read_clock(CLOCK_MONOTONIC); }
static inline int64_t mgb_own_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

/* Counts the threads that asked for a team in this census period, or in the last if that is more. */
static int count_callers(int64_t now) {
    static _Atomic int64_t current_period;
    static _Atomic int callers, callers_before;
    static _Thread_local int64_t counted_in;
    const int64_t period = now / MGB_CENSUS;
    if (period > current_period) {
        callers_before = period == current_period + 1 ? callers : 0;
        callers = 0;
        current_period = period;
    }
    if (counted_in != period) counted_in = period, callers++;
    const int most = callers > callers_before ? callers : callers_before;
    return most ? most : 1;
}

/* The calling thread's share of the cores. */
static int mgb_fair_share(int cores) {
    const int64_t now = mgb_wall_time();
    const int share = cores / count_callers(now);
    return now < contention.alone_until || !share ? 1 : share;
}

/* `lost` is the time since the team was started, less the time that this member spent running. */
static void mgb_report_loss(int64_t lost, int64_t now) {
    if (lost < MGB_WAKING || now < contention.alone_until) return;
    int64_t debt = contention.debt - (now - contention.accounted_until) / MGB_FORGIVEN_SHARE;
    if (debt <= 0) debt = contention.pause = 0;
    /* A loss is capped, so that one long stop, as under a debugger, does not count as contention. */
    debt += lost < MGB_MOST_DEBT / 2 ? lost : MGB_MOST_DEBT / 2;
    contention.accounted_until = now;
    if (debt > MGB_MOST_DEBT) {
        const int64_t pause = contention.pause ? 2 * contention.pause : MGB_SHORTEST_PAUSE;
        contention.pause = pause < MGB_LONGEST_PAUSE ? pause : MGB_LONGEST_PAUSE;
        contention.accounted_until = contention.alone_until = now + contention.pause;
        debt = MGB_MOST_DEBT;
    }
    contention.debt = debt;
}
