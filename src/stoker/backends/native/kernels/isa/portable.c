// Any little-endian processor. The compiler maps these vectors to whatever it has.
#define LANES 4
enum { TILE_ROWS = 2, TILE_COLUMNS = 16, UNROLL = 1, SHORT_SUMS = 1, WEIGHT_OFFSET = 128 };

#include "layer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bytes are addressed within words");

typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(4 * LANES)));

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  UNROLLED (i, LANES) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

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
