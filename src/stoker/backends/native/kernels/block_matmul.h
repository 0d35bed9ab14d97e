// Rows of activations times a BlockMatrix.
//
// A super-block of weights is unpacked into the L1 cache, and a whole band of rows passes over it.
// So a few inner loops serve every layout. A single row takes its codes straight from memory.
#pragma once

#include "block_tile.h"
#include "matmul.h"

enum { BAND_ROWS = 256 };

// A task is TILE_COLUMNS outputs, for one band of rows or for all the rows of an expert.
static int count_block_tasks(const BlockMatmul *op, const Batch *batch) {
  const int parts = batch->groups ? batch->group_count : divide_up(batch->rows, BAND_ROWS);
  return parts * (op->matrix.outputs / TILE_COLUMNS);
}

INLINE BlockTile tile_at(const BlockMatmul *op, int input, int row, const Unpacked *weights,
                         Totals *totals) {
  const Layout *layout = &op->matrix.layout;
  const int stretch = stretch_of(layout);
  return (BlockTile){.x = super_block_at(op->x, input, row),
                     .weights = weights,
                     .totals = totals,
                     .stretches = count_in(min(op->matrix.inputs - input, SUPER_BLOCK), stretch),
                     .scale_shift = stretch < layout->sub_block,
                     .layout = layout};
}

// Memory limits it, so it reads the panels one after the other, as one stream.
static void multiply_row(const BlockMatmul *op, int row, int column, Totals *totals) {
  const BlockMatrix matrix = op->matrix;
  const Layout *layout = &matrix.layout;
  MultiplyTile *const multiply = tile_for(layout);
  const uint8_t *source = matrix.panels + column / PANEL * packed_bytes(layout, matrix.inputs);
  for (int p = 0; p < TILE_PANELS; p++) {
    Totals of_panel = {0};
    for (int input = 0; input < matrix.inputs; input += SUPER_BLOCK) {
      const int inputs = min(matrix.inputs - input, SUPER_BLOCK);
      Unpacked weights;
      const uint8_t *codes = unpack_scales(layout, source, inputs, &weights);
      prefetch(source, BLOCK_PREFETCH_BYTES, (int)(codes - source));
      BlockTile tile = tile_at(op, input, row, &weights, &of_panel);
      tile.packed = codes;
      multiply(1, &tile);
      source += packed_bytes(layout, inputs);
    }
    UNROLLED (v, PANEL_VECTORS) (*totals)[p * PANEL_VECTORS + v] = of_panel[v];
  }
}

static void multiply_band(const BlockMatmul *op, int first_row, int rows, int column,
                          Totals *totals) {
  const BlockMatrix matrix = op->matrix;
  const Layout *layout = &matrix.layout;
  MultiplyTile *const multiply = tile_for(layout);
  const ptrdiff_t stride = packed_bytes(layout, matrix.inputs);
  const int step = (int)packed_bytes(layout, SUPER_BLOCK);
  // Tiles are of nearly equal size, since a small one makes poor use of the registers.
  const int tiles = divide_up(rows, TILE_ROWS), least_rows = rows / tiles, larger = rows % tiles;
  // The unpacking and each tile ask for equal shares of what comes next.
  const int pace = round_up(divide_up(step, tiles + 1), CACHE_LINE);

  const uint8_t *const panels = matrix.panels + column / PANEL * stride, *source = panels;
  for (int input = 0; input < matrix.inputs; input += SUPER_BLOCK, source += step) {
    // Past a panel's end, what comes next is in the next task's panels.
    const ptrdiff_t ends = (source - panels + BLOCK_PREFETCH_BYTES) / stride;
    const ptrdiff_t ahead = BLOCK_PREFETCH_BYTES + ends * (TILE_PANELS - 1) * stride;
    Unpacked weights[TILE_PANELS];
    UNROLLED (p, TILE_PANELS) {
      prefetch(source, p * stride + ahead, pace);
      unpack(layout, source + p * stride, min(matrix.inputs - input, SUPER_BLOCK), &weights[p]);
    }
    BlockTile tile = tile_at(op, input, first_row, weights, totals);
    for (int i = 0; i < tiles; i++) {
      UNROLLED (p, TILE_PANELS) prefetch(source, p * stride + ahead + (i + 1) * pace, pace);
      const int count = least_rows + (i < larger);
      multiply(count, &tile);
      tile.x += count;
      tile.totals += count;
    }
  }
}

static NOINLINE void block_matmul_band(const BlockMatmul *op, int all_rows, int band, int column) {
  const int bands = divide_up(all_rows, BAND_ROWS), first = share(band, bands, all_rows);
  const int rows = share(band + 1, bands, all_rows) - first;
  Totals totals[BAND_ROWS];
  memset(totals, 0, (size_t)rows * sizeof *totals);
  if (rows == 1)
    multiply_row(op, first, column, totals);
  else
    multiply_band(op, first, rows, column, totals);
  for (int r = 0; r < rows; r++)
    UNROLLED (v, TILE_VECTORS)
      put(row_of(op->y, first + r), column + v * LANES, totals[r][v] * op->x.scales[first + r],
          op->matrix.scales, op->bias, op->accumulate);
}

// The product of just this group's rows with its expert's matrix.
INLINE BlockMatmul expert_block_matmul(BlockMatmul op, Group group) {
  const ptrdiff_t output = (ptrdiff_t)group.expert * op.matrix.outputs;
  op.x.super_blocks += group.first_row;
  op.x.scales += group.first_row;
  op.y.data = row_of(op.y, group.first_row);
  op.matrix.panels += output / PANEL * packed_bytes(&op.matrix.layout, op.matrix.inputs);
  op.matrix.scales += output;
  if (op.bias) op.bias += output;
  return op;
}

static void block_matmul(const BlockMatmul *op, const Batch *batch, int task) {
  const int strips = op->matrix.outputs / TILE_COLUMNS, column = task % strips * TILE_COLUMNS;
  if (!batch->groups) {
    block_matmul_band(op, batch->rows, task / strips, column);
    return;
  }
  const Group group = batch->groups[task / strips];
  const BlockMatmul own = expert_block_matmul(*op, group);
  for (int band = 0; band < divide_up(group.rows, BAND_ROWS); band++)
    block_matmul_band(&own, group.rows, band, column);
}
