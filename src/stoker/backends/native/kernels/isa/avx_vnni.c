// x86-64 with VNNI on 256 bits: Intel since Alder Lake.
#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

#define LANES 8
enum { TILE_ROWS = 6, TILE_COLUMNS = 16, UNROLL = 4, SHORT_SUMS = 0, SIGNED_WEIGHTS = 0 };

BEGIN_TARGET("avx2,fma,f16c,avxvnni")
#include "ymm.h"

INLINE Words dot_shorts(Words sums, Words a, Words b) {
  return in_register(_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b));
}

INLINE Words dot_bytes(Words sums, Words weights, Words inputs) {
  return in_register(_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)inputs));
}

#include "../kernels.h"
END_TARGET

const Kernels avx_vnni_kernels = {plan_stage, run_tasks};
#endif
