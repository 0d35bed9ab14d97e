// The Walsh-Hadamard transform, which spreads an outlier over a whole block before quantising.
#pragma once

#include "vector.h"

INLINE Floats transform_lanes(Floats v) {
  UNROLLED (level, __builtin_ctz(LANES)) {
    Floats signs;
    UNROLLED (lane, LANES) signs[lane] = lane >> level & 1 ? -1 : 1;
    v = multiply_add(v, signs, swap_lanes(v, 1 << level));
  }
  return v;
}

// Takes 2 ^ `levels` vectors that lie `distance` apart through that many levels, in registers.
INLINE void transform_pass(float *x, int width, int distance, int levels, bool with_lanes) {
  const int count = 1 << levels;
  for (float *block = x; block < x + width; block += count * distance)
    for (float *first = block; first < block + distance; first += LANES) {
      Floats v[8];
      UNROLLED (i, count) {
        v[i] = load(first + i * distance);
        if (with_lanes) v[i] = transform_lanes(v[i]);
      }
      UNROLLED (level, levels)
        UNROLLED (i, count) {
          if (i >> level & 1) continue;
          Floats low = v[i], high = v[i + (1 << level)];
          v[i] = low + high;
          v[i + (1 << level)] = low - high;
        }
      UNROLLED (i, count) store(first + i * distance, v[i]);
    }
}

// In place, and not normalised: applied twice, it multiplies by the size of a block.
static void hadamard(const Hadamard *op, int row) {
  float *x = row_of(op->x, row);
  const int width = op->x.width, block = op->block;
  int done = block >= 8 * LANES ? 8 * LANES : HEAD_ALIGNMENT;
  if (done == 8 * LANES)
    transform_pass(x, width, LANES, 3, true);
  else
    transform_pass(x, width, LANES, __builtin_ctz(HEAD_ALIGNMENT / LANES), true);
  for (; 8 * done <= block; done *= 8) transform_pass(x, width, done, 3, false);
  if (4 * done == block) transform_pass(x, width, done, 2, false);
  if (2 * done == block) transform_pass(x, width, done, 1, false);
}
