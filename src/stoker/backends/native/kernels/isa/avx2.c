// x86-64 with AVX2 and FMA: Intel since Haswell, AMD since Zen.
#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

#define LANES 8
#define BARE_PRODUCTS
enum { TILE_ROWS = 6, TILE_COLUMNS = 16, UNROLL = 4, SHORT_SUMS = 1, SIGNED_WEIGHTS = 0 };

BEGIN_TARGET("avx2,fma,f16c")
#include "ymm.h"

// A tile takes all 16 registers. Given intrinsics, compilers reorder them until sums spill.
#define IN_ORDER(instruction, a, b)                                            \
  Words result;                                                                \
  __asm__ volatile(instruction " %2, %1, %0" : "=x"(result) : "x"(a), "x"(b)); \
  return result

#define MULTIPLY_ADD(multiply, add, sums, a, b)               \
  Words products;                                             \
  __asm__ volatile(multiply " %3, %2, %1\n" add " %1, %0, %0" \
                   : "+x"(sums), "=&x"(products)              \
                   : "x"(a), "x"(b));                         \
  return sums

INLINE Words multiply_shorts(Words a, Words b) { IN_ORDER("vpmaddwd", a, b); }
INLINE Words multiply_bytes(Words weights, Words inputs) {
  IN_ORDER("vpmaddubsw", weights, inputs);
}

INLINE Words dot_shorts(Words sums, Words a, Words b) {
  MULTIPLY_ADD("vpmaddwd", "vpaddd", sums, a, b);
}

INLINE Words dot_bytes(Words sums, Words weights, Words inputs) {
  MULTIPLY_ADD("vpmaddubsw", "vpaddw", sums, weights, inputs);
}

#include "../kernels.h"
END_TARGET

const Kernels avx2_kernels = {plan_stage, run_tasks};
#endif
