// x86-64 with AVX-512 and VNNI: Intel's Xeons since Cascade Lake, AMD since Zen 4.
#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

#define LANES 16
enum { TILE_ROWS = 6, TILE_COLUMNS = 64, UNROLL = 4, SHORT_SUMS = 0, SIGNED_WEIGHTS = 0 };

BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512vnni")
#include "layer.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats max_floats(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints max_ints(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }

INLINE Floats swap_lanes(Floats v, int distance) {
  const Ints lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return _mm512_permutexvar_ps((__m512i)(lanes ^ distance), v);
}

INLINE void store_bytes(int8_t *target, Ints v) {
  typedef int8_t Bytes __attribute__((vector_size(LANES)));
  Bytes bytes = __builtin_convertvector(v, Bytes);
  memcpy(target, &bytes, sizeof bytes);
}

INLINE void store_shorts(int16_t *target, Ints v) {
  typedef int16_t Shorts __attribute__((vector_size(2 * LANES)));
  Shorts shorts = __builtin_convertvector(v, Shorts);
  memcpy(target, &shorts, sizeof shorts);
}

INLINE Words load_byte_pairs(const uint8_t *source) {
  return (Words)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)source));
}

INLINE Ints load_bytes(const uint8_t *source) {
  return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)source));
}

INLINE Floats load_halves(const uint8_t *source) {
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)source));
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  __m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
  return (Words)_mm512_shuffle_epi8(all, (__m512i)indices);
}

INLINE Words dot_shorts(Words sums, Words a, Words b) {
  return (Words)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

INLINE Words dot_bytes(Words sums, Words weights, Words inputs) {
  return (Words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs);
}

#include "../kernels.h"
END_TARGET

const Kernels avx512_vnni_kernels = {plan_stage, run_tasks};
#endif
