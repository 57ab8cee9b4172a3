/* Every OpenMP and pthread call of the library, with stand-ins for a build without OpenMP. */
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef _OPENMP
#include <omp.h>
enum { MGB_OPENMP = _OPENMP };

/* libgomp's workers do not survive fork, and a child would wait for them for ever. Dismissing
 * them first lets parent and child each start a new team when they next need one. */
static void dismiss_team(void) { omp_pause_resource_all(omp_pause_soft); }
static void mgb_survive_fork(void) { pthread_atfork(dismiss_team, NULL, NULL); }
#define mgb_in_team omp_in_parallel
#define mgb_processor_count omp_get_num_procs
#else
enum { MGB_OPENMP = 0 };
static void mgb_survive_fork(void) {}
#define mgb_in_team() 0
#define mgb_processor_count() 1
#endif

/* An atomic maximum over statuses that start at 0. */
static inline void raise_to(int *highest, int status) {
    int seen = 0;
    while (status > seen && !__atomic_compare_exchange_n(highest, &seen, status, 0,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

/* A thread's own limit, or 0 where it follows the process. */
static _Thread_local int mgb_thread_limit;

/* threadpoolctl recognises the library by this symbol. */
__attribute__((visibility("default"))) const int mgbcore_thread_pool = 1;

static inline intptr_t mgb_count_up(intptr_t *counter) {
    return __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL);
}

/* Yielding lets the thread that is waited for run, if the two share a core. */
static int mgb_wait_until(const intptr_t *counter, intptr_t value, const intptr_t *gives_up) {
    for (unsigned spins = 0; __atomic_load_n(counter, __ATOMIC_ACQUIRE) != value; spins++) {
        if (__atomic_load_n(gives_up, __ATOMIC_RELAXED)) return 0;
        if (spins > 20000) sched_yield();
    }
    return 1;
}

static pthread_key_t scratch_key;
static _Thread_local struct { char *start; size_t nbytes; } scratch;

static int mgb_create_scratch_key(void) { return pthread_key_create(&scratch_key, free); }

/* Aligned memory of the calling thread, valid until it asks for more and freed when it ends. */
static char *mgb_scratch(size_t nbytes) {
    if (!scratch.start || nbytes > scratch.nbytes) {
        void *grown;
        if (posix_memalign(&grown, 4096, nbytes + 1)) return NULL;
        free(scratch.start);
        pthread_setspecific(scratch_key, grown);
        scratch.start = grown;
        scratch.nbytes = nbytes;
    }
    return scratch.start;
}
