// What AVX2 and AVX-VNNI have in common: all but the dot products.
#pragma once

#include "layer.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats max_floats(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Ints max_ints(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE Floats swap_lanes(Floats v, int distance) {
  if (distance == 1) return _mm256_permute_ps(v, 0xB1);
  if (distance == 2) return _mm256_permute_ps(v, 0x4E);
  return _mm256_permute2f128_ps(v, v, 1);
}

INLINE void store_bytes(int8_t *target, Ints v) {
  __m256i gathered = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
  __m128i low = _mm256_castsi256_si128(gathered), high = _mm256_extracti128_si256(gathered, 1);
  __m128i both = _mm_unpacklo_epi32(low, high);
  memcpy(target, &both, LANES);
}

INLINE void store_shorts(int16_t *target, Ints v) {
  __m256i gathered = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(0x0D0C090805040100));
  __m128i both = _mm256_castsi256_si128(_mm256_permute4x64_epi64(gathered, 0x08));
  _mm_storeu_si128((__m128i *)target, both);
}

INLINE Words load_byte_pairs(const uint8_t *source) {
  return (Words)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)source));
}

INLINE Ints load_bytes(const uint8_t *source) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)source));
}

INLINE Floats load_halves(const uint8_t *source) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)source));
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
  return (Words)_mm256_shuffle_epi8(both, (__m256i)indices);
}

// Left alone, a compiler regroups a chain of integer sums until they no longer fit the registers.
INLINE Words in_register(__m256i v) {
  __asm__("" : "+x"(v));
  return (Words)v;
}
