// Some rows of activations times one super-block, added to their totals.
//
// Multiplications are what limits a processor here, so there are two ways to apply a sub-block's
// scale. A whole multiple rides in the multiplication that widens the sums, and floats are needed
// only once for the super-block. Any other scale takes a float step for each stretch, and then it
// is the activations' multiple that rides along.
#pragma once

#include "unpack.h"

typedef Floats Totals[TILE_VECTORS];

enum { BLOCK_PREFETCH_BYTES = 4096 };

typedef struct {
  const SuperBlock *x;      // One for each row.
  const Unpacked *weights;  // One for each panel.
  Totals *totals;           // One for each row.
  int stretches;
  int scale_shift;  // From a stretch's index to its sub-block's.
  const Layout *layout;
  // If set, the tile is one row by one panel. These are its codes, and `weights` has only scales.
  const uint8_t *packed;
} BlockTile;

// A vector of the tile's columns, from a line of its first panel.
INLINE Floats columns_of(const void *line, int v) {
  const int panel = v * LANES / PANEL, column = v * LANES % PANEL;
  return load((const uint8_t *)line + panel * (int)sizeof(Unpacked) + 4 * column);
}

INLINE Operands operands_of(const void *in_first_row, const void *in_first_panel) {
  return (Operands){in_first_row, in_first_panel, sizeof(SuperBlock), sizeof(Unpacked), {0}};
}

// The short sums of a large tile need all the registers.
INLINE void keep_the_rest_in_memory(int rows) {
  if (rows > 2) __asm__ volatile("" : : : "memory");
}

// `offset` says whether the layout's zero has to be taken off the codes.
INLINE void sum_unpacked(int rows, int length, bool offset, BlockTile tile, ptrdiff_t index,
                         Sums sums) {
  const int next_tile = rows * (int)sizeof(SuperBlock), part = next_tile * length / SUPER_BLOCK;
  if (rows > 4) prefetch((const uint8_t *)tile.x, next_tile + index * part, part);
  keep_the_rest_in_memory(rows);

  Operands at =
      operands_of(tile.x->values + index * length, tile.weights->codes[index * length / 4]);
  Words columns[TILE_VECTORS];
  UNROLLED (v, TILE_VECTORS) columns[v] = (Words)columns_of(at.panels, v);
  UNROLLED (r, rows) {
    const Words word = splat_word(at.rows + r * at.row_stride);
    const Words start = splat_word(tile.x[r].starts[index]);
    UNROLLED (v, TILE_VECTORS)
      if (!offset)
        sums[r][v] = multiply_bytes(columns[v], word);
      else if (SHORT_SUMS)
        sums[r][v] = add_shorts(multiply_bytes(columns[v], word), start);
      else
        sums[r][v] = dot_bytes(multiply_shorts(start, 0x00010001 + (Words){0}), columns[v], word);
  }
  at.rows += 4;
  at.panels += LINE;
  multiply_words((Shape){FOUR_BYTES, rows, TILE_VECTORS, 0}, sums, &at, length / 4 - 1);
  keep_the_rest_in_memory(rows);
}

INLINE void sum_packed(Packing packing, int length, bool offset, BlockTile tile, ptrdiff_t index,
                       Sums sums) {
  const int bytes = PANEL * length * packing.bits / 8;
  prefetch(tile.packed, BLOCK_PREFETCH_BYTES + index * bytes, bytes);

  const uint8_t *lines = tile.packed + (length == BLOCK ? index : index >> 1) * packing.bits * LINE;
  const int first_word = (int)(index * length / 4) & (BLOCK_WORDS - 1);
  const Words start = offset ? splat_word(tile.x->starts[index]) : (Words){0};
  UNROLLED (v, PANEL_VECTORS)
    sums[0][v] = offset && !SHORT_SUMS ? multiply_shorts(start, 0x00010001 + (Words){0}) : start;
  UNROLLED (w, length / 4) {
    const Words word = splat_word(tile.x->values + index * length + 4 * w);
    UNROLLED (v, PANEL_VECTORS) {
      const Words codes = unpack_word(packing, tile.layout, lines + 4 * v * LANES, first_word + w);
      sums[0][v] = dot_bytes(sums[0][v], codes, word);
    }
  }
}

INLINE int vectors_of(Packing packing) { return packing.bits ? PANEL_VECTORS : TILE_VECTORS; }

INLINE void sum_stretch(int rows, Packing packing, int length, bool offset, BlockTile tile,
                        ptrdiff_t index, Sums sums) {
  if (packing.bits)
    sum_packed(packing, length, offset, tile, index, sums);
  else
    sum_unpacked(rows, length, offset, tile, index, sums);
}

INLINE void add_super_block(int rows, int vectors, BlockTile tile, Sums products,
                            Sums of_minimums) {
  UNROLLED (v, vectors) {
    const Floats unit = columns_of(tile.weights->unit, v);
    UNROLLED (r, rows) {
      Floats value = to_floats(products[r][v]) * unit;
      if (of_minimums)
        value = multiply_add(to_floats(of_minimums[r][v]),
                             columns_of(tile.weights->minimum_unit, v), value);
      tile.totals[r][v] =
          multiply_add(value, splat(tile.x[r].float_multiples[0]), tile.totals[r][v]);
    }
  }
}

