/* Notices when other threads or processes keep the cores busy.
 *
 * A team is then far slower than one thread: its members take turns at spinning for whichever has
 * lost its core. So teams report the time that they lose. Once that adds up, kernels run alone for
 * a pause, which doubles for as long as each new attempt loses time too. Updates may race, and at
 * worst make a pause a little early or late. */
#include <stdint.h>
#include <time.h>

enum {
    MGB_MILLISECOND = 1000000,
    MGB_WAKING = MGB_MILLISECOND / 2, /* a loss below this is the price of starting a team */
    MGB_MOST_DEBT = 20 * MGB_MILLISECOND,
    MGB_FORGIVEN_SHARE = 10, /* a tenth of the time that passes pays off debt */
    MGB_SHORTEST_PAUSE = 100 * MGB_MILLISECOND,
    MGB_LONGEST_PAUSE = 1600 * MGB_MILLISECOND,
};

static struct { _Atomic int64_t debt, pause, alone_until, accounted_until; } crowding;

static inline int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

static inline int64_t mgb_wall_time(void) { return read_clock(CLOCK_MONOTONIC); }
static inline int64_t mgb_own_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

static inline int mgb_is_crowded(void) { return mgb_wall_time() < crowding.alone_until; }

/* For one member of a team: the time since the team was called, less what it spent running. */
static void mgb_report_loss(int64_t lost, int64_t now) {
    if (lost < MGB_WAKING || now < crowding.alone_until) return;
    int64_t debt = crowding.debt - (now - crowding.accounted_until) / MGB_FORGIVEN_SHARE;
    if (debt <= 0) debt = crowding.pause = 0;
    /* One long stop, as under a debugger, is no crowd. */
    debt += lost < MGB_MOST_DEBT / 2 ? lost : MGB_MOST_DEBT / 2;
    crowding.accounted_until = now;
    if (debt > MGB_MOST_DEBT) {
        const int64_t pause = crowding.pause ? 2 * crowding.pause : MGB_SHORTEST_PAUSE;
        crowding.pause = pause < MGB_LONGEST_PAUSE ? pause : MGB_LONGEST_PAUSE;
        crowding.accounted_until = crowding.alone_until = now + crowding.pause;
        debt = MGB_MOST_DEBT;
    }
    crowding.debt = debt;
}
