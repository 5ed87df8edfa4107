// What generated kernels call. One text compiles in three ways:
// as CUDA; as C++ for one thread (WIDTH 1); and as C++ threads that play a block of WIDTH.
#ifdef __CUDACC__
#define DEVICE static __device__ __forceinline__
DEVICE float as_float(unsigned bits) { return __uint_as_float(bits); }
DEVICE unsigned as_bits(float value) { return __float_as_uint(value); }
DEVICE int count_ones(unsigned bits) { return __popc(bits); }
DEVICE int count_leading_zeros(unsigned bits) { return __clz(bits); }
#else
#include <math.h>
#define DEVICE static inline
DEVICE float as_float(unsigned bits) { float value; __builtin_memcpy(&value, &bits, 4); return value; }
DEVICE unsigned as_bits(float value) { unsigned bits; __builtin_memcpy(&bits, &value, 4); return bits; }
DEVICE int count_ones(unsigned bits) { return __builtin_popcount(bits); }
DEVICE int count_leading_zeros(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
#endif

// Arithmetic, as XLA defines it where C does not.

#define BITS(T) (8 * (int)sizeof(T))
template <class T> DEVICE unsigned bits_of(T x) { return (unsigned)x & ~0u >> (32 - BITS(T)); }
template <class T> DEVICE int leading_zeros(T x) { return count_leading_zeros(bits_of(x)) - (32 - BITS(T)); }
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE bool is_minus_one(T x) { return x < 0 && x == (T)-1; }
template <class T> DEVICE T quotient(T a, T b) { return b == 0 ? (T)-1 : is_minus_one(b) ? (T)(0u - a) : (T)(a / b); }
template <class T> DEVICE T remainder_of(T a, T b) { return b == 0 ? a : is_minus_one(b) ? (T)0 : (T)(a % b); }
template <class T> DEVICE T shift_left(T a, T b) { return bits_of(b) < BITS(T) ? bits_of(a) << b : 0; }
template <class T> DEVICE T shift_right_logical(T a, T b) { return bits_of(b) < BITS(T) ? bits_of(a) >> b : 0; }
template <class T> DEVICE T shift_right_arithmetic(T a, T b) {
  const int extended = (int)((unsigned)a << (32 - BITS(T))) >> (32 - BITS(T));
  return extended >> minimum(bits_of(b), 31u);
}
template <class T> DEVICE T saturated(float x, T lowest, T highest) {
  return x != x ? (T)0 : x <= (float)lowest ? lowest : x >= (float)highest ? highest : (T)x;
}
DEVICE int total_order(float x) { return (int)as_bits(x) < 0 ? as_bits(x) ^ 0x7FFFFFFFu : as_bits(x); }

// exp(-|x|) I0(x), by the power series, or for large x the asymptotic one.
DEVICE float bessel_i0e(float value) {
  const double x = fabsf(value);
  double term = 1, sum = 1;
  for (int k = 1; k < 32; k++) {
    term *= x < 15 ? x * x / (4 * k * k) : (2 * k - 1) * (2 * k - 1) / (8 * k * x);
    sum += term;
  }
  return x < 15 ? sum * exp(-x) : sum / sqrt(6.283185307179586 * x);
}

// Loops, atomic operations, barriers and sums across a block.

#if WIDTH == 1

#define DECLARE_BLOCK
#define BARRIER
#define OFFER_SUM(number, total)
#define COLLECT_SUM(number, total)
#define END_SUMS
#define PREFIX_SUM(target, value, total) target = total; total += (unsigned)value
#define IN_ORDER(length) for (int slot = 0; slot < length; slot++)
#ifdef BACKWARDS  // A result that depends on a loop's order would be a race on a GPU.
#define ANY_ORDER(length) for (int slot = length - 1; slot >= 0; slot--)
#else
#define ANY_ORDER IN_ORDER
#endif
#define ATOMIC(name, result) \
  template <class T> DEVICE T name(T *at, T value) { const T old = *at; *at = result; return old; }
ATOMIC(atomic_add, old + value)
ATOMIC(atomic_min, minimum(old, value))
ATOMIC(atomic_max, maximum(old, value))
ATOMIC(atomic_exchange, value)

#else

#define WARPS (WIDTH / 32)
#define ALL_LANES 0xFFFFFFFFu
#ifdef __CUDACC__
#define ATOMIC(name, builtin) template <class T> DEVICE T name(T *at, T value) { return builtin(at, value); }
ATOMIC(atomic_add, atomicAdd)
ATOMIC(atomic_min, atomicMin)
ATOMIC(atomic_max, atomicMax)
ATOMIC(atomic_exchange, atomicExch)
#else
#include <pthread.h>
#include <thread>
#define ATOMIC(name, result) template <class T> DEVICE T name(T *at, T value) { \
  T old = 0, replacement; \
  do replacement = result; \
  while (!__atomic_compare_exchange(at, &old, &replacement, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
  return old; \
}
ATOMIC(atomic_add, old + value)
ATOMIC(atomic_min, minimum(old, value))
ATOMIC(atomic_max, maximum(old, value))
ATOMIC(atomic_exchange, value)
// CUDA's own functions, for the one block that is being played.
#define __shared__ static
static thread_local struct { int x; } threadIdx;
static pthread_barrier_t block_barrier, warp_barriers[WARPS];
DEVICE void __syncthreads() { pthread_barrier_wait(&block_barrier); }
DEVICE const unsigned *across_warp(unsigned value) {
  static unsigned offered[2][WIDTH];
  static thread_local int half;
  offered[half ^= 1][threadIdx.x] = value;
  pthread_barrier_wait(&warp_barriers[threadIdx.x / 32]);
  return offered[half] + threadIdx.x / 32 * 32;
}
DEVICE unsigned __shfl_sync(unsigned, unsigned value, int lane) { return across_warp(value)[lane]; }
DEVICE unsigned __shfl_up_sync(unsigned, unsigned value, int distance) {
  const int lane = threadIdx.x % 32;
  return across_warp(value)[lane < distance ? lane : lane - distance];
}
DEVICE unsigned __ballot_sync(unsigned, bool flag) {
  const unsigned *flags = across_warp(flag);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= flags[lane] << lane;
  return bits;
}
#endif

#define THREAD ((int)threadIdx.x)
// Warps exchange sums through two halves in turn. A thread can be at most one barrier ahead of
// another, so no half is overwritten while it is being read.
#define DECLARE_BLOCK __shared__ unsigned warp_sums[2][MOST_SUMS][WARPS]; int half = 0
#define BARRIER __syncthreads()
#define OFFER_SUM(number, total) offer(warp_sums[half][number], warp_sum(total))
#define COLLECT_SUM(number, total) total = collect(warp_sums[half][number], WARPS)
#define END_SUMS half ^= 1
#define PREFIX_SUM(target, value, total) target = prefix_sum(value, total, warp_sums[half][0]); half ^= 1
#define ANY_ORDER(length) _Pragma("unroll 1") for (int slot = THREAD; slot < length; slot += WIDTH)
// Every thread takes every turn, since all must meet at a prefix sum's barrier.
#define IN_ORDER(length) _Pragma("unroll 1") for (int slot = THREAD; slot - THREAD < length; slot += WIDTH)

DEVICE unsigned inclusive_warp_sum(bool flag) {
  return count_ones(__ballot_sync(ALL_LANES, flag) << (31 - THREAD % 32));
}
template <class T> DEVICE unsigned inclusive_warp_sum(T value) {
  unsigned sum = value;
  for (int distance = 1; distance < 32; distance *= 2) {
    const unsigned earlier = __shfl_up_sync(ALL_LANES, sum, distance);
    if (THREAD % 32 >= distance) sum += earlier;
  }
  return sum;
}
DEVICE unsigned warp_sum(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(ALL_LANES, value);
#else
  return __shfl_sync(ALL_LANES, inclusive_warp_sum(value), 31);
#endif
}
DEVICE void offer(unsigned *by_warp, unsigned sum) {
  if (THREAD % 32 == 31) by_warp[THREAD / 32] = sum;
}
DEVICE unsigned collect(const unsigned *by_warp, int warps) {
  unsigned sum = 0;
  for (int warp = 0; warp < WARPS; warp++) sum += warp < warps ? by_warp[warp] : 0;
  return sum;
}
template <class T> DEVICE unsigned prefix_sum(T value, unsigned &total, unsigned *by_warp) {
  const unsigned within_warp = inclusive_warp_sum(value);
  offer(by_warp, within_warp);
  BARRIER;
  const unsigned earlier = total + collect(by_warp, THREAD / 32) + within_warp - value;
  total += collect(by_warp, WARPS);
  return earlier;
}

#endif

// The entry point. PARAMETERS declares a pointer for each of NAMES.

DEVICE void one_run(unsigned long long run, unsigned char *shared, PARAMETERS);
#define SHARED_WORDS (SHARED_BYTES / 4 + 1)

#if defined(__CUDACC__) && WIDTH == 1
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) ensemble(int runs, PARAMETERS) {
  unsigned own[SHARED_WORDS];
  const int run = blockIdx.x * BLOCK_THREADS + threadIdx.x;
  if (run < runs) one_run(run, (unsigned char *)own, NAMES);
}
#elif defined(__CUDACC__)
extern "C" __global__ void __launch_bounds__(WIDTH, RESIDENT_BLOCKS) ensemble(int runs, PARAMETERS) {
  extern __shared__ unsigned shared[];
  one_run(blockIdx.x, (unsigned char *)shared, NAMES);
}
#elif WIDTH == 1
extern "C" void ensemble(int runs, PARAMETERS) {
  unsigned shared[SHARED_WORDS];
  for (int run = 0; run < runs; run++) one_run(run, (unsigned char *)shared, NAMES);
}
#else
extern "C" void ensemble(int runs, PARAMETERS) {
  static pthread_mutex_t one_block = PTHREAD_MUTEX_INITIALIZER;
  static unsigned shared[SHARED_WORDS];
  pthread_mutex_lock(&one_block);
  pthread_barrier_init(&block_barrier, 0, WIDTH);
  for (auto &barrier : warp_barriers) pthread_barrier_init(&barrier, 0, 32);
  for (int run = 0; run < runs; run++) {
    std::thread threads[WIDTH];
    for (int number = 0; number < WIDTH; number++)
      threads[number] = std::thread([=] { threadIdx.x = number; one_run(run, (unsigned char *)shared, NAMES); });
    for (auto &thread : threads) thread.join();
  }
  pthread_barrier_destroy(&block_barrier);
  for (auto &barrier : warp_barriers) pthread_barrier_destroy(&barrier);
  pthread_mutex_unlock(&one_block);
}
#endif
