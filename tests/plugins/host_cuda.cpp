// Just enough of CUDA to run a kernel file on the CPU. Compiled with -DKERNEL_FILE and -DELEMENT.
//
// Blocks run one after another. In a kernel with barriers each thread is a coroutine that runs from one barrier to
// the next, in rising order in even blocks and falling order in odd ones, so a missing barrier gives wrong numbers.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

using std::max;
using std::min;

// With the alignment sanitiser, a misaligned access fails here as it would on a GPU.
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

static struct { unsigned x; } blockIdx, threadIdx;

template <class T> static void __stwb(T* address, T value) { *address = value; }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float half_bits_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short float_to_half_bits(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }

namespace host {
struct Thread {
    ucontext_t context;
    char stack[1 << 16];
};
static ucontext_t scheduler;
static std::vector<Thread> threads;
static unsigned waiting;
}  // namespace host

static void __syncthreads() {
    ++host::waiting;
    swapcontext(&host::threads[threadIdx.x].context, &host::scheduler);
}

#include KERNEL_FILE

namespace host {
using Kernel = void (*)(Buffers, Params);
static Kernel kernel;
static const Buffers* buffers;
static const Params* params;

static void run_thread() { kernel(*buffers, *params); }

static void run_block_with_barriers(unsigned count) {
    threads.resize(count);
    for (Thread& thread : threads) {
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
        thread.context.uc_link = &scheduler;
        makecontext(&thread.context, run_thread, 0);
    }
    do {
        waiting = 0;
        for (unsigned i = 0; i < count; ++i) {
            threadIdx.x = blockIdx.x % 2 ? count - 1 - i : i;
            swapcontext(&scheduler, &threads[threadIdx.x].context);
        }
    } while (waiting == count);
    if (waiting != 0) {
        std::fputs("only some threads of a block reached a barrier\n", stderr);
        std::abort();
    }
}
}  // namespace host

extern "C" const size_t buffers_size = sizeof(Buffers), params_size = sizeof(Params);

extern "C" void run_block(host::Kernel kernel, const Buffers* buffers, const Params* params, unsigned block,
                          unsigned threads, bool barriers) {
    host::kernel = kernel, host::buffers = buffers, host::params = params;
    blockIdx.x = block;
    if (barriers) return host::run_block_with_barriers(threads);
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) host::run_thread();
}
