// Included before each source, this has SIMDe stand in for AVX-512 and both kinds of VNNI.
#define SIMULATED
#include <immintrin.h>
#include <simde/x86/avx512.h>

#define __m512i simde__m512i
#define _mm512_broadcast_i32x4 simde_mm512_broadcast_i32x4
#define _mm512_cvtepi8_epi16 simde_mm512_cvtepi8_epi16
#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32
#define _mm512_dpwssd_epi32 simde_mm512_dpwssd_epi32
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_max_epi32 simde_mm512_max_epi32
#define _mm512_max_ps simde_mm512_max_ps
#define _mm512_permutexvar_ps simde_mm512_permutexvar_ps
#define _mm512_shuffle_epi8 simde_mm512_shuffle_epi8
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

// SIMDe lacks these two, so each is done in halves.
#define IN_HALVES(convert, low, high)                                         \
  simde_mm512_inserti64x4(simde_mm512_castsi256_si512((__m256i)convert(low)), \
                          (__m256i)convert(high), 1)
#define _mm512_cvtepi8_epi32(v) IN_HALVES(_mm256_cvtepi8_epi32, v, _mm_srli_si128(v, 8))
#define _mm512_cvtph_ps(v) \
  ((Floats)IN_HALVES(_mm256_cvtph_ps, _mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1)))
