// The inner loop of every product: some rows times some columns of panels, summed in registers.
#pragma once

#include "vector.h"

enum { CACHE_LINE = 64, MOST_ROWS = 6, TILE_VECTORS = TILE_COLUMNS / LANES };

// What a 32-bit word of a row holds, and what it meets in each column of a panel.
typedef enum {
  FOUR_BYTES,   // Four bytes.
  TWO_SHORTS,   // Two bytes.
  WIDE_SHORTS,  // Two shorts.
  ONE_FLOAT,    // One float.
} Format;

typedef Words Sums[MOST_ROWS][TILE_VECTORS];

// All of it is constant wherever `multiply_tile` is inlined, so the sums get registers.
typedef struct {
  Format format;
  int rows, vectors;
  int prefetches;  // How many of `ahead` are used.
} Shape;

typedef struct {
  const uint8_t *rows, *panels;
  ptrdiff_t row_stride, panel_stride;
  ptrdiff_t ahead[2];  // Reading a line of the panels prefetches the lines this far past it.
} Operands;

// Calls `function` with a row count that the compiler knows.
#define WITH_CONSTANT_ROWS(rows, most, function, ...) \
  do {                                                \
    if ((rows) == 1)                                  \
      function(1, __VA_ARGS__);                       \
    else if ((rows) == 2 || (most) == 2)              \
      function(2, __VA_ARGS__);                       \
    else if ((rows) == 3)                             \
      function(3, __VA_ARGS__);                       \
    else if ((rows) == 4)                             \
      function(4, __VA_ARGS__);                       \
    else if ((rows) == 5)                             \
      function(5, __VA_ARGS__);                       \
    else                                              \
      function(6, __VA_ARGS__);                       \
  } while (0)

INLINE int column_bytes(Format format) { return format == TWO_SHORTS ? 2 : 4; }

// The bytes need not exist.
INLINE void prefetch(const uint8_t *base, ptrdiff_t offset, int bytes) {
  for (int line = 0; line < bytes; line += CACHE_LINE)
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)(offset + line)));
}

INLINE void clear_tile(Shape shape, Sums sums) {
  UNROLLED (r, shape.rows)
    UNROLLED (v, shape.vectors) sums[r][v] = (Words){0};
}

// The short sums of a large tile need all the registers.
INLINE void leave_in_memory(Shape shape, Sums sums) {
  if (shape.rows > 2) __asm__ volatile("" : "+m"(*(Sums *)sums) : : "memory");
}

INLINE Words multiply_word(Format format, Words sums, Words columns, Words word) {
  if (format == FOUR_BYTES) return dot_bytes(sums, columns, word);
  if (format != ONE_FLOAT) return dot_shorts(sums, columns, word);
  return (Words)multiply_add((Floats)columns, (Floats)word, (Floats)sums);
}

INLINE void multiply_words(Shape shape, Sums sums, Operands *at, int words) {
  const int width = column_bytes(shape.format), step = PANEL * width;
  UNROLLED (w, words) {
    Words columns[TILE_VECTORS];
    UNROLLED (v, shape.vectors) {
      int panel = v * LANES / PANEL, offset = w * step + v * LANES % PANEL * width;
      const uint8_t *source = at->panels + panel * at->panel_stride + offset;
      columns[v] = shape.format == TWO_SHORTS ? load_byte_pairs(source) : (Words)load(source);
      if (offset % CACHE_LINE == 0)
        UNROLLED (i, shape.prefetches) prefetch(source, at->ahead[i], CACHE_LINE);
    }
    UNROLLED (r, shape.rows) {
      Words word = splat_word(at->rows + r * at->row_stride + 4 * w);
      UNROLLED (v, shape.vectors)
        sums[r][v] = multiply_word(shape.format, sums[r][v], columns[v], word);
    }
  }
  at->rows += words * 4;
  at->panels += words * step;
}

// Of integers, `words` is a multiple of UNROLL.
INLINE void multiply_tile(Shape shape, Sums sums, Operands at, int words) {
  _Pragma("GCC unroll 1") for (; words >= UNROLL; words -= UNROLL)
      multiply_words(shape, sums, &at, UNROLL);
  if (shape.format != ONE_FLOAT) return;
  _Pragma("GCC unroll 1") for (; words > 0; words--) multiply_words(shape, sums, &at, 1);
}
