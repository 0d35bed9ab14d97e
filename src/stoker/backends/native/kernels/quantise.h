// Floats to bytes, with one scale for a whole row, such that no sum in a product can overflow.
//
// The 32 values that share a 16-bit sum have a length of at most 181, in activations and weights
// alike. By Cauchy-Schwarz, their dot product is then at most 32,761. On the way there the sum may
// wrap, which does no harm. But AVX2 saturates as it adds two neighbours' products, with weights of
// up to 255, so neighbouring activations also add up to at most 128.
#pragma once

#include "vector.h"

// Both limits leave room for rounding each value by a half.
#define LONGEST_LANE (181 - 2.84f)
#define LARGEST_BYTE 127.f
// Below this, squares lose their precision.
#define SMALLEST_PEAK 1e-15f

// NaN if any value is, so that a fault shows in the logits instead of being rounded away.
INLINE float peak_of(const float *x, int count) {
  Ints peak = magnitude(splat(SMALLEST_PEAK));
  for (int i = 0; i < count; i += LANES) peak = max_ints(peak, magnitude(load(x + i)));
  return largest_magnitude(peak);
}

// Lanes 0 and 1 hold the sum over the group's even pairs, and lanes 2 and 3 that over its odd ones.
INLINE Floats fold_to_pairs(Floats group[GROUP_VECTORS]) {
  Floats v = fold_to_four(group);
  return v + swap_lanes(v, 1);
}

INLINE float row_scale(const float *x, int width, bool as_weights) {
  Ints peak = magnitude(splat(SMALLEST_PEAK)), pair_peak = peak, longest = {0};
  for (int run = 0; run < width; run += RUN) {
    Floats squares[GROUP_VECTORS] = {0};
    UNROLLED (i, RUN / LANES) {
      Floats v = load(x + run + i * LANES);
      peak = max_ints(peak, magnitude(v));
      pair_peak = max_ints(pair_peak, magnitude(v + swap_lanes(v, 1)));
      squares[i % GROUP_VECTORS] = multiply_add(v, v, squares[i % GROUP_VECTORS]);
    }
    longest = max_ints(longest, magnitude(fold_to_pairs(squares)));
  }
  float by_peak = largest_magnitude(as_weights ? peak : max_ints(peak, pair_peak)) / LARGEST_BYTE;
  float by_length = __builtin_sqrtf(largest_magnitude(longest)) / LONGEST_LANE;
  return by_peak > by_length ? by_peak : by_length;
}

// From the lanes' sums of some values, it writes what takes the weights' `zero` off each of the two
// 16-bit sums of products. Returns the sum of all the values.
INLINE int write_starts(int16_t starts[2], Words sums, int zero) {
  UNROLLED (i, __builtin_ctz(LANES))
    if (i != 1) sums += (Words)swap_lanes((Floats)sums, 1 << i);
  UNROLLED (half, 2) starts[half] = (int16_t)(-zero * (int16_t)sums[2 * half]);
  return (int16_t)sums[0] + (int16_t)sums[2];
}

static void quantise(const Quantise *op, int row) {
  const int width = op->x.width;
  const float *x = row_of(op->x, row);
  const size_t stride = sizeof(QuantisedRow) + (size_t)width / RUN * sizeof(Run);
  QuantisedRow *y = (QuantisedRow *)(op->y + (size_t)row * stride);
  y->scale = row_scale(x, width, op->as_weights);
  const float factor = 1 / y->scale;
  int32_t sum = 0;
  for (Run *run = y->runs; run < y->runs + width / RUN; run++, x += RUN) {
    Words sums = {0};
    UNROLLED (i, RUN / LANES) {
      Ints rounded = round_scaled(load(x + i * LANES), factor);
      store_bytes(run->values + i * LANES, rounded);
      sums += (Words)rounded;
    }
    sum += write_starts(run->start, sums, WEIGHT_ZERO);
  }
  y->sum = sum;
}

// Two rows of this length have a dot product within 32 bits, with room to round 2 ^ 21 values.
#define LONGEST_SHORT_ROW 45000.f

static void quantise_shorts(const QuantiseShorts *op, int row) {
  const int width = op->x.width;
  const float *x = row_of(op->x, row);
  const size_t stride = sizeof(ShortRow) + (size_t)width * sizeof(int16_t);
  ShortRow *y = (ShortRow *)(op->y + (size_t)row * stride);
  const float by_length = __builtin_sqrtf(dot(x, x, width)) / LONGEST_SHORT_ROW;
  const float by_peak = peak_of(x, width) / (float)INT16_MAX;
  y->scale = by_length > by_peak ? by_length : by_peak;
  const float factor = 1 / y->scale;
  for (int i = 0; i < width; i += LANES)
    store_shorts(y->values + i, round_scaled(load(x + i), factor));
}
