// What a kernel's source needs of CUDA, so that a host compiler can build it and a CPU can run it.
// Blocks run one after another. Where a kernel has barriers, a block's threads are coroutines.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
template <class T> static inline void atomicAdd(T* to, T amount) { *to += amount; }

// The C library lacks this one. Far out, where the product would overflow, its series takes over.
static inline double erfcx(double x) {
    const long double square = (long double)x * x, z = 0.5 / square;
    if (!(x > 100)) return expl(square) * erfcl(x);
    return (1 - z * (1 - 3 * z * (1 - 5 * z * (1 - 7 * z)))) / x / sqrtl(M_PIl);
}

static inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
template <class T> static inline unsigned short to_half(T x) {
    return __builtin_bit_cast(unsigned short, (_Float16)x);
}

namespace shim {

enum { MOST_THREADS = 1024, STACK_BYTES = 64 << 10 };
static ucontext_t scheduler, *current;
static void (*thread_body)();
static bool has_returned;

// Threads go from the last to the first, so that code which counts on their order fails.
static void run_block(unsigned threads) {
    static ucontext_t contexts[MOST_THREADS];
    static char stacks[MOST_THREADS][STACK_BYTES];
    bool is_done[MOST_THREADS] = {}, has_barriers = true;
    for (unsigned left = threads, round = 0; left; round++) {
        for (unsigned thread = threads; thread--;) {
            if (is_done[thread]) continue;
            threadIdx.x = thread, current = &contexts[thread], has_returned = !has_barriers;
            if (has_barriers && !round) {
                getcontext(current);
                current->uc_stack = {stacks[thread], 0, STACK_BYTES}, current->uc_link = &scheduler;
                makecontext(current, [] { thread_body(), has_returned = true; }, 0);
            }
            if (has_barriers) swapcontext(&scheduler, current);
            else thread_body();
            if (has_returned) is_done[thread] = true, left--;
            if (has_returned && !round) has_barriers = false;
        }
    }
}

template <class... Parameters, size_t... N>
static void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<N...>) {
    kernel(*static_cast<Parameters*>(arguments[N])...);
}

template <auto kernel, class... Parameters>
static void launch(void (*)(Parameters...), unsigned blocks, unsigned threads, void** given) {
    static void** arguments;
    arguments = given, gridDim.x = blocks;
    thread_body = [] { call(kernel, arguments, std::index_sequence_for<Parameters...>()); };
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block(threads);
}

// For each parameter: its size, and 'w' for a pointer that may be written through, 'r' for one
// that may not, or 'v' for a value.
template <class... Parameters> static int describe(void (*)(Parameters...), int* sizes, char* kinds) {
    ((*sizes++ = sizeof(Parameters),
      *kinds++ = !std::is_pointer_v<Parameters>                       ? 'v'
                 : std::is_const_v<std::remove_pointer_t<Parameters>> ? 'r'
                                                                      : 'w'),
     ...);
    return sizeof...(Parameters);
}

}  // namespace shim

static inline void __syncthreads() { swapcontext(shim::current, &shim::scheduler); }

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define EXPORT_KERNEL(kernel)                                                   \
    EXPORTED void launch(unsigned blocks, unsigned threads, void** arguments) { \
        shim::launch<kernel>(kernel, blocks, threads, arguments);               \
    }                                                                           \
    EXPORTED int describe(int* sizes, char* kinds) { return shim::describe(kernel, sizes, kinds); }
