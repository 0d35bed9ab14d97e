// Some of a step's rows times a thin matrix of floats: either half of a LoRA adapter's update.
//
// Each sum is taken input by input, so a row's bits do not depend on the rows beside it.
#pragma once

#include "tile.h"

enum {
  THIN_BAND_ROWS = 24,
  THIN_TASK_INPUTS = 256,  // A task takes as many panels as make up about so many.
};

INLINE void thin_tile(int rows, const ThinMatmul *op, int row, int panel) {
  const Shape shape = {ONE_FLOAT, rows, PANEL / LANES, .prefetches = 0};
  const float *x = row_of(op->x, row),
              *weights = op->panels + (ptrdiff_t)panel * op->x.width * PANEL;
  const Operands at = {(const uint8_t *)x, (const uint8_t *)weights, op->x.stride * 4, 0, {0}};
  Sums sums;
  clear_tile(shape, sums);
  multiply_tile(shape, sums, at, op->x.width);
  UNROLLED (r, rows)
    UNROLLED (v, shape.vectors) {
      float *y = row_of(op->y, row + r) + panel * PANEL + v * LANES;
      store(y, op->accumulate ? (Floats)sums[r][v] + load(y) : (Floats)sums[r][v]);
    }
}

INLINE int count_thin_strips(const ThinMatmul *op) {
  return divide_up(op->y.width / PANEL, divide_up(THIN_TASK_INPUTS, op->x.width));
}

static int count_thin_tasks(const ThinMatmul *op, const Batch *batch) {
  return divide_up(batch->rows, THIN_BAND_ROWS) * count_thin_strips(op);
}

static void thin_matmul(const ThinMatmul *op, const Batch *batch, int task) {
  const int strips = count_thin_strips(op), strip = task % strips, panels = op->y.width / PANEL;
  const int first_panel = share(strip, strips, panels),
            end_panel = share(strip + 1, strips, panels);
  const int first = task / strips * THIN_BAND_ROWS, end = min(first + THIN_BAND_ROWS, batch->rows);
  for (int i = first, rows; i < end; i += rows) {
    // A tile's rows must lie one after another, as a chunk's do.
    const int row = batch->indices[i], most = min(TILE_ROWS, end - i);
    for (rows = 1; rows < most && batch->indices[i + rows] == row + rows;) rows++;
    for (int panel = first_panel; panel < end_panel; panel++)
      WITH_CONSTANT_ROWS(rows, TILE_ROWS, thin_tile, op, row, panel);
  }
}
