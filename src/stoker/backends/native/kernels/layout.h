// What follows from a Layout.
#pragma once

#include "vector.h"

// For sub-blocks and stretches, whose length is 16 or 32. It spares a division.
INLINE int count_in(int inputs, int length) { return inputs >> (length == BLOCK ? 5 : 4); }

INLINE bool fills_bytes(const Layout *layout) { return layout->zero == WEIGHT_ZERO; }

// A stretch is the inputs whose products are summed before a scale is applied.
INLINE int stretch_of(const Layout *layout) { return fills_bytes(layout) ? 16 : layout->sub_block; }

// What so many inputs take of a panel.
INLINE ptrdiff_t packed_bytes(const Layout *layout, int inputs) {
  int scale_bytes = count_in(inputs, layout->sub_block) * (layout->scaling == HALVES ? 2 : 1);
  if (layout->scaling == MULTIPLES) scale_bytes += inputs / SUPER_BLOCK * 2;
  return (ptrdiff_t)PANEL * (scale_bytes * (1 + layout->has_minimums) + inputs / 8 * layout->bits);
}

INLINE SuperBlock *super_block_at(BlockRows rows, int input, int row) {
  return rows.super_blocks + (ptrdiff_t)(input / SUPER_BLOCK) * rows.capacity + row;
}
