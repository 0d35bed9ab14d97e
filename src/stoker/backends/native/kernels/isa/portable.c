// Any little-endian processor. The compiler maps these vectors to whatever it has.
#define LANES 4
enum { TILE_ROWS = 2, TILE_COLUMNS = 16, UNROLL = 1, SHORT_SUMS = 1, SIGNED_WEIGHTS = 0 };

#include "layer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bytes are addressed within words");

typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));

#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  UNROLLED (i, LANES) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}
#else
// Without the instruction, the C library's is slow, and not every one rounds correctly. In doubles
// the product is exact. An inexact sum is made odd, so that rounding it again is like rounding once
// (Boldo and Melquiond, 2008).
static NOINLINE Floats emulate_multiply_add(Floats a, Floats b, Floats c) {
  typedef double Doubles __attribute__((vector_size(16)));
  typedef uint64_t Bits __attribute__((vector_size(16)));
  UNROLLED (half, 2) {
    const int i = 2 * half;
    Doubles product = (Doubles){a[i], a[i + 1]} * (Doubles){b[i], b[i + 1]};
    Doubles addend = {c[i], c[i + 1]}, sum = product + addend, added = sum - product;
    Doubles error = (product - (sum - added)) + (addend - added);
    Bits inexact = (Bits)((Doubles)((Bits)error & INT64_MAX) > 0) >> 63;
    Bits overshot = ((Bits)error ^ (Bits)sum) >> 63 & inexact;
    Doubles odd = (Doubles)(((Bits)sum - overshot) | inexact);
    c[i] = (float)odd[0], c[i + 1] = (float)odd[1];
  }
  return c;
}

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return emulate_multiply_add(a, b, c); }
#endif

INLINE Ints choose(Ints mask, Ints a, Ints b) { return (a & mask) | (b & ~mask); }
INLINE Floats max_floats(Floats a, Floats b) { return (Floats)choose(a > b, (Ints)a, (Ints)b); }
INLINE Ints max_ints(Ints a, Ints b) { return choose(a > b, a, b); }

INLINE Floats swap_lanes(Floats v, int distance) {
  return (Floats){v[distance], v[1 ^ distance], v[2 ^ distance], v[3 ^ distance]};
}

INLINE void store_bytes(int8_t *target, Ints v) {
  UNROLLED (i, LANES) target[i] = (int8_t)v[i];
}

INLINE void store_shorts(int16_t *target, Ints v) {
  UNROLLED (i, LANES) target[i] = (int16_t)v[i];
}

INLINE Words load_byte_pairs(const uint8_t *source) {
  int8_t __attribute__((vector_size(2 * LANES))) bytes;
  memcpy(&bytes, source, sizeof bytes);
  return (Words) __builtin_convertvector(bytes, Shorts);
}

INLINE Ints load_bytes(const uint8_t *source) {
  const int8_t *bytes = (const int8_t *)source;
  return (Ints){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE Floats load_halves(const uint8_t *source) {
  uint16_t __attribute__((vector_size(2 * LANES))) halves;
  memcpy(&halves, source, sizeof halves);
  const Ints bits = __builtin_convertvector(halves, Ints), size = bits & 0x7FFF;
  const Floats subnormal = __builtin_convertvector(size, Floats) * 0x1p-24f;
  const Ints normal = (size << 13) + ((127 - 15) << 23);
  return (Floats)((Words)choose(size < 0x400, (Ints)subnormal, normal) | (Words)(bits ^ size)
                                                                             << 16);
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  uint8_t bytes[sizeof indices];
  memcpy(bytes, &indices, sizeof bytes);
  UNROLLED (i, 4 * LANES) bytes[i] = table[bytes[i]];
  memcpy(&indices, bytes, sizeof bytes);
  return indices;
}

INLINE Words dot_shorts(Words sums, Words a, Words b) {
  Ints low = ((Ints)(a << 16) >> 16) * ((Ints)(b << 16) >> 16);
  Ints high = ((Ints)a >> 16) * ((Ints)b >> 16);
  return sums + (Words)low + (Words)high;
}

INLINE Words dot_bytes(Words sums, Words weights, Words inputs) {
  Halves low = ((Halves)weights & 0xFF) * (Halves)((Shorts)((Halves)inputs << 8) >> 8);
  Halves high = ((Halves)weights >> 8) * (Halves)((Shorts)inputs >> 8);
  return (Words)((Halves)sums + low + high);
}

#include "../kernels.h"

const Kernels portable_kernels = {plan_stage, run_tasks};
