// What an instruction set supplies, so that ../kernels.h can be compiled for it.
//
// Before this file, it defines:
//   LANES            32-bit lanes in a vector: 4, 8 or 16
//   TILE_ROWS        rows, up to 6, and
//   TILE_COLUMNS     columns, 16 or 64, whose sums fit its registers
//   UNROLL           words that one turn of the inner loop takes: 1, 2, 4 or 8
//   SHORT_SUMS       whether `dot_bytes` sums in 16 bits
//   SIGNED_WEIGHTS   whether `dot_bytes` takes WEIGHT_ZERO off each weight itself
//   BARE_PRODUCTS    only if multiplying is quicker without adding
// After this file, it defines the functions below. Each has exactly one right result.
#pragma once

#include <string.h>

#include "../ops.h"

#ifdef SIMULATED  // It would take minutes to compile.
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define NOINLINE __attribute__((noinline))
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));  // Arithmetic on these wraps.
typedef uint16_t Halves __attribute__((vector_size(4 * LANES)));

// a * b + c, rounded once.
INLINE Floats multiply_add(Floats a, Floats b, Floats c);

// a > b ? a : b, so a NaN in `b` comes through.
INLINE Floats max_floats(Floats a, Floats b);
INLINE Ints max_ints(Ints a, Ints b);

// Lane i takes lane i ^ distance. The distance is a constant power of two, less than LANES.
INLINE Floats swap_lanes(Floats v, int distance);

// These store each lane's low bits.
INLINE void store_bytes(int8_t *target, Ints v);
INLINE void store_shorts(int16_t *target, Ints v);

// Two signed bytes for each lane, widened to two 16-bit halves.
INLINE Words load_byte_pairs(const uint8_t *source);

// One signed byte for each lane, or one 16-bit float, which is finite.
INLINE Ints load_bytes(const uint8_t *source);
INLINE Floats load_halves(const uint8_t *source);

// Each byte, which is less than 16, becomes the table's entry at that index.
INLINE Words look_up(const uint8_t table[16], Words indices);

// Adds to each lane the products of its two signed 16-bit halves of `a` and `b`.
INLINE Words dot_shorts(Words sums, Words a, Words b);

// Adds to each lane the products of its four unsigned `weights` and signed `inputs`. With
// SHORT_SUMS, each 16-bit half of a lane takes the two products that lie in it.
INLINE Words dot_bytes(Words sums, Words weights, Words inputs);

// The same, with nothing to add to.
#ifdef BARE_PRODUCTS
INLINE Words multiply_shorts(Words a, Words b);
INLINE Words multiply_bytes(Words weights, Words inputs);
#else
INLINE Words multiply_shorts(Words a, Words b) { return dot_shorts((Words){0}, a, b); }
INLINE Words multiply_bytes(Words weights, Words inputs) {
  return dot_bytes((Words){0}, weights, inputs);
}
#endif
