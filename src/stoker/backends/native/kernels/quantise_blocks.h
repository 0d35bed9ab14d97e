// Floats to bytes, with a scale for each block, such that no sum in a product can overflow.
//
// Half of a stretch's products share a 16-bit sum. So the sizes of those activations, added up and
// multiplied by the largest weight, are at most 32,767. That seldom binds, except for weights that
// fill a byte. With those, neighbouring activations also add up to at most 128, as in quantise.h.
//
// A block's scale is a 15-bit multiple of the row's. For weights with MULTIPLES, the blocks of a
// super-block share one. block_tile.h says why.
#pragma once

#include "layout.h"
#include "quantise.h"

// The size that a byte of 127 must stand for.
INLINE float range_of(const Layout *layout, const float *x, int count) {
  const int stretch = stretch_of(layout);
  // It leaves room for rounding each value by a half.
  const float by_sum = LARGEST_BYTE / (float)(INT16_MAX / layout->largest - stretch / 4);
  Ints peak = magnitude(splat(SMALLEST_PEAK));
  for (const float *end = x + count; x < end;) {
    Floats sizes[GROUP_VECTORS] = {0};
    for (const float *next = x + stretch; x < next; x += GROUP)
      UNROLLED (i, GROUP_VECTORS) {
        const Floats v = load(x + i * LANES);
        sizes[i] += (Floats)magnitude(v);
        peak = max_ints(peak, magnitude(v));
        if (fills_bytes(layout)) peak = max_ints(peak, magnitude(v + swap_lanes(v, 1)));
      }
    peak = max_ints(peak, magnitude(fold_to_pairs(sizes) * by_sum));
  }
  return largest_magnitude(peak);
}

INLINE void quantise_block(const Layout *layout, const float *x, float row_scale, SuperBlock *y,
                           int block) {
  const float needed = y->float_multiples[block] / LARGEST_BYTE / row_scale;
  const int multiple = needed < INT16_MAX ? (int)needed + 1 : INT16_MAX;
  y->multiples[block][0] = y->multiples[block][1] = (int16_t)multiple;
  y->float_multiples[block] = (float)multiple;
  const float factor = 1 / (row_scale * (float)multiple);
  for (int i = block * BLOCK; i < (block + 1) * BLOCK;) {
    const int stretch = count_in(i, stretch_of(layout));
    Words sums = {0};
    for (const int end = i + stretch_of(layout); i < end; i += LANES, x += LANES) {
      const Ints rounded = round_scaled(load(x), factor);
      store_bytes(y->values + i, rounded);
      sums += (Words)rounded;
    }
    y->sums[stretch] = (int16_t)write_starts(y->starts[stretch], sums, layout->zero);
  }
}

static void quantise_blocks(const QuantiseBlocks *op, int row) {
  const Layout layout = op->layout;
  const int width = op->x.width, span = layout.scaling == MULTIPLES ? SUPER_BLOCK : BLOCK;
  const float *x = row_of(op->x, row);
  // Each block's range waits where its multiple will be.
  Ints peak = {0};
  for (int start = 0; start < width; start += span) {
    const float range = range_of(&layout, x + start, span);
    for (int i = start; i < start + span; i += BLOCK)
      super_block_at(op->y, i, row)->float_multiples[i % SUPER_BLOCK / BLOCK] = range;
    peak = max_ints(peak, magnitude(splat(range)));
  }
  const float scale = op->y.scales[row] = ((Floats)peak)[0] / LARGEST_BYTE / INT16_MAX;
  for (int i = 0; i < width; i += BLOCK)
    quantise_block(&layout, x + i, scale, super_block_at(op->y, i, row), i % SUPER_BLOCK / BLOCK);
}
