/* Every OpenMP and pthread call of the library, with stand-ins for a build without OpenMP. */
#include <pthread.h>
#include <stdlib.h>

#ifdef _OPENMP
#include <omp.h>
enum { MGB_OPENMP = _OPENMP };

/* libgomp's workers do not survive fork, and a child would wait for them for ever. Dismissing
 * them first lets parent and child each start a new team when they next need one. */
static void dismiss_team(void) { omp_pause_resource_all(omp_pause_soft); }
static void mgb_survive_fork(void) { pthread_atfork(dismiss_team, NULL, NULL); }
#else
enum { MGB_OPENMP = 0 };
static void mgb_survive_fork(void) {}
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

static pthread_key_t scratch_key;
static _Thread_local char *scratch;
static _Thread_local size_t scratch_bytes;

static int mgb_create_scratch_key(void) { return pthread_key_create(&scratch_key, free); }

/* Aligned memory of the calling thread, valid until its next call and freed when it ends. */
static char *mgb_scratch(size_t nbytes) {
    if (!scratch || nbytes > scratch_bytes) {
        void *grown;
        if (posix_memalign(&grown, 4096, nbytes + 1)) return NULL;
        free(scratch);
        pthread_setspecific(scratch_key, grown);
        scratch = grown;
        scratch_bytes = nbytes;
    }
    return scratch;
}
