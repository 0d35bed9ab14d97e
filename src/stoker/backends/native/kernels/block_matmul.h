// Rows of activations times a BlockMatrix.
//
// A super-block of weights is unpacked into the L1 cache, and a whole band of rows passes over it.
// So a few inner loops serve every layout.
#pragma once

#include "block_tile.h"
#include "matmul.h"

enum { BAND_ROWS = 256, BLOCK_PREFETCH_BYTES = 4096 };

// A task is TILE_COLUMNS outputs for one band of rows.
static int count_block_tasks(const BlockMatmul *op, const Batch *batch) {
  return divide_up(batch->rows, BAND_ROWS) * (op->matrix.outputs / TILE_COLUMNS);
}

static void multiply_band(const BlockMatmul *op, int first_row, int rows, int column,
                          Totals *totals) {
  const BlockMatrix matrix = op->matrix;
  const Layout *layout = &matrix.layout;
  MultiplyTile *const multiply = tile_for(layout);
  const ptrdiff_t stride = packed_bytes(layout, matrix.inputs);
  const int step = (int)packed_bytes(layout, SUPER_BLOCK), stretch = stretch_of(layout);
  // Tiles are of nearly equal size, since a small one makes poor use of the registers.
  const int tiles = divide_up(rows, TILE_ROWS), least_rows = rows / tiles, larger = rows % tiles;
  // The unpacking and each tile ask for equal shares of what comes next.
  const int pace = round_up(divide_up(step, tiles + 1), CACHE_LINE);

  const uint8_t *source = matrix.panels + column / PANEL * stride;
  for (int input = 0; input < matrix.inputs; input += SUPER_BLOCK, source += step) {
    const int inputs = min(matrix.inputs - input, SUPER_BLOCK);
    Unpacked weights[TILE_PANELS];
    UNROLLED (p, TILE_PANELS) {
      prefetch(source, p * stride + BLOCK_PREFETCH_BYTES, pace);
      unpack(layout, source + p * stride, inputs, &weights[p]);
    }
    BlockTile tile = {super_block_at(op->x, input, first_row),
                      weights,
                      totals,
                      count_in(inputs, stretch),
                      stretch < layout->sub_block,
                      layout->has_minimums};
    for (int i = 0; i < tiles; i++) {
      UNROLLED (p, TILE_PANELS)
        prefetch(source, p * stride + BLOCK_PREFETCH_BYTES + (i + 1) * pace, pace);
      const int count = least_rows + (i < larger);
      multiply(count, &tile);
      tile.x += count;
      tile.totals += count;
    }
  }
}

static void block_matmul(const BlockMatmul *op, const Batch *batch, int task) {
  const int strips = op->matrix.outputs / TILE_COLUMNS, column = task % strips * TILE_COLUMNS;
  const int band = task / strips, bands = divide_up(batch->rows, BAND_ROWS);
  const int first = share(band, bands, batch->rows);
  const int rows = share(band + 1, bands, batch->rows) - first;
  Totals totals[BAND_ROWS];
  memset(totals, 0, (size_t)rows * sizeof *totals);
  multiply_band(op, first, rows, column, totals);
  for (int r = 0; r < rows; r++)
    UNROLLED (v, TILE_VECTORS)
      put(row_of(op->y, first + r), column + v * LANES, totals[r][v] * op->x.scales[first + r],
          op->matrix.scales, op->bias, op->accumulate);
}
