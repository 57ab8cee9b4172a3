/* Asks the CPU which levels it runs. */
#include <stddef.h>

#include "routines.h"

extern const mgb_routines mgb_baseline, mgb_avx2, mgb_avx512;

const mgb_routines *mgb_level(int index) {
#ifdef __x86_64__
    /* Every CPU with AVX2 has F16C, which older compilers cannot ask about. */
    if (index == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &mgb_avx2;
    if (index == 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vbmi"))
        return &mgb_avx512;
#endif
    return index == 0 ? &mgb_baseline : NULL;
}
