// Arithmetic on vectors whose results do not depend on how wide a vector is.
//
// Floats are summed in GROUP lanes, which are then folded in half until one is left. A group is one
// to four vectors, so every instruction set adds in the same order. The compiler may not fuse or
// reorder anything (-ffp-contract=off).
#pragma once

#include "isa/layer.h"

enum { GROUP = 16, GROUP_VECTORS = GROUP / LANES };
#define LOG2_E 1.44269504f
#define NEGATIVE_INFINITY (-__builtin_inff())

// Adding this leaves a float's nearest integer in the low bits of the sum.
#define ROUNDER 0x1.8p23f

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }
INLINE int round_up(int a, int step) { return divide_up(a, step) * step; }

// Where a part begins, if `count` things are cut into nearly equal `parts`.
INLINE int share(int part, int parts, int count) { return (int)((int64_t)part * count / parts); }

INLINE float *row_of(Rows rows, int row) { return rows.data + row * rows.stride; }

INLINE Floats splat(float x) { return x - (Floats){0}; }

INLINE Floats load(const void *source) {
  Floats v;
  memcpy(&v, source, sizeof v);
  return v;
}

INLINE void store(float *target, Floats v) { memcpy(target, &v, sizeof v); }

INLINE Words splat_word(const void *source) {
  uint32_t word;
  memcpy(&word, source, sizeof word);
  return word + (Words){0};
}

INLINE Floats to_floats(Words v) { return __builtin_convertvector((Ints)v, Floats); }

INLINE Words add_shorts(Words a, Words b) { return (Words)((Halves)a + (Halves)b); }

// Only the low 16 bits of each lane are meaningful.
INLINE Ints round_scaled(Floats v, float factor) {
  return (Ints)multiply_add(v, splat(factor), splat(ROUNDER));
}

// As integers, magnitudes keep their order, and a NaN is larger than any of them.
INLINE Ints magnitude(Floats v) { return (Ints)v & INT32_MAX; }

// Lane i of the result is the sum of the group's lanes that equal i modulo 4.
INLINE Floats fold_to_four(Floats group[GROUP_VECTORS]) {
  if (GROUP_VECTORS == 4)
    UNROLLED (i, 2) group[i] += group[GROUP_VECTORS / 2 + i];
  Floats v = GROUP_VECTORS == 1 ? group[0] : group[0] + group[1];
  if (LANES > 8) v += swap_lanes(v, 8);
  if (LANES > 4) v += swap_lanes(v, 4);
  return v;
}

INLINE float total(Floats group[GROUP_VECTORS]) {
  Floats v = fold_to_four(group);
  v += swap_lanes(v, 2);
  return v[0] + v[1];
}

INLINE float largest(Floats v) {
  UNROLLED (i, __builtin_ctz(LANES)) v = max_floats(v, swap_lanes(v, 1 << i));
  return v[0];
}

INLINE float largest_magnitude(Ints v) {
  UNROLLED (i, __builtin_ctz(LANES)) v = max_ints(v, (Ints)swap_lanes((Floats)v, 1 << i));
  return ((Floats)v)[0];
}

INLINE float dot(const float *a, const float *b, int count) {
  Floats sums[GROUP_VECTORS] = {0};
  for (int i = 0; i < count; i += GROUP)
    UNROLLED (v, GROUP_VECTORS)
      sums[v] = multiply_add(load(a + i + v * LANES), load(b + i + v * LANES), sums[v]);
  return total(sums);
}

// For x up to 127. It is exactly 1 at 0, exactly 0 from -127 down, and within 3e-7 of the truth.
INLINE Floats power_of_two(Floats x) {
  x = max_floats(splat(-127), x);
  Floats rounded = x + (ROUNDER + 127), fraction = x - (rounded - (ROUNDER + 127));
  const float terms[] = {9.6715375e-3f, 5.5507337e-2f, 0.24022242f, 0.69314698f, 1};
  Floats sum = splat(1.3264727e-3f);
  UNROLLED (i, 5) sum = multiply_add(sum, fraction, splat(terms[i]));
  return sum * (Floats)((Words)rounded << 23);
}