INLINE void scale_by_multiples(int rows, Packing packing, int length, bool offset, BlockTile tile) {
  const int vectors = vectors_of(packing);
  const Shape pairs = {TWO_SHORTS, rows, vectors, .prefetches = 0};
  Sums products, sums;
  clear_tile(pairs, products);
  _Pragma("GCC unroll 1") for (ptrdiff_t i = 0; i < SUPER_BLOCK / length; i++) {
    leave_in_memory(pairs, products);
    sum_stretch(rows, packing, length, offset, tile, i, sums);
    leave_in_memory(pairs, products);
    const uint32_t *line = tile.weights->multiples[length == BLOCK ? i : i >> tile.scale_shift];
    Words multiples[TILE_VECTORS];
    UNROLLED (v, vectors) multiples[v] = (Words)columns_of(line, v);
    UNROLLED (r, rows)
      UNROLLED (v, vectors)
        products[r][v] +=
            SHORT_SUMS ? multiply_shorts(sums[r][v], multiples[v]) : sums[r][v] * multiples[v];
  }
  leave_in_memory(pairs, products);
  if (!tile.layout->has_minimums) {
    add_super_block(rows, vectors, tile, products, NULL);
    return;
  }
  Operands at = operands_of(tile.x->sums, tile.weights->minimum_pairs);
  clear_tile(pairs, sums);
  multiply_words(pairs, sums, &at, SUPER_BLOCK / length / 2);
  keep_the_rest_in_memory(rows);
  add_super_block(rows, vectors, tile, products, sums);
}

INLINE void add_minimums(int rows, int vectors, int length, BlockTile tile) {
  for (int i = 0; i < tile.stretches; i++)
    UNROLLED (r, rows) {
      const float sum = tile.x[r].sums[i] * tile.x[r].float_multiples[i * length / BLOCK];
      UNROLLED (v, vectors)
        tile.totals[r][v] =
            multiply_add(splat(sum), columns_of(tile.weights->minimums[i], v), tile.totals[r][v]);
    }
}

INLINE void scale_by_floats(int rows, Packing packing, int length, bool offset, BlockTile tile) {
  const int vectors = vectors_of(packing);
  _Pragma("GCC unroll 1") for (ptrdiff_t i = 0; i < tile.stretches; i++) {
    Sums sums;
    sum_stretch(rows, packing, length, offset, tile, i, sums);
    const ptrdiff_t block = length == BLOCK ? i : i >> 1;
    const float *line = tile.weights->scales[length == BLOCK ? i : i >> tile.scale_shift];
    Floats scales[TILE_VECTORS];
    UNROLLED (v, vectors) scales[v] = columns_of(line, v);
    UNROLLED (r, rows) {
      const Words multiple = splat_word(tile.x[r].multiples[block]);
      const float float_multiple = tile.x[r].float_multiples[block];
      UNROLLED (v, vectors) {
        // Both round the same integer once.
        const Floats value = SHORT_SUMS ? to_floats(multiply_shorts(sums[r][v], multiple))
                                        : to_floats(sums[r][v]) * float_multiple;
        tile.totals[r][v] = multiply_add(value, scales[v], tile.totals[r][v]);
      }
    }
  }
  if (tile.layout->has_minimums) add_minimums(rows, vectors, length, tile);
}

typedef void MultiplyTile(int rows, const BlockTile *tile);

// Each is a function of its own, so that nothing else competes for its registers.
#define DEFINE_TILE(name, scale, length, offset)                           \
  INLINE void name##_of(int rows, BlockTile tile, Packing packing) {       \
    scale(rows, packing, length, (offset) && !SIGNED_WEIGHTS, tile);       \
  }                                                                        \
  static NOINLINE void name(int rows, const BlockTile *tile) {             \
    if (tile->packed)                                                      \
      WITH_CONSTANT_PACKING(tile->layout, name##_of, 1, *tile);            \
    else                                                                   \
      WITH_CONSTANT_ROWS(rows, TILE_ROWS, name##_of, *tile, (Packing){0}); \
  }

DEFINE_TILE(multiples_16, scale_by_multiples, 16, true)
DEFINE_TILE(multiples_32, scale_by_multiples, 32, true)
DEFINE_TILE(multiples_32_from_zero, scale_by_multiples, 32, false)
DEFINE_TILE(floats_16, scale_by_floats, 16, true)
DEFINE_TILE(floats_32, scale_by_floats, 32, true)

INLINE MultiplyTile *tile_for(const Layout *layout) {
  const bool whole_blocks = stretch_of(layout) == BLOCK;
  if (layout->scaling != MULTIPLES) return whole_blocks ? floats_32 : floats_16;
  if (!whole_blocks) return multiples_16;
  return layout->zero ? multiples_32 : multiples_32_from_zero;
}
